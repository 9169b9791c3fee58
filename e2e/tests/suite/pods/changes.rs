//! Every change that Kubernetes allows on a live pod.

use e2e::backend::backend;
use e2e::prelude::*;

use super::{both_have, debug_with_fresh_secret, minor, names, reports, tenant_spec, wait_quiet, wait_report};

#[tokio::test]
async fn labels_annotations_images_tolerations_and_the_deadline_follow() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("changes").await;
    let metadata = json!({"labels": {"old": "1", "both": "1"}, "annotations": {"old": "1"}});
    let created = ns.run(pod("app").metadata(metadata)).await;
    let copy = ns.super_.get(POD, "app").await;

    let metadata = json!({"labels": {"old": null, "both": "2"}, "annotations": {"old": null, "new": "2"}});
    ns.tenant.patch(POD, "app", json!({"metadata": metadata})).await;
    let changed = ns.super_.wait(POD, "app", |copy| copy["metadata"]["annotations"]["new"] == "2").await;
    assert_eq!(changed["metadata"]["labels"], json!({"both": "2", "syncer.internal/tenant": rig.name}));
    assert_eq!(changed["metadata"]["annotations"]["old"], Value::Null);
    ns.super_.patch(POD, "app", json!({"metadata": {"labels": {"both": "edited"}}})).await;
    ns.super_.wait(POD, "app", |copy| copy["metadata"]["labels"]["both"] == "2").await;

    let added = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"});
    let mut tolerations = [items(&created["spec"]["tolerations"]), &[added]].concat();
    tolerations[0]["tolerationSeconds"] = json!(77);
    ns.tenant.patch(POD, "app", json!({"spec": {"tolerations": tolerations}})).await;
    ns.super_.wait(POD, "app", |copy| items(&copy["spec"]["tolerations"]) == tolerations).await;

    // Another name for the one image that the node has.
    let image = format!("docker.io/library/{IMAGE}");
    ns.tenant.patch(POD, "app", json!([{"op": "add", "path": "/spec/containers/0/image", "value": image}])).await;
    let restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"] == 1 && is_ready(pod);
    ns.tenant.wait(POD, "app", restarted).await;
    assert_eq!(ns.super_.get(POD, "app").await["spec"]["containers"][0]["image"], image);
    if both_have(34) {
        ns.tenant.wait(POD, "app", |pod| pod["status"]["observedGeneration"] == pod["metadata"]["generation"]).await;
    }

    for seconds in [9000, 1] {
        ns.tenant.patch(POD, "app", json!({"spec": {"activeDeadlineSeconds": seconds}})).await;
        ns.super_.wait(POD, "app", |copy| copy["spec"]["activeDeadlineSeconds"] == seconds).await;
    }
    let ended = ns.tenant.wait(POD, "app", |pod| pod["status"]["phase"] == "Failed").await;
    assert_eq!(ended["status"]["reason"], "DeadlineExceeded");
    assert_eq!(uid(&ns.super_.get(POD, "app").await), uid(&copy));
    assert_eq!(reports(&ns, "app").await, [""; 0]);
}

#[tokio::test]
async fn scheduling_gates_and_readiness_gates_hold_and_release_a_pod() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("gates").await;
    let gates = json!({
        "schedulingGates": [{"name": "example.com/a"}, {"name": "example.com/b"}],
        "readinessGates": [{"conditionType": "example.com/ready"}],
    });
    ns.tenant.create(POD, pod("app").spec(gates)).await;
    ns.super_.wait(POD, "app", |copy| names(&copy["spec"]["schedulingGates"]).len() == 2).await;
    ns.tenant.patch(POD, "app", json!({"spec": {"schedulingGates": [{"name": "example.com/b"}]}})).await;
    ns.super_.wait(POD, "app", |copy| names(&copy["spec"]["schedulingGates"]) == ["example.com/b"]).await;
    assert_eq!(condition(&ns.tenant.get(POD, "app").await, "PodScheduled")["reason"], "SchedulingGated");

    // As a queueing system does: the last gate goes in the write that narrows the nodes.
    let linux = json!({"kubernetes.io/os": "linux"});
    ns.tenant.patch(POD, "app", json!({"spec": {"schedulingGates": null, "nodeSelector": linux}})).await;
    let running = ns.tenant.wait(POD, "app", |pod| condition(pod, "ContainersReady")["status"] == "True").await;
    assert_eq!(condition(&running, "Ready")["reason"], "ReadinessGatesNotReady");
    assert_eq!(ns.super_.get(POD, "app").await["spec"]["nodeSelector"], linux);

    for status in ["True", "False"] {
        let patch = json!({"status": {"conditions": [{"type": "example.com/ready", "status": status}]}});
        ns.tenant.kubectl(&["patch", "pod/app", "--subresource=status", "-p", &patch.to_string()]).run().await;
        let pod = ns.tenant.wait(POD, "app", |pod| condition(pod, "Ready")["status"] == status).await;
        assert_eq!(condition(&pod, "example.com/ready")["status"], status);
    }
    wait_quiet(rig, &ns).await;
}

