//! Deployments, ReplicaSets and ReplicationControllers.

use super::*;

cases!(
    replicas_are_adopted_served_scaled_and_released,
    a_deployment_rolls_over_scales_in_proportion_and_drops_its_history,
    a_recreated_deployment_never_runs_two_versions,
);

async fn replicas_are_adopted_served_scaled_and_released(site: &Site) {
    for (kind, app, selector) in [
        (REPLICA_SET, "set", json!({"matchLabels": {"app": "set"}})),
        (REPLICATION_CONTROLLER, "controller", json!({"app": "controller"})),
    ] {
        site.run(web_server(app)).await;
        let spec = json!({"replicas": 1, "selector": selector, "template": web_server(app).template()});
        let owner = site.create(kind, with_spec(app, spec)).await;
        let (labels, owned) = (format!("app={app}"), json!({"metadata": {"ownerReferences": [{"uid": uid(&owner)}]}}));
        assert_eq!(name(&site.ready_pods(&labels, 1, owned.clone()).await[0]), app);

        site.patch(kind, &format!("{app}/scale"), json!({"spec": {"replicas": 2}})).await;
        site.patch(POD, app, labelled("app", "released")).await;
        site.reach(POD, app, json!({"metadata": {"ownerReferences": null}})).await;
        for replica in site.ready_pods(&labels, 2, owned).await {
            let path = format!("{}/{}/proxy/", site.path(POD), name(&replica));
            assert_eq!(text(&site.request(http::Method::GET, &path, None).await.unwrap()).trim(), name(&replica));
        }
        site.reach(kind, app, status(json!({"replicas": 2, "availableReplicas": 2}))).await;
        site.kubectl(&["delete", kind.plural, "--all"]).run().await;
        site.ready_pods(&labels, 0, json!({})).await;
    }
}

/// Waits until the ReplicaSets, by their pods' `version`, are those given and want that many pods.
async fn wait_sizes(site: &Site, expected: Value) {
    eventually(format!("the ReplicaSets are {expected}"), async || {
        let sets = site.list(REPLICA_SET).await;
        let size =
            |set: &Value| (text(&set["metadata"]["labels"]["version"]).to_owned(), set["spec"]["replicas"].clone());
        let sizes = Value::from_iter(sets.iter().map(size));
        ensure(sizes == expected, sizes)
    })
    .await;
}

async fn a_deployment_rolls_over_scales_in_proportion_and_drops_its_history(site: &Site) {
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}});
    let settings = json!({"spec": {"revisionHistoryLimit": 0, "strategy": strategy}});
    site.create(DEPLOYMENT, merged(deployment(pod("web").label("version", "1"), 3), settings)).await;
    site.reach(DEPLOYMENT, "web", status(json!({"availableReplicas": 3}))).await;
    let change = async |to, image| {
        let containers = json!([{"name": "app", "image": image, "imagePullPolicy": "Never"}]);
        let template = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        site.patch(DEPLOYMENT, "web", merged(version(to), template)).await;
    };

    change("2", "missing:1").await;
    wait_sizes(site, json!({"1": 2, "2": 2})).await;
    site.patch(DEPLOYMENT, "web/scale", json!({"spec": {"replicas": 5}})).await;
    site.reach(DEPLOYMENT, "web", status(json!({"replicas": 6, "availableReplicas": 3}))).await;
    wait_sizes(site, json!({"1": 3, "2": 3})).await;

    change("3", TOOLS_IMAGE).await;
    site.ready_pods("app=web", 5, labelled("version", "3")).await;
    wait_sizes(site, json!({"3": 5})).await;
    let progressed = json!([{"type": "Progressing", "reason": "NewReplicaSetAvailable"}]);
    site.reach(DEPLOYMENT, "web", status(json!({"availableReplicas": 5, "conditions": progressed}))).await;
}

async fn a_recreated_deployment_never_runs_two_versions(site: &Site) {
    let recreate = json!({"spec": {"strategy": {"type": "Recreate"}}});
    site.create(DEPLOYMENT, merged(deployment(pod("web").label("version", "1"), 2), recreate)).await;
    let old = site.ready_pods("app=web", 2, json!({})).await;
    let mut history = site.watch(POD).await;
    site.patch(DEPLOYMENT, "web", version("2")).await;
    let changes = history.until(|change| has(&change.object, &labelled("version", "2"))).await;
    for pod in old {
        let last = changes.iter().rfind(|change| uid(&change.object) == uid(&pod)).unwrap();
        assert!(last.action == e2e::watch::Action::Deleted || !has(&last.object, &phase("Running")), "{last:?}");
    }
    site.ready_pods("app=web", 2, labelled("version", "2")).await;
}
