//! Node labels, preemption and RuntimeClasses.

use super::*;

cases!(
    two_nodes_are_untainted_and_a_selector_waits_for_its_label,
    higher_priorities_preempt_the_lowest_first,
    a_runtime_class_is_scheduled_with_its_overhead,
);

async fn two_nodes_are_untainted_and_a_selector_waits_for_its_label(site: &Site) {
    let ready = status(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    for node in NODES {
        site.reach(NODE, node, merged(ready.clone(), json!({"spec": {"taints": null, "unschedulable": null}}))).await;
    }
    let choosy = |name| pod(name).spec(json!({"nodeSelector": {site.key(): "42"}}));
    site.create(POD, choosy("early")).await;
    site.wait(POD, "early", |pod| is_unschedulable(pod, "selector")).await;
    site.wait_event("early", "FailedScheduling").await;
    site.label_node(NODES[1], "42").await;
    site.reach(POD, "early", json!({"spec": {"nodeName": NODES[1]}})).await;
    // A kubelet that has not seen the label yet refuses the first pod.
    site.wait(POD, "early", |pod| !has(pod, &phase("Pending"))).await;
    assert_eq!(site.run(choosy("late")).await["spec"]["nodeName"], NODES[1]);
}

async fn higher_priorities_preempt_the_lowest_first(site: &Site) {
    let (resource, class) = (site.key(), |name| format!("{}-{name}", site.namespace()));
    for (name, value) in [("low", 1), ("medium", 100), ("high", 1000)] {
        site.create_global(PRIORITY_CLASS, merged(named(&class(name)), json!({"value": value}))).await;
    }
    let amount = |amount| status(json!({"capacity": {&resource: amount}, "allocatable": {&resource: amount}}));
    let withdraw = amount(None).to_string();
    site.at_end(&["patch", "node", NODES[1], "--subresource=status", "--type=merge", "--patch", &withdraw]);
    site.patch(NODE, &format!("{}/status", NODES[1]), amount(Some("2"))).await;
    let asking = |name, class: &str| {
        pod(name)
            .container(json!({"resources": {"limits": {&resource: "1"}}}))
            .spec(json!({"priorityClassName": class}))
    };

    // The finalizer keeps the victim, so that its condition can be read.
    site.run(asking("low", &class("low")).metadata(json!({"finalizers": ["example.com/hold"]}))).await;
    site.at_end(&["patch", "pod", "low", "--type=merge", "--patch", r#"{"metadata": {"finalizers": null}}"#]);
    site.create(DEPLOYMENT, deployment(asking("medium", &class("medium")), 1)).await;
    let medium = site.ready_pods("app=medium", 1, json!({})).await.remove(0);
    site.run(asking("high", &class("high"))).await;
    let preempted = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    let victim = site.get(POD, "low").await;
    assert_has(&victim, status(json!({"conditions": preempted})));
    assert!(victim["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(uid(&site.ready_pods("app=medium", 1, json!({})).await[0]), uid(&medium));

    let (system, critical) = (site.within("kube-system"), site.namespace());
    site.at_end(&["delete", "pod", critical, "--namespace=kube-system", "--ignore-not-found"]);
    system.create(POD, asking(critical, "system-cluster-critical")).await;
    system.wait(POD, critical, is_ready).await;
    site.wait_gone(POD, name(&medium)).await;
    assert!(is_ready(&site.get(POD, "high").await));
    // The victim's replacement waits until there is room again.
    site.reach(DEPLOYMENT, "medium", status(json!({"replicas": 1, "readyReplicas": null}))).await;
    site.delete(POD, "high").await;
    site.ready_pods("app=medium", 1, json!({})).await;
}

async fn a_runtime_class_is_scheduled_with_its_overhead(site: &Site) {
    let of_class = async |name, fields| {
        let class = format!("{}-{name}", site.namespace());
        site.create_global(RUNTIME_CLASS, merged(named(&class), fields)).await;
        let pod = pod(name).spec(json!({"runtimeClassName": class}));
        eventually("admission knows the class", async || Ok(site.try_create(POD, pod.clone()).await?)).await;
    };
    let overhead = json!({"cpu": "10m", "memory": "1Mi"});
    of_class("plain", json!({"handler": HANDLER})).await;
    of_class("heavy", json!({"handler": HANDLER, "overhead": {"podFixed": overhead}})).await;
    // The official tests name a handler that few nodes have, and ask only that the pod is bound.
    of_class("unknown", json!({"handler": "test-handler"})).await;

    assert_eq!(site.wait(POD, "plain", is_ready).await["spec"]["overhead"], Value::Null);
    assert_eq!(site.wait(POD, "heavy", is_ready).await["spec"]["overhead"], overhead);
    site.wait(POD, "unknown", |pod| pod["spec"]["nodeName"].is_string()).await;
}
