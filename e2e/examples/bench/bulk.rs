//! Many pods, many namespaces, large Secrets, and what gets through meanwhile.

use crate::stage::{Stage, in_parallel, namespace, random_secret, reader};
use crate::{process, rounded};
use e2e::backend::Component;
use e2e::prelude::*;
use std::time::{Duration, Instant};

const NAMESPACES: usize = 500;
const LARGE_SECRETS: usize = 500;
const BACKLOG: usize = 5000;
const SCHEDULE: &str = "syncer.internal/tokens";
/// For the API server to notice that a client has gone.
const SETTLE: Duration = Duration::from_secs(5);

/// One burst, and then another that brings the total to ten times that.
pub async fn scale(stage: &Stage, pods: usize) -> Value {
    let syncer = stage.syncer().await;
    let mut steps = Vec::new();
    for (prefix, count) in [("small", pods), ("large", 9 * pods)] {
        let cpu = process::cpu(&syncer);
        let (names, _) = stage.burst(&stage.rig.tenant, prefix, count).await;
        stage.run_all(&names).await;
        steps.push(((process::cpu(&syncer) - cpu).as_secs_f64() * 1000.0 / count as f64, process::peak_mib(&syncer)));
    }
    let ((small_cpu, small_peak), (large_cpu, large_peak)) = (steps[0], steps[1]);
    json!({
        "pods": [pods, 10 * pods], "cpu_ms_per_pod": [rounded(small_cpu), rounded(large_cpu)], "cpu_ratio": rounded(large_cpu / small_cpu),
        "peak_mib": [small_peak, large_peak], "kib_per_pod": rounded((large_peak - small_peak) * 1024.0 / (9 * pods) as f64),
    })
}

/// Each with a Secret and a pod.
pub async fn namespaces(stage: &Stage) -> Value {
    let (rig, start) = (&stage.rig, Instant::now());
    let audit = rig.super_.audit();
    let syncer = stage.syncer().await;
    in_parallel(NAMESPACES, async |index| {
        let name = format!("many-{index}");
        stage.one_pod(&namespace(&rig.tenant, &name).await, &name).await
    })
    .await;
    let seconds = rounded(start.elapsed().as_secs_f64());
    let watches = audit.requests().iter().filter(|request| request.verb == "watch").count();
    let (connections, peak_mib) = (process::connections(&syncer), process::peak_mib(&syncer));
    let watched = server_kib(&rig.super_).await;
    drop(syncer);
    tokio::time::sleep(SETTLE).await;
    json!({
        "namespaces": NAMESPACES, "seconds": seconds, "super_watches": watches, "connections": connections,
        "peak_mib": peak_mib, "server_kib_per_watch": rounded((watched - server_kib(&rig.super_).await) / watches as f64),
    })
}

/// An API server's live heap and its stacks. The second collection empties Go's pools.
async fn server_kib(cluster: &Client) -> f64 {
    let collect = async || cluster.kubectl(&["get", "--raw", "/debug/pprof/heap?gc=1&debug=1"]).run().await;
    collect().await;
    let profile = collect().await;
    let bytes = |name| profile.lines().find_map(|line| line.strip_prefix(name)?.split(' ').next()?.parse::<f64>().ok());
    ["# HeapAlloc = ", "# Stack = "].map(|name| bytes(name).expect("Go's statistics")).iter().sum::<f64>() / 1024.0
}

/// The peak while copying them, at a start with all in place, and after both API servers have restarted.
pub async fn secrets(stage: &Stage) -> Value {
    let rig = &stage.rig;
    let large = namespace(&rig.tenant, "large").await;
    let key = |index: usize| format!("large-{index}");
    in_parallel(LARGE_SECRETS, async |index| {
        drop(large.create(SECRET, random_secret(&key(index), &key(index), 256 * 1024)).await)
    })
    .await;
    let mut syncer = stage.syncer().await;
    stage.until(|seen| (0..LARGE_SECRETS).all(|index| seen.secret_keys.contains_key(&key(index))).then_some(())).await;
    let copying = process::peak_mib(&syncer);

    // A deleted copy that sorts last comes back only after both sides have been listed to the end.
    let copies = rig.super_.within(&format!("{}--large", rig.name));
    large.create(SECRET, secret("zz", &[])).await;
    copies.wait_exists(SECRET, "zz").await;
    syncer.kill();
    copies.delete(SECRET, "zz").await;
    syncer.restart().await;
    copies.wait_exists(SECRET, "zz").await;
    let starting = process::peak_mib(&syncer);

    syncer.signal("STOP");
    for cluster in [&rig.tenant, &rig.super_] {
        cluster.stop(Component::ApiServer).await;
        cluster.resume(Component::ApiServer).await;
    }
    large.create(SECRET, secret("zzz", &[])).await;
    copies.delete(SECRET, "zz").await;
    syncer.signal("CONT");
    copies.wait_exists(SECRET, "zz").await;
    copies.wait_exists(SECRET, "zzz").await;
    json!({"peak_mib": {"copying": copying, "start": starting, "relist": process::peak_mib(&syncer)}})
}

/// The backlog builds up while the syncer is frozen. The token is one of the backlog's own namespace.
pub async fn fairness(stage: &Stage) -> Value {
    let rig = &stage.rig;
    let (busy, quiet) = (namespace(&rig.tenant, "busy").await, namespace(&rig.tenant, "quiet").await);
    let mut syncer = stage.syncer().await;
    stage.one_pod(&quiet, "warm").await;
    stage.one_pod(&busy, "old").await;
    let copies = rig.super_.within(&format!("{}--busy", rig.name));
    let tokens = format!("syncer.internal.token.{}", uid(&busy.get(POD, "old").await));

    syncer.signal("STOP");
    in_parallel(BACKLOG, async |index| drop(busy.create(POD, reader(&format!("backlog-{index}"), "app", false)).await))
        .await;
    // A renewal that falls due soon after the thaw.
    let now = jiff::Timestamp::now();
    let due = now.as_second() + 4;
    let due_at = Instant::now() + Duration::from_millis((due * 1000 - now.as_millisecond()) as u64);
    let before = copies.get(SECRET, &tokens).await;
    let mut schedule: Value = serde_json::from_str(text(&before["metadata"]["annotations"][SCHEDULE])).expect("JSON");
    schedule["token-0"]["renew"] = due.into();
    copies.patch(SECRET, &tokens, json!({"metadata": {"annotations": {SCHEDULE: schedule.to_string()}}})).await;
    syncer.signal("CONT");

    copies.wait(SECRET, &tokens, |secret| secret["data"] != before["data"]).await;
    let renewal = stage.until(|seen| seen.secret_changes.get(&tokens)?.checked_duration_since(due_at)).await;
    let new_pod = stage.one_pod(&quiet, "new").await;
    let left =
        BACKLOG - stage.until(|seen| Some(seen.arrived.keys().filter(|pod| pod.starts_with("backlog-")).count())).await;
    json!({"new_pod_ms": new_pod.as_millis() as u64, "renewal_late_ms": renewal.as_millis() as u64, "backlog_left": left})
}
