//! Pods from creation to deletion, under the tenant's stock controllers.

use e2e::prelude::*;
use e2e::watch::Action;
use jiff::{SignedDuration, Timestamp};

/// Waits until the super namespace holds no pod and no Secret, token Secrets included.
async fn wait_nothing_left(ns: &Namespace) {
    eventually("no pod or Secret is left", async || {
        let left = [ns.super_.list(POD).await, ns.super_.list(SECRET).await].concat();
        ensure(left.is_empty(), format!("{:?}", left.iter().map(name).collect::<Vec<_>>()))
    })
    .await;
}

#[tokio::test]
async fn a_deployment_rolls_out_rolls_over_and_leaves_nothing() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("deployment").await;
    ns.tenant.create(DEPLOYMENT, deployment(pod("web").label("version", "1"), 2)).await;
    for version in ["1", "2"] {
        let template = json!({"spec": {"template": {"metadata": {"labels": {"version": version}}}}});
        ns.tenant.patch(DEPLOYMENT, "web", template).await;
        ns.tenant.kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"]).run().await;
        eventually(format!("only two pods of version {version} run"), async || {
            let copies = ns.super_.list(POD).await;
            let current = |copy: &Value| is_ready(copy) && copy["metadata"]["labels"]["version"] == version;
            ensure(copies.len() == 2 && copies.iter().all(current), format!("{} copies", copies.len()))
        })
        .await;
    }
    for copy in ns.super_.list(POD).await {
        let original = ns.tenant.get(POD, name(&copy)).await;
        assert_eq!(original["spec"]["nodeName"], copy["spec"]["nodeName"]);
        assert_eq!(original["status"]["podIP"], copy["status"]["podIP"]);
    }
    ns.tenant.delete(DEPLOYMENT, "web").await;
    wait_nothing_left(&ns).await;
    eventually("the tenant's pods are gone", async || ensure(ns.tenant.list(POD).await.is_empty(), "some are left"))
        .await;
}

#[tokio::test]
async fn jobs_complete_or_fail_once_and_leave_nothing() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("jobs").await;
    let mut history = ns.super_.watch(POD).await;
    ns.tenant.create(JOB, job(pod("good").script("true"))).await;
    ns.tenant.create(JOB, merged(job(pod("bad").script("exit 3")), json!({"spec": {"backoffLimit": 0}}))).await;
    ns.tenant.wait(JOB, "good", |job| condition(job, "Complete")["status"] == "True").await;
    ns.tenant.wait(JOB, "bad", |job| condition(job, "Failed")["status"] == "True").await;
    let failed = &ns.tenant.select(POD, "job-name=bad").await[0];
    assert_eq!(failed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 3);

    for job in ["good", "bad"] {
        ns.tenant.delete(JOB, job).await;
    }
    wait_nothing_left(&ns).await;
    assert_eq!(history.drain().iter().filter(|change| change.action == Action::Added).count(), 2);
}

#[tokio::test]
async fn a_deleted_pod_stays_until_its_process_has_ended_and_shows_how() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("graceful").await;
    let script = "trap 'touch /tmp/asked' TERM; touch /tmp/up; until test -e /tmp/go; do sleep 0.3; done; exit 7";
    ns.run(pod("app").script(script)).await;
    ns.wait_output("app", "ls /tmp", "up").await;
    let mut history = ns.tenant.watch(POD).await;

    ns.tenant.delete_within(POD, "app", 600).await;
    ns.wait_output("app", "ls /tmp/asked", "/tmp/asked").await;
    let grace = ns.super_.get(POD, "app").await["metadata"]["deletionGracePeriodSeconds"].as_u64();
    assert!(matches!(grace, Some(300..=600)), "{grace:?}");
    assert!(ns.tenant.find(POD, "app").await.is_some());

    // The container may end before exec has reported its own end.
    let _ = ns.try_exec("app", "touch /tmp/go").await;
    let last = history.until(|change| change.action == Action::Deleted).await.pop().unwrap().object;
    assert_eq!(ns.super_.find(POD, "app").await, None, "the original went before its copy");
    assert_eq!(last["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 7, "{}", last["status"]);
    wait_nothing_left(&ns).await;
}

#[tokio::test]
async fn a_shortened_grace_period_and_a_forced_deletion_go_down() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("forced").await;
    // Process 1 ignores a signal for which it has no handler.
    ns.run(pod("stubborn").script("exec sleep 900")).await;
    for seconds in [900, 400] {
        ns.tenant.delete_within(POD, "stubborn", seconds).await;
        let grace = |copy: &Value| copy["metadata"]["deletionGracePeriodSeconds"].as_u64();
        ns.super_.wait(POD, "stubborn", |copy| grace(copy).is_some_and(|grace| grace <= seconds.into())).await;
    }
    ns.tenant.delete_within(POD, "stubborn", 0).await;
    wait_nothing_left(&ns).await;
}

#[tokio::test]
async fn a_pod_recreated_under_its_name_gets_a_new_copy() {
    let ns = Rig::shared().await.namespace("same-name").await;
    for _ in 0..3 {
        let original = ns.tenant.create(POD, pod("app").unschedulable()).await;
        ns.super_
            .wait(POD, "app", |copy| copy["metadata"]["annotations"]["syncer.internal/uid"] == uid(&original))
            .await;
        ns.tenant.delete_within(POD, "app", 0).await;
    }
    wait_nothing_left(&ns).await;
}

#[tokio::test]
async fn the_mirrored_node_stays_ready_past_the_stock_grace_period() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("node").await;
    let running = ns.run(pod("app")).await;
    let node = text(&running["spec"]["nodeName"]);
    let mirror = rig.tenant.wait(NODE, node, is_ready).await;
    assert_eq!(mirror["status"]["capacity"], rig.super_.get(NODE, node).await["status"]["capacity"]);
    let (mut nodes, mut pods) = (rig.tenant.watch(NODE).await, ns.tenant.watch(POD).await);

    // The node controller gives up after 50 s, and looks every 5 s.
    let past_grace = Timestamp::now() + SignedDuration::from_secs(56);
    let renewed = |lease: &Value| text(&lease["spec"]["renewTime"]).parse().is_ok_and(|at: Timestamp| at > past_grace);
    rig.tenant.within("kube-node-lease").wait(LEASE, node, renewed).await;
    for change in nodes.drain().into_iter().filter(|change| name(&change.object) == node).chain(pods.drain()) {
        assert!(change.action != Action::Deleted && is_ready(&change.object), "{change:#?}");
    }
    assert_eq!(items(&rig.tenant.get(NODE, node).await["spec"]["taints"]), &[] as &[Value]);
}
