//! The yardstick's figures of the syncer alone, in a run that is short enough to repeat for two binaries.

use crate::stage::{Stage, namespace};
use crate::yardstick::{PAUSE, overtaken};
use crate::{percentiles, process, rounded};
use e2e::prelude::*;
use tokio::time::sleep;

const SAMPLES: usize = 100;
const SETTLE: Duration = Duration::from_secs(3);
/// Longer than the syncer's longest pause before it tries a write again after an outage.
const REST: Duration = Duration::from_secs(11);

pub async fn measure(stage: &Stage, pods: usize) -> Value {
    let rig = &stage.rig;
    let (synced, syncer) = (namespace(&rig.tenant, "synced").await, stage.syncer().await);
    stage.one_pod(&synced, "first").await;
    sleep(SETTLE).await;
    let idle_mib = process::resident_mib(&syncer);

    let [mut down, mut up] = [const { Vec::new() }; 2];
    for pod in (0..SAMPLES).map(|index| format!("single-{index}")) {
        down.push(stage.one_pod(&synced, &pod).await);
        sleep(PAUSE).await;
        up.push(stage.way_up(&pod).await);
        sleep(PAUSE).await;
    }
    let overtaken = overtaken(stage, &synced, false).await + overtaken(stage, &synced, true).await;

    let cpu = process::cpu(&syncer);
    let (names, burst) = stage.burst(&rig.tenant, "burst", pods).await;
    stage.run_all(&names).await;
    sleep(SETTLE).await;
    let cpu_ms_per_pod = (process::cpu(&syncer) - cpu).as_secs_f64() * 1000.0 / pods as f64;

    let audits = [rig.tenant.audit(), rig.super_.audit()];
    sleep(REST).await;
    json!({
        "down_ms": percentiles(down)[0], "up_ms": percentiles(up)[0], "burst_s": rounded(burst.as_secs_f64()),
        "cpu_ms_per_pod": rounded(cpu_ms_per_pod), "idle_mib": idle_mib, "peak_mib": process::peak_mib(&syncer),
        "overtaken": overtaken, "writes_at_rest": audits.iter().flat_map(|audit| audit.writes()).count(),
    })
}
