//! StatefulSets, whose controller depends on the order in which pods become Ready and go.

use e2e::watch::{Action, Change};

use super::*;

cases!(
    ordered_scaling_halts_at_an_unready_pod,
    parallel_scaling_passes_an_unready_pod,
    an_update_rolls_down_to_its_partition_and_back,
    a_pod_that_its_node_refuses_is_made_again,
);

async fn create_set(site: &Site, pod: Pod, spec: Value) {
    site.create(SERVICE, service("db", json!({"clusterIP": "None"}))).await;
    let template = pod.label("version", "1").template();
    let base = json!({"serviceName": "db", "selector": {"matchLabels": {"app": "db"}}, "template": template});
    site.create(STATEFUL_SET, with_spec("db", merged(base, spec))).await;
}

async fn set_health(site: &Site, pod: &str, healthy: bool) {
    site.exec(pod, if healthy { "touch /tmp/index.html" } else { "rm /tmp/index.html" }).await;
    site.wait(POD, pod, |pod| is_ready(pod) == healthy).await;
}

/// Scales the set, and waits until its controller has acted on that and shows these fields.
async fn scale(site: &Site, replicas: u32, fields: Value) {
    site.patch(STATEFUL_SET, "db/scale", json!({"spec": {"replicas": replicas}})).await;
    let generation = site.get(STATEFUL_SET, "db").await["metadata"]["generation"].take();
    site.reach(STATEFUL_SET, "db", status(merged(fields, json!({"observedGeneration": generation})))).await;
}

fn names(changes: &[Change], action: Action) -> Vec<&str> {
    changes.iter().filter(|change| change.action == action).map(|change| name(&change.object)).collect()
}

async fn ordered_scaling_halts_at_an_unready_pod(site: &Site) {
    let mut history = site.watch(POD).await;
    create_set(site, web_server("db"), json!({"replicas": 1})).await;
    site.wait(POD, "db-0", is_ready).await;
    let staying =
        async || site.list(POD).await.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count();
    set_health(site, "db-0", false).await;
    site.reach(STATEFUL_SET, "db", status(json!({"availableReplicas": 0}))).await;
    scale(site, 3, json!({})).await;
    assert_eq!(staying().await, 1);
    set_health(site, "db-0", true).await;

    for pod in site.ready_pods("app=db", 3, json!({})).await {
        set_health(site, name(&pod), false).await;
    }
    site.reach(STATEFUL_SET, "db", status(json!({"availableReplicas": 0}))).await;
    scale(site, 0, json!({})).await;
    assert_eq!(staying().await, 3);
    set_health(site, "db-0", true).await;
    site.exec("db-1", "touch /tmp/index.html").await;
    let changes = history.until(|change| change.action == Action::Deleted && name(&change.object) == "db-0").await;
    assert_eq!(names(&changes, Action::Added), ["db-0", "db-1", "db-2"]);
    assert_eq!(names(&changes, Action::Deleted), ["db-2", "db-1", "db-0"]);
}

async fn parallel_scaling_passes_an_unready_pod(site: &Site) {
    create_set(site, web_server("db"), json!({"replicas": 1, "podManagementPolicy": "Parallel"})).await;
    site.wait(POD, "db-0", is_ready).await;
    set_health(site, "db-0", false).await;
    scale(site, 3, json!({"replicas": 3, "readyReplicas": 2})).await;
    scale(site, 0, json!({"replicas": 0})).await;
    assert!(site.list(POD).await.is_empty());
}

async fn an_update_rolls_down_to_its_partition_and_back(site: &Site) {
    let partition = |at: u32| json!({"updateStrategy": {"rollingUpdate": {"partition": at}}});
    create_set(site, pod("db").label("app", "db"), merged(partition(2), json!({"replicas": 3}))).await;
    site.ready_pods("app=db", 3, json!({})).await;
    site.patch(STATEFUL_SET, "db", version("2")).await;
    assert_eq!(name(&site.ready_pods("version=2", 1, json!({})).await[0]), "db-2");
    let old = site.get(POD, "db-0").await;
    site.delete(POD, "db-0").await;
    assert_has(&site.wait(POD, "db-0", |pod| uid(pod) != uid(&old) && is_ready(pod)).await, labelled("version", "1"));

    let mut history = site.watch(POD).await;
    site.patch(STATEFUL_SET, "db", json!({"spec": partition(0)})).await;
    site.ready_pods("app=db", 3, labelled("version", "2")).await;
    site.kubectl(&["rollout", "undo", "statefulset/db"]).run().await;
    site.ready_pods("app=db", 3, labelled("version", "1")).await;
    assert_eq!(names(&history.drain(), Action::Deleted), ["db-1", "db-0", "db-2", "db-1", "db-0"]);
    site.kubectl(&["delete", "statefulsets", "--all"]).run().await;
    site.ready_pods("app=db", 0, json!({})).await;
}

async fn a_pod_that_its_node_refuses_is_made_again(site: &Site) {
    let ports = json!({"ports": [{"containerPort": 8080, "hostPort": free_host_port()}]});
    let pinned = |name| pod(name).label("app", name).container(ports.clone()).spec(json!({"nodeName": NODES[1]}));
    site.run(pinned("squatter")).await;
    let mut history = site.watch(POD).await;
    create_set(site, pinned("db"), json!({"replicas": 1})).await;
    let changes = history.until(|change| change.action == Action::Deleted).await;
    assert_has(&changes.last().unwrap().object, merged(named("db-0"), phase("Failed")));
    site.delete(POD, "squatter").await;
    site.wait(POD, "db-0", is_ready).await;
}
