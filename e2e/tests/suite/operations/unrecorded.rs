//! A tenant that has been synced and has no record of its pairing, as the first release leaves it.

use e2e::prelude::*;
use e2e::provisioner::Provisioner;

use super::pairing::{RECORD, assert_refused};

const WEBHOOK: Kind = Kind::global(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);

async fn forget_pairing(rig: &Rig) {
    let forget = json!({"metadata": {"annotations": {RECORD[0]: null, RECORD[1]: null}}});
    rig.tenant.within("default").patch(SERVICE, "kubernetes", forget).await;
}

#[tokio::test]
async fn its_volumes_and_tokens_tell_the_right_super_cluster_and_a_dead_webhook_stops_nothing() {
    needs!(Need::Kubelet, Need::Lab);
    let (rig, wrong) = tokio::join!(Rig::private(PlaneSpec::default()), Cluster::start(PlaneSpec::default()));
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("unrecorded").await;
    let storage = Provisioner::start(&ns.super_, "Immediate").await;
    ns.tenant.create(CLAIM, storage.claim("data")).await;
    ns.tenant.wait(CLAIM, "data", |claim| claim["status"]["phase"] == "Bound").await;
    syncer.kill();
    forget_pairing(&rig).await;

    // What an earlier slip has left behind. No pod runs, so only the claim can tell.
    let marks = rig.super_.get(NAMESPACE, &ns.super_name).await["metadata"].clone();
    let leftover = json!({"name": marks["name"], "labels": marks["labels"], "annotations": marks["annotations"]});
    wrong.create(NAMESPACE, json!({"metadata": leftover})).await;
    assert_refused(&rig.syncer().super_kubeconfig(wrong.syncer_kubeconfig().path()), &["none of the tenant's"]).await;

    syncer.restart().await;
    ns.tenant.delete(CLAIM, "data").await;
    ns.tenant.wait_gone(CLAIM, "data").await;
    ns.run(pod("evicted")).await;
    syncer.kill();
    forget_pairing(&rig).await;
    ns.super_.delete_within(POD, "evicted", 0).await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services"]});
    let webhook = json!({
        "name": "down.example.com", "clientConfig": {"url": "https://127.0.0.1:1"}, "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    rig.tenant.create(WEBHOOK, merged(named("down"), json!({"webhooks": [webhook]}))).await;
    let default = rig.tenant.within("default");
    eventually("the webhook is in force", async || {
        let probe =
            default.try_patch(SERVICE, "kubernetes", json!({"metadata": {"labels": {"probe": unique("p")}}})).await;
        ensure(probe.is_err_and(|error| error.code == 500), "not yet")
    })
    .await;

    syncer.restart().await;
    ns.tenant.wait_gone(POD, "evicted").await;
    ns.run(pod("later")).await;
    rig.tenant.delete(WEBHOOK, "down").await;
    default.wait(SERVICE, "kubernetes", |service| service["metadata"]["annotations"][RECORD[0]] == rig.name).await;
}
