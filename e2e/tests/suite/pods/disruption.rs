//! When the super cluster ends a copy, the tenant's pod ends as on a plain cluster.

use e2e::prelude::*;
use e2e::watch::{Action, Watch};

use super::stage::{Stage, pod_in};
use super::{is_unschedulable, node_of, wait_report};

/// Waits until a pod is gone, and gives its last state.
async fn last_state(history: &mut Watch, pod: &Value) -> Value {
    let is_end = |change: &e2e::watch::Change| change.action == Action::Deleted && uid(&change.object) == uid(pod);
    history.until(is_end).await.pop().unwrap().object
}

fn disruption(pod: &Value) -> [&str; 3] {
    let target = condition(pod, "DisruptionTarget");
    [&pod["status"]["phase"], &target["status"], &target["reason"]].map(text)
}

/// Waits for a pod of the Deployment `web` that is not being deleted and meets a condition.
async fn replica(ns: &Namespace, condition: impl Fn(&Value) -> bool) -> Value {
    eventually("a replica meets the condition", async || {
        let pods = ns.tenant.select(POD, "app=web").await;
        let found = pods.iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null() && condition(pod));
        found.cloned().ok_or_else(|| pods.iter().map(|pod| pod["status"].to_string()).collect())
    })
    .await
}

#[tokio::test]
async fn an_evicted_pod_ends_as_one_straight_on_the_super_cluster() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("evict").await;
    let victim = |name| {
        pod(name)
            .script("trap 'exit 9' TERM; touch /tmp/up; sleep 9999 & wait")
            .spec(json!({"terminationGracePeriodSeconds": 60}))
    };
    let app = ns.run(victim("app")).await;
    let direct =
        ns.super_.create(POD, victim("direct").spec(json!({"serviceAccountName": "syncer.internal.pod"}))).await;
    let (mut originals, mut copies) = (ns.tenant.watch(POD).await, ns.super_.watch(POD).await);
    for name in ["app", "direct"] {
        ns.wait_output(name, "ls /tmp", "up").await;
        let eviction = merged(named(name), json!({"apiVersion": "policy/v1", "kind": "Eviction"}));
        ns.super_.try_post(POD, &format!("{name}/eviction"), eviction).await.unwrap();
    }
    let (ended, expected) = (last_state(&mut originals, &app).await, last_state(&mut copies, &direct).await);
    assert_eq!(disruption(&ended), ["Failed", "True", "EvictionByEvictionAPI"]);
    assert_eq!(disruption(&ended), disruption(&expected));
    assert_eq!(ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 9);
    assert_eq!(ns.super_.find(POD, "app").await, None);
}

#[tokio::test]
async fn a_drain_needs_no_force_and_moves_the_replica() {
    let stage = Stage::shared().await;
    let (rig, ns) = (&stage.rig, stage.rig.namespace("drain").await);
    let drained = stage.node("drain").await;
    ns.tenant.create(DEPLOYMENT, deployment(pod_in("drain", "web"), 1)).await;
    let old = replica(&ns, is_ready).await;
    let (spare, mut history) = (stage.node("drain").await, ns.tenant.watch(POD).await);

    rig.super_.kubectl(&["cordon", &drained.name]).run().await;
    rig.tenant.wait(NODE, &drained.name, |mirror| mirror["spec"]["unschedulable"] == true).await;
    rig.super_.kubectl(&["drain", &drained.name, "--timeout=120s"]).run().await;
    assert_eq!(disruption(&last_state(&mut history, &old).await), ["Failed", "True", "EvictionByEvictionAPI"]);
    assert_eq!(node_of(&replica(&ns, is_ready).await), spare.name);

    // Nothing would replace a bare pod, and the operator is told so, as on a plain cluster.
    ns.run(pod_in("drain", "bare")).await;
    let refusal = rig.super_.kubectl(&["drain", &spare.name, "--timeout=120s"]).try_run().await.unwrap_err();
    assert!(refusal.contains("--force") && refusal.contains("/bare") && !refusal.contains("/web"), "{refusal}");
}

