//! Pods outlast the syncer's absence.

use e2e::prelude::*;
use e2e::watch::Action;
use jiff::Timestamp;

use super::stage::{Stage, pod_in};
use super::{node_of, tenant_spec};

/// Stops the syncer until the tenant has given up on every node, and for `further` after that.
async fn stay_away(rig: &Rig, syncer: &mut Syncer, ns: &Namespace, further: Duration) {
    let (pods, copies) = (ns.tenant.list(POD).await, ns.super_.list(POD).await);
    syncer.terminate().await;
    for pod in &pods {
        rig.tenant.wait(NODE, node_of(pod), |node| condition(node, "Ready")["status"] == "Unknown").await;
        ns.tenant.wait(POD, name(pod), |pod| !is_ready(pod)).await;
    }
    tokio::time::sleep(further).await;

    let mut history = ns.tenant.watch(POD).await;
    assert!(ns.tenant.list(POD).await.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()), "evicted");
    syncer.restart().await;
    for pod in &pods {
        rig.tenant.wait(NODE, node_of(pod), |node| is_ready(node) && node["spec"]["taints"].is_null()).await;
        ns.tenant.wait(POD, name(pod), is_ready).await;
    }
    for (side, before) in [(&ns.tenant, pods), (&ns.super_, copies)] {
        for before in before {
            let now = side.get(POD, name(&before)).await;
            assert_eq!((uid(&now), &now["metadata"]["deletionTimestamp"]), (uid(&before), &Value::Null));
            assert_eq!(now["status"]["containerStatuses"], before["status"]["containerStatuses"]);
        }
    }
    assert!(history.drain().iter().all(|change| change.action != Action::Deleted));
}

async fn keep_a_node_ready(tenant: Client) {
    tenant.create(NODE, named("own")).await;
    loop {
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", Timestamp::now())});
        let _ = tenant.try_patch(NODE, "own/status", json!({"status": {"conditions": [ready]}})).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

#[tokio::test]
async fn pods_on_several_nodes_outlast_the_grace_period_and_their_tolerations() {
    let stage = Stage::shared().await;
    let impatient = tenant_spec()
        .controller_flag("--node-monitor-grace-period=20s")
        .controller_flag("--node-monitor-period=1s")
        .apiserver_flag("--default-unreachable-toleration-seconds=8")
        .apiserver_flag("--default-not-ready-toleration-seconds=8");
    let rig = stage.another_tenant(impatient).await;
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("away").await;
    let _nodes = (stage.node("away-a").await, stage.node("away-b").await);
    ns.run(pod_in("away-a", "a")).await;
    ns.run(pod_in("away-b", "b")).await;
    // With one healthy node, the node controller takes the silence of the others at face value.
    tokio::spawn(keep_a_node_ready(Client::clone(&rig.tenant)));
    rig.tenant.wait(NODE, "own", is_ready).await;
    stay_away(&rig, &mut syncer, &ns, Duration::from_secs(12)).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn pods_outlast_ten_minutes_under_stock_settings() {
    needs!(Need::Kubelet);
    let rig = Rig::private(tenant_spec()).await;
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("away").await;
    ns.run(pod("bare")).await;
    ns.tenant.create(DEPLOYMENT, deployment(pod("web"), 2)).await;
    ns.tenant.wait(DEPLOYMENT, "web", |web| web["status"]["readyReplicas"] == 2).await;
    stay_away(&rig, &mut syncer, &ns, Duration::from_secs(600)).await;
    ns.tenant.wait(DEPLOYMENT, "web", |web| web["status"]["readyReplicas"] == 2).await;
    assert_eq!(ns.tenant.list(POD).await.len(), 3);
}
