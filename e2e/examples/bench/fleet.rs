//! What syncers cost when nothing happens, and when the super cluster's API server restarts under all of them.

use crate::stage::{Stage, in_parallel, namespace, reader};
use crate::{process, rounded};
use e2e::backend::Component;
use e2e::prelude::*;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const SYNCERS: usize = 20;
const NAMESPACES: usize = 5;
const PODS: usize = 50;
const SETTLE: Duration = Duration::from_secs(5);
const IDLE_WINDOW: Duration = Duration::from_secs(65);
const RELIST_WINDOW: Duration = Duration::from_secs(40);

/// A small tenant: five namespaces of its own, with a Secret and ten pods each.
async fn populate(stage: &Stage) -> (Vec<Client>, Vec<String>) {
    let namespaces =
        in_parallel(NAMESPACES, async |index| namespace(&stage.rig.tenant, &format!("app-{index}")).await).await;
    let pods: Vec<String> = (0..PODS).map(|index| format!("pod-{index}")).collect();
    in_parallel(PODS, async |index| {
        namespaces[index % NAMESPACES].create(POD, reader(&pods[index], "app", false)).await
    })
    .await;
    (namespaces, pods)
}

pub async fn idle(stage: &Stage) -> Value {
    let syncer = stage.syncer().await;
    stage.run_all(&populate(stage).await.1).await;
    sleep(SETTLE).await;
    let (audits, cpu) = ([stage.rig.tenant.audit(), stage.rig.super_.audit()], process::cpu(&syncer));
    sleep(IDLE_WINDOW).await;
    let mut requests: BTreeMap<String, usize> = BTreeMap::new();
    for request in audits.iter().flat_map(|audit| audit.requests()) {
        *requests.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    let percent = (process::cpu(&syncer) - cpu).as_secs_f64() / IDLE_WINDOW.as_secs_f64() * 100.0;
    json!({"percent_of_a_core": (percent * 1000.0).round() / 1000.0, "requests": requests, "mib": process::resident_mib(&syncer)})
}

/// One tenant under twenty names. Its pods stay unscheduled, or the syncers would each bind them.
pub async fn restart(stage: &Stage) -> Value {
    let (rig, (namespaces, _)) = (&stage.rig, populate(stage).await);
    let audit = rig.super_.audit();
    let api_address = format!("--tenant-api-address={}", rig.tenant.kubeconfig().address());
    // Each would record its own address on the one Service `default/kubernetes`.
    let launch = |index: usize| rig.syncer().tenant_name(&format!("fleet-{index}")).flag(&api_address).start();
    let syncers = in_parallel(SYNCERS, async |index| launch(index).await).await;
    let copies_of = async |labels: &str, count: usize| {
        eventually("every syncer has copied them", async || {
            let copies = rig.super_.try_list(POD, labels).await?.len();
            ensure(copies == count, copies)
        })
        .await;
    };
    copies_of("app=bench", SYNCERS * PODS).await;
    sleep(SETTLE).await;
    let watches = audit.requests().iter().filter(|request| request.verb == "watch").count();
    let connections: usize = syncers.iter().map(process::connections).sum();

    rig.super_.stop(Component::ApiServer).await;
    let audit = rig.super_.audit();
    rig.super_.resume(Component::ApiServer).await;
    let back = Instant::now();
    namespaces[0]
        .create(POD, merged(reader("new", "app", false), json!({"metadata": {"labels": {"app": "new"}}})))
        .await;
    copies_of("app=new", SYNCERS).await;
    let new_pod = back.elapsed();
    sleep(RELIST_WINDOW).await;

    let mut lists_by_second: BTreeMap<i64, usize> = BTreeMap::new();
    for list in audit.requests().iter().filter(|request| request.verb == "list") {
        *lists_by_second.entry(list.at.as_second()).or_default() += 1;
    }
    let per_syncer = |total: f64| rounded(total / SYNCERS as f64);
    json!({
        "syncers": SYNCERS, "new_pod_in_all_s": rounded(new_pod.as_secs_f64()), "lists_by_second": Vec::from_iter(lists_by_second.values()),
        "per_syncer": {
            "super_watches": per_syncer(watches as f64), "connections": per_syncer(connections as f64),
            "lists": per_syncer(lists_by_second.values().sum::<usize>() as f64), "mib": per_syncer(syncers.iter().map(process::resident_mib).sum()),
        },
    })
}
