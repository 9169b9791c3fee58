//! `--sync-up`, `--mirror` and installed definitions, as cert-manager needs them together.

use e2e::certificates::Issuer;
use e2e::definitions::{define, wait_defined};
use e2e::prelude::*;

use super::{report, with_least_rights};

#[tokio::test]
async fn a_certificates_secret_reaches_the_tenant_and_its_pod_is_renewed_and_goes() {
    needs!(Need::Kubelet);
    let rig = Rig::private(PlaneSpec::default()).await;
    tokio::join!(define(&rig.super_, CERTIFICATE), define(&rig.super_, CLUSTER_ISSUER));
    let [public, private] = ["public", "private"].map(unique);
    for (name, labels) in [(&private, json!({})), (&public, json!({"for": rig.name}))] {
        rig.super_
            .create(CLUSTER_ISSUER, json!({"metadata": {"name": name, "labels": labels}, "spec": {"selfSigned": {}}}))
            .await;
    }
    let flags = [
        "--sync=certificates.cert-manager.io".into(),
        "--sync-up=secrets,configmaps".into(),
        format!("--mirror=clusterissuers:for={}", rig.name),
    ];
    let launch =
        with_least_rights(&rig, &["sync-up-secrets", "sync-up-configmaps"], &flags, &["certificates.cert-manager.io"])
            .await;
    let mut syncer = launch.clone().start().await;
    let (ns, other) = (rig.namespace("tls").await, rig.namespace("other").await);
    let _issuer = Issuer::start(&ns.super_);
    tokio::join!(wait_defined(&rig.tenant, CERTIFICATE), wait_defined(&rig.tenant, CLUSTER_ISSUER));

    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    rig.super_.patch(CLUSTER_ISSUER, &format!("{public}/status"), ready).await;
    rig.tenant.wait(CLUSTER_ISSUER, &public, is_ready).await;
    assert_eq!(rig.tenant.list(CLUSTER_ISSUER).await.len(), 1);
    rig.tenant.delete(CLUSTER_ISSUER, &public).await;
    rig.tenant.wait(CLUSTER_ISSUER, &public, is_ready).await;

    let spec = json!({"secretName": "web-tls", "dnsNames": ["web.example.org"], "issuerRef": {"kind": "ClusterIssuer", "name": public}});
    ns.tenant.create(CERTIFICATE, merged(named("web"), json!({"spec": spec}))).await;
    ns.run(pod("web").mount("/tls", json!({"secret": {"secretName": "web-tls"}}))).await;
    for revision in [1, 2] {
        ns.tenant.wait(CERTIFICATE, "web", |it| is_ready(it) && it["status"]["revision"] == revision).await;
        let issued = ns.super_.get(SECRET, "web-tls").await;
        let shown = ns.tenant.wait(SECRET, "web-tls", |shown| shown["data"] == issued["data"]).await;
        assert_eq!(
            (annotation(&shown, "cert-manager.io/certificate-name"), &shown["type"]),
            (Some("web"), &issued["type"])
        );
        ns.wait_output("web", "cat /tls/tls.crt", secret_value(&issued, "tls.crt").unwrap().trim()).await;
        if revision == 1 {
            Issuer::renew(&ns.super_, "web").await;
        }
    }
    assert_eq!(report(&launch, &["status"], &flags).await["problems"], json!([]));

    // The tenant's edits never reach the source, and a duplicate of what has come up is the tenant's own.
    let issued = ns.super_.get(SECRET, "web-tls").await;
    let spoilt = ns.tenant.patch(SECRET, "web-tls", secret("web-tls", &[("tls.key", "spoilt")])).await;
    ns.tenant.wait(SECRET, "web-tls", |shown| shown["data"] == issued["data"]).await;
    other
        .tenant
        .create(SECRET, merged(spoilt, json!({"metadata": {"namespace": other.name, "resourceVersion": ""}})))
        .await;
    other.super_.wait_exists(SECRET, "web-tls").await;
    ns.tenant.delete(SECRET, "web-tls").await;
    ns.tenant.wait_exists(SECRET, "web-tls").await;
    assert_eq!(ns.super_.get(SECRET, "web-tls").await, issued);

    syncer.kill();
    ns.tenant.create(CONFIG_MAP, config_map("contested", &[("owner", "tenant")])).await;
    for name in ["contested", "bundle"] {
        ns.super_.create(CONFIG_MAP, config_map(name, &[("owner", "platform")])).await;
    }
    syncer.restart().await;
    ns.tenant.wait_event("contested", "CopyBlocked").await;
    ns.tenant.wait_exists(CONFIG_MAP, "bundle").await;
    assert_eq!(ns.tenant.get(CONFIG_MAP, "contested").await["data"]["owner"], "tenant");
    let names = |objects: Vec<Value>| Vec::from_iter(objects.iter().map(|it| name(it).to_owned()));
    assert_eq!(names(ns.tenant.list(CONFIG_MAP).await), ["bundle", "contested", "kube-root-ca.crt"]);
    assert_eq!(names(ns.tenant.list(SECRET).await), ["web-tls"]);

    // With the owner's end, the garbage collector deletes the Secret. Until it knows the new kind, this does.
    ns.tenant.delete(CERTIFICATE, "web").await;
    ns.super_.wait_gone(CERTIFICATE, "web").await;
    drop(ns.super_.try_delete(SECRET, "web-tls", json!({})).await);
    ns.tenant.wait_gone(SECRET, "web-tls").await;
    other.tenant.get(SECRET, "web-tls").await;

    // A new column is as good as any change to a definition.
    let (definition, column) =
        ("clusterissuers.cert-manager.io", json!([{"name": rig.name, "type": "string", "jsonPath": ".kind"}]));
    let change = json!([{"op": "add", "path": "/spec/versions/0/additionalPrinterColumns", "value": column}]);
    rig.super_.patch(CRD, definition, change).await;
    rig.tenant.wait(CRD, definition, |it| it["spec"]["versions"][0]["additionalPrinterColumns"] == column).await;
    rig.super_.patch(CLUSTER_ISSUER, &public, json!({"metadata": {"labels": null}})).await;
    rig.tenant.wait_gone(CLUSTER_ISSUER, &public).await;
}
