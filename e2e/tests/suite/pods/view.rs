//! What a container sees, and that all of its spec arrives.

use e2e::prelude::*;

use super::{both_have, names, reports};

fn field(path: &str) -> Value {
    json!({"fieldRef": {"fieldPath": path}})
}

#[tokio::test]
async fn the_downward_api_shows_the_tenants_pod_and_follows_it() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("downward").await;
    ns.tenant.create(SERVICE_ACCOUNT, named("robot")).await;
    let files = ["namespace", "uid", "name", "labels", "annotations"]
        .map(|name| merged(field(&format!("metadata.{name}")), json!({"path": name})));
    let awkward = "a \"b\" \\ \n\t\u{1} é \u{a0}\u{200b} 😀 $(HOME)";
    let watcher = |name: &str| {
        pod(name)
            .metadata(json!({"labels": {"b": "2", "a": "1", "a.b": ""}, "annotations": {"note": awkward}}))
            // Or a LimitRange would annotate the twin below.
            .container(json!({"resources": {"requests": {"cpu": "1m", "memory": "8Mi"}}}))
            .mount("/plain", json!({"downwardAPI": {"items": files}}))
            .mount("/projected", json!({"projected": {"sources": [{"downwardAPI": {"items": files}}]}}))
    };
    let app = watcher("app")
        .spec(json!({"serviceAccountName": "robot"}))
        .variable("NAMESPACE", field("metadata.namespace"))
        .variable("POD_UID", field("metadata.uid"))
        .variable("ACCOUNT", field("spec.serviceAccountName"))
        .variable("NODE", field("spec.nodeName"))
        .variable("IP", field("status.podIP"))
        .variable("LABEL", field("metadata.labels['a']"))
        .variable("MARK", field("metadata.labels['syncer.internal/tenant']"));
    let app = ns.run(app).await;

    let [node, ip] = [&app["spec"]["nodeName"], &app["status"]["podIP"]].map(text);
    let variables = ns.exec("app", "echo $NAMESPACE $POD_UID $ACCOUNT $NODE $IP $LABEL $(hostname) [$MARK]").await;
    assert_eq!(variables.trim(), format!("{} {} robot {node} {ip} 1 app []", ns.name, uid(&app)));
    let identity = ns.exec("app", "for d in plain projected; do cd /$d; cat namespace uid name; done").await;
    assert_eq!(identity, format!("{}{}app", ns.name, uid(&app)).repeat(2));

    // The same pod straight on the super cluster says how a kubelet writes the sets.
    let direct = watcher("direct").spec(json!({"serviceAccountName": "syncer.internal.pod"}));
    ns.super_.create(POD, direct).await;
    ns.super_.wait(POD, "direct", is_ready).await;
    let sets = "for d in plain projected; do cd /$d; grep -hv '^kubernetes.io/config' labels annotations; done";
    let expected = ns.exec("direct", sets).await;
    assert!(expected.contains("a.b=\"\"") && expected.contains("😀"), "{expected}");
    assert_eq!(ns.exec("app", sets).await, expected);

    let patch = json!({"metadata": {"labels": {"a": null, "a.b": null, "c": "3"}, "annotations": {"note": "new"}}});
    ns.tenant.patch(POD, "app", patch).await;
    ns.wait_output("app", sets, "b=\"2\"\nc=\"3\"\nnote=\"new\"\n".repeat(2).trim()).await;
}

#[tokio::test]
async fn a_startup_probe_a_sidecar_and_pod_level_resources_arrive() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("fields").await;
    let probe = json!({"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1, "failureThreshold": 600});
    let mut spec = json!({"initContainers": [{"name": "sidecar", "image": IMAGE, "restartPolicy": "Always"}]});
    if both_have(34) {
        spec["resources"] = json!({"requests": {"cpu": "50m", "memory": "100Mi"}, "limits": {"memory": "200Mi"}});
    }
    let created = ns.tenant.create(POD, pod("app").container(json!({"startupProbe": probe})).spec(spec)).await;
    let runs = |status: &Value| status[0]["state"]["running"].is_object();
    let starting = ns.tenant.wait(POD, "app", |pod| runs(&pod["status"]["containerStatuses"])).await;
    assert_eq!(starting["status"]["containerStatuses"][0]["started"], false);
    assert!(runs(&starting["status"]["initContainerStatuses"]));
    ns.exec("app", "touch /tmp/up").await;
    ns.tenant.wait(POD, "app", is_ready).await;

    let copy = ns.super_.get(POD, "app").await;
    assert_eq!(names(&copy["spec"]["initContainers"]), ["sidecar"]);
    assert_eq!(copy["spec"]["resources"], created["spec"]["resources"]);
    assert_eq!(copy["spec"]["resources"].is_object(), both_have(34));
    assert_eq!(reports(&ns, "app").await, [""; 0]);
}
