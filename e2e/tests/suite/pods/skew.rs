//! A glance at both directions of version skew. `hack/test --skew` runs every pod test on both.

use e2e::backend::NEWER_VERSION;
use e2e::prelude::*;

use super::{debug_with_fresh_secret, reports, wait_quiet, wait_report};

#[tokio::test]
async fn an_older_tenant_gets_its_status_without_a_loop() {
    needs!(Need::Kubelet, Need::Version(OLDER_VERSION));
    let rig = Rig::private(PlaneSpec::default().version(OLDER_VERSION)).await;
    let _syncer = rig.syncer().start().await;
    let ns = rig.namespace("older").await;
    ns.run(pod("app").container(json!({"resources": {"requests": {"cpu": "10m"}}}))).await;
    debug_with_fresh_secret(&ns, "app", "debug").await;
    wait_quiet(&rig, &ns).await;
    assert_eq!(reports(&ns, "app").await, [""; 0]);
    ns.tenant.delete(POD, "app").await;
    ns.tenant.wait_gone(POD, "app").await;
}

#[tokio::test]
async fn what_an_older_super_cluster_cannot_take_is_named_and_holds_up_nothing() {
    needs!(Need::Version(OLDER_VERSION), Need::Version(NEWER_VERSION));
    let [newer, older] = [NEWER_VERSION, OLDER_VERSION].map(|version| PlaneSpec::default().version(version));
    let rig = Rig::isolated(newer, older).await;
    let _syncer = rig.syncer().start().await;
    let ns = rig.namespace("newer").await;
    let newer_fields = json!({
        "resources": {"limits": {"memory": "100Mi"}},
        "securityContext": {"supplementalGroupsPolicy": "Strict"},
        // Its loss matters, though it is false.
        "hostUsers": false,
    });
    ns.tenant.create(POD, pod("new").spec(newer_fields)).await;
    let dropped = ["spec.resources", "spec.securityContext.supplementalGroupsPolicy", "spec.hostUsers"];
    wait_report(&ns, "new", "FieldDropped", &dropped).await;

    let size = |cpu: &str| json!({"requests": {"cpu": cpu}});
    ns.tenant.create(POD, pod("app").container(json!({"resources": size("10m")}))).await;
    ns.super_.wait_exists(POD, "app").await;
    let resize = |cpu| json!([{"op": "add", "path": "/spec/containers/0/resources", "value": size(cpu)}]);
    ns.tenant.patch(POD, "app/resize", resize("20m")).await;
    wait_report(&ns, "app", "CopyRefused", &["pods/resize"]).await;
    ns.tenant.patch(POD, "app", json!({"metadata": {"labels": {"after": "resize"}}})).await;
    ns.super_.wait(POD, "app", |copy| copy["metadata"]["labels"]["after"] == "resize").await;
    ns.super_.patch(POD, "app/status", json!({"status": {"message": "still heard"}})).await;
    ns.tenant.wait(POD, "app", |pod| pod["status"]["message"] == "still heard").await;

    ns.tenant.patch(POD, "app/resize", resize("10m")).await;
    wait_quiet(&rig, &ns).await;
    assert_eq!(reports(&ns, "app").await.len(), 1, "a plain pod loses no field");
}
