//! The headline figures, each beside the same work written straight to the super cluster, or by a bare script.

use crate::limit::Script;
use crate::stage::{Stage, in_parallel, namespace, random_secret, reader};
use crate::{percentiles, process, rounded};
use e2e::prelude::*;
use std::time::Duration;
use tokio::time::sleep;

const SAMPLES: usize = 200;
/// Between single samples, so that each finds the servers at rest.
pub const PAUSE: Duration = Duration::from_millis(50);
/// For what trails a phase to be counted with it.
const SETTLE: Duration = Duration::from_secs(5);
const RESTART_WINDOW: Duration = Duration::from_secs(20);

pub async fn measure(stage: &Stage, pods: usize) -> Value {
    let rig = &stage.rig;
    let (direct, synced) = (namespace(&rig.super_, "direct").await, namespace(&rig.tenant, "synced").await);
    let (mut script, mut syncer) = (Script::start(stage).await, stage.syncer().await);
    stage.one_pod(&synced, "first").await;
    sleep(SETTLE).await;
    let idle_mib = process::resident_mib(&syncer);
    let [direct_ms, limit_ms, limit_with_reads_ms, up_limit_ms, up_limit_with_token_ms, down_ms, up_ms] =
        latencies(stage, &mut script, &direct, &synced).await.map(percentiles);
    let overtaken = overtaken(stage, &synced, false).await + overtaken(stage, &synced, true).await;

    let direct_burst = stage.burst(&rig.super_, "floor", pods).await.1.as_secs_f64();
    let limit_burst = script.burst(pods).await.as_secs_f64();
    drop(script);
    let (audits, cpu) = ([rig.tenant.audit(), rig.super_.audit()], process::cpu(&syncer));
    let (names, burst) = stage.burst(&rig.tenant, "burst", pods).await;
    stage.run_all(&names).await;
    sleep(SETTLE).await;
    let cpu_ms_per_pod = (process::cpu(&syncer) - cpu).as_secs_f64() * 1000.0 / pods as f64;
    let requests = audits.iter().flat_map(|audit| audit.requests());
    let requests = requests.filter(|request| request.verb != "watch" && request.resource != "leases").count();
    let peak_mib = process::peak_mib(&syncer);

    syncer.kill();
    let audits = [rig.tenant.audit(), rig.super_.audit()];
    syncer.respawn();
    let restart = stage.one_pod(&synced, "after-restart").await.as_secs_f64();
    sleep(RESTART_WINDOW).await;
    let restart_writes: Vec<String> =
        audits.iter().flat_map(|audit| audit.writes()).map(|write| write.resource).collect();

    json!({
        "direct_ms": direct_ms, "limit_ms": limit_ms, "limit_with_reads_ms": limit_with_reads_ms,
        "up_limit_ms": up_limit_ms, "up_limit_with_token_ms": up_limit_with_token_ms,
        "down_ms": down_ms, "up_ms": up_ms, "overtaken": overtaken,
        "direct_burst_s": rounded(direct_burst), "limit_burst_s": rounded(limit_burst),
        "burst_s": rounded(burst.as_secs_f64()),
        "cpu_ms_per_pod": rounded(cpu_ms_per_pod), "requests_per_pod": rounded(requests as f64 / pods as f64),
        "idle_mib": idle_mib, "peak_mib": peak_mib, "restart_s": rounded(restart), "restart_writes": restart_writes,
        "ratios": {
            "down_to_limit": rounded(down_ms[0] / limit_ms[0]), "burst_to_limit": rounded(burst.as_secs_f64() / limit_burst),
            "up_to_direct": rounded(up_ms[0] / direct_ms[0]), "cpu_to_direct": rounded(cpu_ms_per_pod / direct_ms[0]),
            "up_to_limit_with_token": rounded(up_ms[0] / up_limit_with_token_ms[0]),
        },
    })
}

/// One pod at a time: written directly, down and up by the script without and with its extra requests, and by the syncer.
async fn latencies(stage: &Stage, script: &mut Script<'_>, direct: &Client, synced: &Client) -> [Vec<Duration>; 7] {
    let [mut floor, mut writes, mut ordered, mut status, mut with_token, mut down, mut up] = [const { Vec::new() }; 7];
    for index in 0..SAMPLES {
        let pod = format!("single-{index}");
        // Each follows a direct write, so that each finds the super cluster in the same state.
        for (downs, ups, extras) in [(&mut writes, &mut status, false), (&mut ordered, &mut with_token, true)] {
            stage.one_pod(direct, &format!("direct-{extras}-{index}")).await;
            let (time, original) = script.one_pod(&format!("bare-{extras}-{index}"), extras).await;
            downs.push(time);
            sleep(PAUSE).await;
            ups.push(script.way_up(original, extras).await);
            sleep(PAUSE).await;
        }
        floor.push(stage.one_pod(direct, &format!("direct-{index}")).await);
        down.push(stage.one_pod(synced, &pod).await);
        sleep(PAUSE).await;
        up.push(stage.way_up(&pod).await);
        sleep(PAUSE).await;
    }
    [floor, writes, ordered, status, with_token, down, up]
}

/// Writes a Secret and at once a pod that reads it. Counts the pods that got there first.
pub async fn overtaken(stage: &Stage, synced: &Client, rotate: bool) -> usize {
    let race = async |index| {
        let mark = format!("{}-{index}", if rotate { "rotated" } else { "new" });
        if rotate {
            let old = format!("old-{index}");
            synced.create(SECRET, random_secret(&mark, &old, 1024)).await;
            synced.create(POD, reader(&old, &mark, false)).await;
            stage.until(|seen| seen.secret_keys.get(&old).copied()).await;
            synced.patch(SECRET, &mark, random_secret(&mark, &mark, 1024)).await;
        } else {
            synced.create(SECRET, random_secret(&mark, &mark, 1024)).await;
        }
        synced.create(POD, reader(&mark, &mark, true)).await;
        stage.arrival(&mark).await.revision < stage.until(|seen| seen.secret_keys.get(&mark).copied()).await
    };
    in_parallel(SAMPLES, race).await.into_iter().filter(|first| *first).count()
}
