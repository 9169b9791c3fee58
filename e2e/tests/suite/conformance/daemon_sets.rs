//! DaemonSets on both nodes.

use super::*;

cases!(a_daemon_runs_on_every_node_is_revived_and_rolls_both_ways, a_daemon_follows_a_node_label);

const REVISION: Kind = Kind::namespaced("apps/v1", "ControllerRevision", "controllerrevisions");

fn daemon_set(pod: Pod) -> Value {
    let template = pod.label("app", "daemon").label("version", "1").template();
    with_spec("daemon", json!({"selector": {"matchLabels": {"app": "daemon"}}, "template": template}))
}

async fn a_daemon_runs_on_every_node_is_revived_and_rolls_both_ways(site: &Site) {
    site.create(DAEMON_SET, daemon_set(pod("daemon"))).await;
    let everywhere = async |version| {
        let pods = site.ready_pods("app=daemon", 2, labelled("version", version)).await;
        assert_has(&json!(pods), json!(NODES.map(|node| json!({"spec": {"nodeName": node}}))));
        site.reach(DAEMON_SET, "daemon", status(json!({"numberAvailable": 2, "updatedNumberScheduled": 2}))).await;
        pods
    };
    let deleted = everywhere("1").await.remove(0);
    site.delete(POD, name(&deleted)).await;
    site.wait_gone(POD, name(&deleted)).await;
    // As the official test does: the pod is called failed while its container runs.
    let failed = everywhere("1").await.remove(0);
    site.patch(POD, &format!("{}/status", name(&failed)), phase("Failed")).await;
    site.wait_gone(POD, name(&failed)).await;
    everywhere("1").await;

    site.patch(DAEMON_SET, "daemon", version("2")).await;
    let before = everywhere("2").await;
    assert_eq!(site.select(REVISION, "app=daemon").await.len(), 2);

    // A version that never starts takes one node only, and going back leaves the other alone.
    let broken = json!({"spec": {"containers": [{"name": "app", "image": "missing:1", "imagePullPolicy": "Never"}]}});
    site.patch(DAEMON_SET, "daemon", merged(version("3"), json!({"spec": {"template": broken}}))).await;
    site.reach(DAEMON_SET, "daemon", status(json!({"updatedNumberScheduled": 1, "numberAvailable": 1}))).await;
    site.kubectl(&["rollout", "undo", "daemonset/daemon"]).run().await;
    let after = everywhere("2").await;
    assert_eq!(after.iter().filter(|pod| before.iter().any(|old| uid(old) == uid(pod))).count(), 1);

    site.kubectl(&["delete", "daemonsets", "--all"]).run().await;
    site.ready_pods("app=daemon", 0, json!({})).await;
}

async fn a_daemon_follows_a_node_label(site: &Site) {
    let colour = |colour| json!({"nodeSelector": {site.key(): colour}});
    site.create(DAEMON_SET, daemon_set(pod("daemon").spec(colour("blue")))).await;
    site.reach(DAEMON_SET, "daemon", status(json!({"observedGeneration": 1, "desiredNumberScheduled": 0}))).await;
    let there = json!({"spec": {"nodeName": NODES[1]}});
    site.label_node(NODES[1], "blue").await;
    site.ready_pods("app=daemon", 1, there.clone()).await;
    site.label_node(NODES[1], "green").await;
    site.ready_pods("app=daemon", 0, json!({})).await;
    site.patch(DAEMON_SET, "daemon", json!({"spec": {"template": {"spec": colour("green")}}})).await;
    site.ready_pods("app=daemon", 1, there).await;
}
