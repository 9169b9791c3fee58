//! The life of namespaces.

use e2e::prelude::*;
use futures::StreamExt;

#[tokio::test]
async fn a_namespace_is_marked_repaired_deleted_and_recreated() {
    let rig = Rig::shared().await;
    let ns = rig.namespace("life").await;
    rig.tenant.patch(NAMESPACE, &ns.name, json!({"metadata": {"labels": {"team": "a"}}})).await;
    ns.tenant.create(SECRET, secret("old", &[("key", "1")])).await;
    ns.super_.wait_exists(SECRET, "old").await;
    let first = rig.super_.get(NAMESPACE, &ns.super_name).await;
    let identity = rig.tenant.get(NAMESPACE, "kube-system").await;
    assert_eq!(first["metadata"]["annotations"]["syncer.internal/identity"], uid(&identity));
    assert_eq!(first["metadata"]["labels"][e2e::rig::TENANT_LABEL], rig.name);
    assert_eq!(first["metadata"]["labels"]["team"], Value::Null);

    rig.super_.delete(NAMESPACE, &ns.super_name).await;
    rig.super_.wait(NAMESPACE, &ns.super_name, |namespace| uid(namespace) != uid(&first)).await;
    ns.super_.wait_exists(SECRET, "old").await;

    rig.tenant.delete(NAMESPACE, &ns.name).await;
    rig.tenant.wait_gone(NAMESPACE, &ns.name).await;
    rig.tenant.create(NAMESPACE, named(&ns.name)).await;
    ns.tenant.create(SECRET, secret("new", &[("key", "2")])).await;
    ns.super_.wait_exists(SECRET, "new").await;
    assert_eq!(ns.super_.find(SECRET, "old").await, None);
}

#[tokio::test]
async fn long_names_that_differ_only_at_the_end_get_namespaces_of_their_own() {
    let rig = Rig::shared().await;
    let stem = format!("{:n<62}", unique("long"));
    for namespace in [format!("{stem}a"), format!("{stem}b")] {
        rig.tenant.create(NAMESPACE, named(&namespace)).await;
        rig.tenant.within(&namespace).create(SECRET, secret("whose", &[("key", &namespace)])).await;
        let copy = eventually("its super namespace exists", async || {
            let mut all = rig.super_.select(NAMESPACE, &rig.selector()).await.into_iter();
            all.find(|copy| copy["metadata"]["annotations"]["syncer.internal/name"] == namespace).ok_or("none".into())
        })
        .await;
        assert_eq!(name(&copy).len(), 63);
        let secret = rig.super_.within(name(&copy)).wait_exists(SECRET, "whose").await;
        assert_eq!(secret_value(&secret, "key"), Some(namespace));
    }
    for end in ["a", "b"] {
        rig.tenant.delete(NAMESPACE, &format!("{stem}{end}")).await;
    }
}

#[tokio::test]
async fn an_unmarked_namespace_in_the_way_gets_nothing_and_stays() {
    let rig = Rig::shared().await;
    let ns = rig.existing_namespace(&unique("taken"));
    let theirs = rig.super_.create(NAMESPACE, named(&ns.super_name)).await;
    rig.tenant.create(NAMESPACE, named(&ns.name)).await;
    ns.tenant.create(SECRET, secret("private", &[("key", "1")])).await;
    eventually("an Event names the namespace in the way", async || {
        let about_it = |event: &Value| event.to_string().contains(&ns.name) && event["reason"] == "CopyBlocked";
        ensure(rig.tenant.list(EVENT).await.iter().any(about_it), "no such Event")
    })
    .await;
    assert_eq!(ns.super_.find(SECRET, "private").await, None);

    rig.tenant.delete(NAMESPACE, &ns.name).await;
    rig.tenant.wait_gone(NAMESPACE, &ns.name).await;
    assert_eq!(rig.super_.get(NAMESPACE, &ns.super_name).await, theirs);
    rig.super_.delete(NAMESPACE, &ns.super_name).await;
}

/// More watches than one HTTP/2 connection has streams.
#[tokio::test]
async fn sixty_namespaces_each_run_a_pod_and_leave_nothing() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let populate = async |_| {
        let ns = rig.namespace("sixty").await;
        ns.tenant.create(SECRET, secret("own", &[("NAME", &ns.name)])).await;
        // It ends at once, so that it leaves its place on the node to other tests.
        let check = pod("check").script(&format!("test $NAME = {}", ns.name)).spec(json!({"restartPolicy": "Never"}));
        ns.tenant.create(POD, check.env_from(json!({"secretRef": {"name": "own"}}))).await;
        ns.tenant.wait(POD, "check", |pod| pod["status"]["phase"] == "Succeeded").await;
        ns
    };
    let namespaces: Vec<_> = futures::stream::iter(0..60).map(populate).buffer_unordered(12).collect().await;
    for ns in &namespaces {
        rig.tenant.delete(NAMESPACE, &ns.name).await;
    }
    for ns in &namespaces {
        rig.super_.wait_gone(NAMESPACE, &ns.super_name).await;
    }
}
