//! A drain of a super cluster's node honours the tenant's PodDisruptionBudgets.

use e2e::prelude::*;
use tokio::io::{AsyncBufReadExt, BufReader};

const BUDGETS: [&str; 3] = ["integer", "percentage", "unavailable"];

/// Plays scheduler and kubelet: puts each new copy on `node`, and finishes each deletion.
async fn play_kubelet(super_: &Client, node: &str) -> Result<Vec<Value>, String> {
    let pods = super_.try_list(POD, "").await?;
    for pod in &pods {
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            super_.try_delete(POD, name(pod), json!({"gracePeriodSeconds": 0})).await?;
        } else if pod["spec"]["nodeName"].is_null() {
            let binding = merged(named(name(pod)), json!({"target": {"name": node}}));
            super_.try_post(POD, &format!("{}/binding", name(pod)), binding).await?;
        } else if !is_ready(pod) {
            let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            super_.try_patch(POD, &format!("{}/status", name(pod)), status).await?;
        }
    }
    Ok(pods)
}

#[tokio::test]
async fn a_drain_waits_for_each_kind_of_budget_and_then_goes_on() {
    let patient = PlaneSpec::default().controller_flag("--node-monitor-grace-period=1h");
    let rig = Rig::isolated(PlaneSpec::default(), patient).await;
    let _syncer = rig.syncer().start().await;
    let ns = rig.namespace("drain").await;
    for node in ["old", "new"] {
        rig.super_
            .create(NODE, merged(named(node), json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})))
            .await;
    }
    let limits = [json!({"minAvailable": 1}), json!({"minAvailable": "50%"}), json!({"maxUnavailable": 1})];
    for (app, limit) in BUDGETS.into_iter().zip(limits) {
        ns.tenant.create(DEPLOYMENT, deployment(pod(app), 2)).await;
        let spec = merged(limit, json!({"selector": {"matchLabels": {"app": app}}}));
        ns.tenant.create(DISRUPTION_BUDGET, merged(named(app), json!({"spec": spec}))).await;
    }
    eventually("all pods run", async || {
        let pods = play_kubelet(&ns.super_, "old").await?;
        ensure(pods.iter().filter(|pod| is_ready(pod)).count() == 6, pods.len())
    })
    .await;
    for app in BUDGETS {
        let allows_one = |copy: &Value| copy["spec"]["minAvailable"] == 1 && copy["status"]["disruptionsAllowed"] == 1;
        ns.super_.wait(DISRUPTION_BUDGET, app, allows_one).await;
    }

    let mut drain = rig.super_.kubectl(&["drain", "old"]).into_inner();
    let mut drain = drain.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut complaints = BufReader::new(drain.stderr.take().unwrap()).lines();
    let mut held = Vec::from(BUDGETS);
    while !held.is_empty() {
        let line = complaints.next_line().await.unwrap().expect("the drain is held up");
        held.retain(|app| !(line.contains(app) && line.contains("disruption budget")));
    }
    for app in BUDGETS {
        let pods = ns.super_.select(POD, &format!("app={app}")).await;
        let running = pods
            .iter()
            .filter(|pod| pod["spec"]["nodeName"] == "old" && pod["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(running.count(), 1, "{app}");
    }

    // Once the replacements run, the budgets allow the rest.
    let status = eventually("the drain ends", async || {
        play_kubelet(&ns.super_, "new").await?;
        drain.try_wait().unwrap().ok_or("it is still running".into())
    })
    .await;
    assert!(status.success());
    assert!(ns.super_.list(POD).await.iter().all(|pod| pod["spec"]["nodeName"] != "old"));

    // A share of pods that the tenant cannot count holds them all, as it would there.
    ns.tenant.create(POD, pod("bare").label("app", "bare")).await;
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "bare"}}});
    ns.tenant.create(DISRUPTION_BUDGET, merged(named("bare"), json!({"spec": spec}))).await;
    eventually("the budget's copy has counted the pod", async || {
        play_kubelet(&ns.super_, "new").await?;
        let copy = ns.super_.try_get(DISRUPTION_BUDGET, "bare").await?.unwrap_or_default();
        ensure(copy["status"]["currentHealthy"] == 1, copy)
    })
    .await;
    let eviction = merged(named("bare"), json!({"apiVersion": "policy/v1", "kind": "Eviction"}));
    assert_eq!(ns.super_.try_post(POD, "bare/eviction", eviction).await.unwrap_err().code, 429);
}

#[tokio::test]
async fn a_share_of_pods_that_the_tenant_cannot_count_allows_no_disruption() {
    let ns = Rig::shared().await.namespace("uncounted").await;
    ns.tenant.create(POD, pod("bare").label("app", "bare").unschedulable()).await;
    ns.tenant.create(JOB, job(pod("job").label("app", "job").unschedulable())).await;
    for (app, reason) in [("bare", "InsufficientPods"), ("job", "SyncFailed")] {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}});
        ns.tenant.create(DISRUPTION_BUDGET, merged(named(app), json!({"spec": spec}))).await;
        ns.tenant
            .wait(DISRUPTION_BUDGET, app, |budget| condition(budget, "DisruptionAllowed")["reason"] == reason)
            .await;
        ns.super_.wait(DISRUPTION_BUDGET, app, |copy| copy["spec"]["minAvailable"] == i32::MAX).await;
    }
}
