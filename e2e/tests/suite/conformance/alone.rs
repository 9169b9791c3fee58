//! Cases that need the nodes to themselves. This module sorts early, so that they seldom have to wait.

use super::*;

cases!(a_pod_that_asks_for_more_cpu_than_is_left_waits, a_taint_evicts_when_its_toleration_ends_unless_it_is_removed);

fn millicores(quantity: &Value) -> u64 {
    let quantity = text(quantity);
    quantity.strip_suffix('m').map_or_else(|| 1000 * quantity.parse::<u64>().unwrap(), |milli| milli.parse().unwrap())
}

async fn a_pod_that_asks_for_more_cpu_than_is_left_waits(site: &Site) {
    site.be_alone().await;
    let asking = |name, cpu: u64| pod(name).container(json!({"resources": {"limits": {"cpu": format!("{cpu}m")}}}));
    let mut largest = 0;
    for node in NODES {
        let cpu = millicores(&site.wait(NODE, node, is_ready).await["status"]["allocatable"]["cpu"]);
        largest = largest.max(cpu);
        site.run(asking(node, cpu * 7 / 10).spec(on_node(node))).await;
    }
    site.create(POD, asking("extra", largest / 2)).await;
    site.wait(POD, "extra", |pod| is_unschedulable(pod, "2 Insufficient cpu")).await;
    site.wait_event("extra", "FailedScheduling").await;

    site.delete(POD, NODES[1]).await;
    assert_eq!(site.wait(POD, "extra", is_ready).await["spec"]["nodeName"], NODES[1]);
}

/// Keeps other tests' pods off a node, and waits until those on it have ended.
async fn vacate(site: &Site, node: &str) {
    site.kubectl(&["taint", "node", node, &format!("{}:NoSchedule", site.key())]).run().await;
    site.at_end(&["taint", "node", node, &format!("{}-", site.key())]);
    let path = format!("/api/v1/pods?fieldSelector=spec.nodeName={node}");
    // The longest of the other slow tests takes twelve minutes.
    eventually_within(Duration::from_secs(900), format!("{node} is empty"), async || {
        let pods = site.request(http::Method::GET, &path, None).await?;
        ensure(items(&pods["items"]).is_empty(), json!(Vec::from_iter(items(&pods["items"]).iter().map(name))))
    })
    .await;
}

async fn a_taint_evicts_when_its_toleration_ends_unless_it_is_removed(site: &Site) {
    site.be_alone().await;
    let (node, key) = (NODES[1], site.key());
    vacate(site, node).await;
    // For how long each pod tolerates the first taint and the second.
    for (name, first, second) in
        [("at-once", Some(0), None), ("spared", Some(20), None), ("soon", None, Some(3)), ("late", None, Some(22))]
    {
        let tolerations = json!([
            {"key": key, "effect": "NoSchedule"},
            {"key": key, "value": "first", "effect": "NoExecute", "tolerationSeconds": first},
            {"key": key, "value": "second", "effect": "NoExecute", "tolerationSeconds": second},
        ]);
        site.run(pod(name).spec(on_node(node)).spec(json!({"tolerations": tolerations}))).await;
    }
    let taint = async |change: &str| site.kubectl(&["taint", "node", node, &format!("{key}{change}")]).run().await;
    let stays = async |pod: &str| assert_has(&site.get(POD, pod).await["metadata"], json!({"deletionTimestamp": null}));

    taint("=first:NoExecute").await;
    site.wait_event("at-once", "TaintManagerEviction").await;
    taint(":NoExecute-").await;
    assert!(text(&site.wait_event("spared", "TaintManagerEviction").await["message"]).starts_with("Cancelling"));
    site.wait_gone(POD, "at-once").await;

    taint("=second:NoExecute").await;
    site.wait_gone(POD, "soon").await;
    stays("late").await;
    site.wait_gone(POD, "late").await;
    stays("spared").await;
}
