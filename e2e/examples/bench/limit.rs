//! What no syncer can beat: the benchmark itself makes the requests that a synced pod needs, and no others.

use crate::rounded;
use crate::stage::{Stage, namespace, reader};
use crate::yardstick::{PAUSE, SAMPLES, percentiles};
use e2e::prelude::*;
use std::time::Instant;
use tokio::time::sleep;

pub async fn measure(stage: &Stage, pods: usize) -> Value {
    let rig = &stage.rig;
    let (original, copy) = (namespace(&rig.tenant, "single").await, namespace(&rig.super_, "single").await);
    let [mut direct, mut writes, mut ordered] = [const { Vec::new() }; 3];
    for index in 0..SAMPLES {
        direct.push(stage.one_pod(&copy, &format!("direct-{index}")).await);
        for (times, reads) in [(&mut writes, false), (&mut ordered, true)] {
            let (pod, start) = (format!("single-{reads}-{index}"), Instant::now());
            sync(&original, &copy, &pod, reads).await;
            times.push(stage.arrival(&pod).await.at - start);
            sleep(PAUSE).await;
        }
    }
    let [direct_ms, writes_ms, ordered_ms] = [direct, writes, ordered].map(|times| percentiles(times)[0]);

    let direct_burst = stage.burst(&rig.super_, "floor", pods).await.1.as_secs_f64();
    let originals = Stage::burst_namespaces(&rig.tenant, "burst").await;
    let copies = Stage::burst_namespaces(&rig.super_, "burst").await;
    let create = async |lane: usize, pod: &str| sync(&originals[lane], &copies[lane], pod, false).await;
    let burst = stage.time_burst("burst", pods, create).await.1.as_secs_f64();
    json!({
        "direct_ms": direct_ms, "writes_ms": writes_ms, "writes_and_reads_ms": ordered_ms,
        "direct_burst_s": rounded(direct_burst), "burst_s": rounded(burst),
        "ratios": {
            "down": rounded(writes_ms / direct_ms), "down_with_reads": rounded(ordered_ms / direct_ms),
            "burst": rounded(burst / direct_burst),
        },
    })
}

/// The four writes in a row. With `reads`, the two reads that prove the order run beside the token's.
async fn sync(tenant: &Client, super_: &Client, pod: &str, reads: bool) {
    let original = tenant.create(POD, reader(pod, "app", false)).await;
    let token = async {
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid(&original)});
        let request = json!({"spec": {"boundObjectRef": bound}});
        let answer = tenant.try_post(SERVICE_ACCOUNT, "default/token", request).await.expect("a token");
        super_.create(SECRET, secret(pod, &[("token", text(&answer["status"]["token"]))])).await;
    };
    let proof = async {
        if reads {
            tokio::join!(tenant.get(SECRET, "app"), tenant.get(CONFIG_MAP, "kube-root-ca.crt"));
        }
    };
    tokio::join!(token, proof);
    super_.create(POD, reader(pod, "app", false)).await;
}
