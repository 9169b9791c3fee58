//! The names of a StatefulSet's pods.

use e2e::prelude::*;

use super::*;

/// A StatefulSet `db` that passes `restricted` pod security, and records its name before anything else.
fn stateful_set(replicas: u32) -> Value {
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let resources = json!({"limits": {"cpu": "200m", "memory": "32Mi"}});
    let first = json!({
        "name": "first", "image": IMAGE, "command": ["sh", "-c", "hostname -f >/work/name"],
        "volumeMounts": [{"name": "volume-0", "mountPath": "/work"}], "securityContext": confined, "resources": resources,
    });
    let user = json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
    let pod = pod("db")
        .mount("/work", json!({"emptyDir": {}}))
        .container(json!({"securityContext": confined, "resources": resources}))
        .spec(json!({"initContainers": [first], "securityContext": user}));
    merged(deployment(pod, replicas), json!({"spec": {"serviceName": "db", "podManagementPolicy": "Parallel"}}))
}

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(|item| text(&item["name"])).collect()
}

#[tokio::test]
async fn a_stateful_pod_has_its_tenant_name_from_the_first_instruction() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("identity").await;
    ns.tenant.create(SERVICE, service("db", json!({"clusterIP": "None"}))).await;
    ns.tenant.create(STATEFUL_SET, stateful_set(2)).await;
    ns.tenant.wait(POD, "db-0", is_ready).await;
    let original = ns.tenant.wait(POD, "db-1", is_ready).await;

    let full = format!("db-1.db.{}.svc.cluster.local", ns.name);
    assert_eq!(ns.exec("db-1", "cat /work/name; hostname -f; hostname").await, format!("{full}\n{full}\ndb-1\n"));
    let peer = "nslookup -type=a db-1.db.$(hostname -d | cut -d. -f2-) | sed -n '/^Name/,$s/^Address: //p'";
    ns.wait_output("db-0", peer, pod_ip(&original)).await;

    assert_eq!(names(&original["spec"]["initContainers"]), ["first"]);
    assert_eq!(names(&original["status"]["initContainerStatuses"]), ["first"]);
    let mut visible = json!([original["spec"], original["status"]]).to_string();
    visible.extend(ns.tenant.events("db-1").await.iter().map(Value::to_string));
    let copy = ns.super_.get(POD, "db-1").await;
    let helper = &copy["spec"]["initContainers"][0];
    assert!(!visible.contains(text(&helper["name"])), "{visible}");

    assert_eq!(copy["status"]["qosClass"], "Guaranteed");
    assert_eq!(helper["resources"], copy["spec"]["containers"][0]["resources"]);
    let restricted = unique("restricted");
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let (super_, dry) = (&Rig::shared().await.super_, json!({"serviceAccountName": null, "serviceAccount": null}));
    super_.create(NAMESPACE, json!({"metadata": {"name": restricted, "labels": labels}})).await;
    super_.within(&restricted).wait_exists(SERVICE_ACCOUNT, "default").await;
    let twin = merged(named("twin"), json!({"spec": merged(copy["spec"].clone(), dry)}));
    let path = format!("{}?dryRun=All", POD.path(Some(&restricted)));
    let admitted = super_.request(http::Method::POST, &path, Some(&twin)).await;
    super_.delete(NAMESPACE, &restricted).await;
    admitted.expect("the copy passes restricted pod security");

    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": IMAGE}]}});
    ns.tenant.patch(POD, "db-1/ephemeralcontainers", debugger).await;
    let runs = |pod: &Value| pod["status"]["ephemeralContainerStatuses"][0]["state"]["running"].is_object();
    ns.tenant.wait(POD, "db-1", runs).await;
    assert_eq!(ns.super_.get(POD, "db-1").await["spec"]["ephemeralContainers"][0]["volumeMounts"], Value::Null);
}

#[tokio::test]
async fn only_a_pod_with_a_subdomain_gets_the_helper_and_its_class_stays() {
    needs!(Need::Lab);
    let ns = Rig::shared().await.namespace("helper").await;
    ns.tenant.create(POD, pod("plain").unschedulable().spec(json!({"hostname": "h"}))).await;
    assert_eq!(ns.super_.wait_exists(POD, "plain").await["spec"]["initContainers"], Value::Null);

    let amounts = json!({"cpu": "10m", "memory": "16Mi"});
    for (name, resources) in [("effort", json!({})), ("burstable", json!({"requests": amounts}))] {
        let pod = pod(name).unschedulable().container(json!({"resources": resources}));
        let original = ns.tenant.create(POD, pod.spec(json!({"hostname": "h", "subdomain": "s"}))).await;
        let copy = ns.super_.wait_exists(POD, name).await;
        assert_eq!(copy["spec"]["initContainers"][0]["resources"], resources);
        assert_eq!(copy["status"]["qosClass"], original["status"]["qosClass"]);
    }
}