#[tokio::test]
async fn a_preempted_pod_says_so_and_its_replacement_waits() {
    let stage = Stage::shared().await;
    let (rig, ns) = (&stage.rig, stage.rig.namespace("preempt").await);
    let _node = stage.node("preempt").await;
    let big = |name| pod_in("preempt", name).container(json!({"resources": {"requests": {"cpu": "1"}}}));
    ns.tenant.create(DEPLOYMENT, deployment(big("web"), 1)).await;
    let victim = replica(&ns, is_ready).await;
    let mut history = ns.tenant.watch(POD).await;

    rig.super_.create(PRIORITY_CLASS, merged(named("urgent"), json!({"value": 1000}))).await;
    let urgent = big("urgent").spec(json!({"priorityClassName": "urgent"}));
    eventually("admission knows the class", async || {
        Ok(rig.super_.within("default").try_create(POD, urgent.clone()).await?)
    })
    .await;
    assert_eq!(disruption(&last_state(&mut history, &victim).await), ["Failed", "True", "PreemptionByScheduler"]);
    replica(&ns, is_unschedulable).await;
}

#[tokio::test]
async fn the_pods_of_a_lost_node_are_replaced_and_its_mirror_goes() {
    let stage = Stage::shared().await;
    let (rig, ns) = (&stage.rig, stage.rig.namespace("lost").await);
    let lost = stage.node("lost").await;
    let brief = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    ns.tenant.create(DEPLOYMENT, deployment(pod_in("lost", "web").spec(json!({"tolerations": [brief]})), 1)).await;
    let old = replica(&ns, is_ready).await;
    let patient = ns.run(pod_in("lost", "patient")).await;
    let (spare, mut history) = (stage.node("lost").await, ns.tenant.watch(POD).await);

    lost.lose().await;
    rig.tenant.wait(NODE, &lost.name, |mirror| condition(mirror, "Ready")["status"] == "Unknown").await;
    replica(&ns, |pod| is_ready(pod) && node_of(pod) == spare.name).await;
    // Nobody knows that its process has ended, so it stays.
    assert!(ns.tenant.get(POD, name(&old)).await["metadata"]["deletionTimestamp"].is_string());
    assert!(ns.tenant.get(POD, "patient").await["metadata"]["deletionTimestamp"].is_null());

    let mut patients_history = ns.tenant.watch(POD).await;
    rig.super_.delete(NODE, &lost.name).await;
    rig.tenant.wait_gone(NODE, &lost.name).await;
    assert_eq!(disruption(&last_state(&mut history, &old).await)[0], "Failed");
    assert_eq!(disruption(&last_state(&mut patients_history, &patient).await), ["Failed", "True", "DeletionByPodGC"]);
    ns.super_.wait_gone(POD, "patient").await;
}

#[tokio::test]
async fn a_started_pod_whose_copy_vanishes_fails_and_gets_no_second() {
    let stage = Stage::shared().await;
    let ns = stage.rig.namespace("vanish").await;
    let _node = stage.node("vanish").await;
    // The finalizer keeps the pod's record, as a Job's does.
    let kept = |name| pod_in("vanish", name).metadata(json!({"finalizers": ["example.com/keep"]}));
    ns.run(kept("app")).await;
    let mut copies = ns.super_.watch(POD).await;
    ns.super_.delete_within(POD, "app", 0).await;
    let ended = ns.tenant.wait(POD, "app", |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 0).await;
    assert_eq!(disruption(&ended)[..2], ["Failed", "True"]);
    wait_report(&ns, "app", "CopyLost", &[]).await;
    super::wait_quiet(&stage.rig, &ns).await;
    assert_eq!(copies.drain().iter().filter(|change| change.action == Action::Added).count(), 1);

    // What the tenant forces out is no disruption, which a Job's failure policy might excuse.
    ns.run(kept("forced")).await;
    ns.tenant.delete_within(POD, "forced", 0).await;
    let ended = ns.tenant.wait(POD, "forced", |pod| pod["status"]["phase"] == "Failed").await;
    assert_eq!(disruption(&ended), ["Failed", "", ""]);
}