#[tokio::test]
async fn a_resize_takes_effect_in_place_or_is_reported() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("resize").await;
    let size = |cpu: &str| json!({"requests": {"cpu": "10m"}, "limits": {"cpu": cpu}});
    let resize = |cpu: &str| json!([{"op": "add", "path": "/spec/containers/0/resources", "value": size(cpu)}]);
    // With a subdomain the copy has an init container more, which cannot be resized.
    let app = pod("app").container(json!({"resources": size("500m")})).spec(json!({"subdomain": "peers"}));

    if both_have(33) {
        ns.run(app).await;
        for cpu in ["700m", "500m"] {
            ns.tenant.patch(POD, "app/resize", resize(cpu)).await;
            let done = |pod: &Value| {
                pod["status"]["containerStatuses"][0]["resources"]["limits"]["cpu"] == cpu
                    && condition(pod, "PodResizeInProgress").is_null()
            };
            let resized = ns.tenant.wait(POD, "app", done).await;
            assert_eq!(resized["status"]["containerStatuses"][0]["restartCount"], 0);
        }
        assert_eq!(reports(&ns, "app").await, [""; 0]);
        a_refused_resize_holds_back_no_other_containers().await;
    } else if minor(backend().tenant_version()) >= 33 {
        // The tenant itself refuses to resize what runs under an older kubelet.
        ns.tenant.create(POD, app.unschedulable()).await;
        ns.super_.wait_exists(POD, "app").await;
        ns.tenant.patch(POD, "app/resize", resize("700m")).await;
        wait_report(&ns, "app", "CopyRefused", &["pods/resize"]).await;
    } else {
        ns.run(app).await;
        assert_eq!(ns.tenant.try_patch(POD, "app/resize", resize("700m")).await.unwrap_err().code, 404);
    }
}

async fn a_refused_resize_holds_back_no_other_containers() {
    let ns = Rig::shared().await.namespace("resizes").await;
    let size = |cpu: &str| json!({"requests": {"cpu": "10m"}, "limits": {"cpu": cpu}});
    let mut app = Value::from(pod("app").container(json!({"resources": size("500m")})));
    let second = merged(app["spec"]["containers"][0].clone(), json!({"name": "second"}));
    app["spec"]["containers"].as_array_mut().unwrap().push(second);
    ns.tenant.create(POD, app).await;
    ns.tenant.wait(POD, "app", is_ready).await;
    let too_much = "object.spec.containers[0].resources.limits.cpu == '900m'";
    let ban = Ban::new(&ns.super_, "UPDATE", Kind { plural: "pods/resize", ..POD }, too_much).await;
    for (index, cpu) in ["900m", "700m"].into_iter().enumerate() {
        let path = format!("/spec/containers/{index}/resources");
        ns.tenant.patch(POD, "app/resize", json!([{"op": "add", "path": path, "value": size(cpu)}])).await;
    }
    let limits =
        |copy: &Value| [0, 1].map(|index| copy["spec"]["containers"][index]["resources"]["limits"]["cpu"].clone());
    ns.super_.wait(POD, "app", |copy| limits(copy) == ["500m", "700m"]).await;
    drop(ban);
    ns.super_.wait(POD, "app", |copy| limits(copy) == ["900m", "700m"]).await;
}

#[tokio::test]
async fn ephemeral_containers_start_with_a_fresh_secret() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("debug").await;
    ns.run(pod("app")).await;
    debug_with_fresh_secret(&ns, "app", "first").await;
    debug_with_fresh_secret(&ns, "app", "second").await;
}

#[tokio::test]
async fn an_ephemeral_container_waits_for_its_secret_when_only_referenced_ones_are_copied() {
    needs!(Need::Kubelet);
    let rig = Rig::private(tenant_spec()).await;
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig());
    let _syncer = launch.flags(["--copy=referenced", "--dependency-timeout=2m"]).start().await;
    let ns = rig.namespace("debug").await;
    ns.run(pod("app")).await;

    // The Secret would lose any race: its watch is silent and its write is slow.
    let _silent = tenant.inject(Fault::HoldEvents, |request| request.is("watch", SECRET));
    let slow = super_.inject(Fault::Delay(Duration::from_secs(4)), |request| request.is("create", SECRET));
    debug_with_fresh_secret(&ns, "app", "late").await;
    assert!(slow.hits() > 0);
}
