//! The life of Secrets and ConfigMaps.

use e2e::prelude::*;
use e2e::rig::TENANT_LABEL;
use e2e::watch::Action;

/// The same content in either kind.
pub fn content(kind: Kind, name: &str, value: &str) -> Value {
    if kind == SECRET { secret(name, &[("key", value)]) } else { config_map(name, &[("key", value)]) }
}

pub fn holds(kind: Kind, object: &Value, value: &str) -> bool {
    if kind == SECRET { secret_value(object, "key").as_deref() == Some(value) } else { object["data"]["key"] == value }
}

fn is_copy_of(copy: &Value, original: &Value) -> bool {
    copy["metadata"]["annotations"]["syncer.internal/uid"] == uid(original)
        && ["type", "data", "binaryData", "immutable"].iter().all(|field| copy[field] == original[field])
}

#[tokio::test]
async fn secrets_of_every_type_are_created_updated_and_deleted() {
    let ns = Rig::shared().await.namespace("types").await;
    let types: [(&str, &[(&str, &str)]); 8] = [
        ("Opaque", &[("empty", "")]),
        ("kubernetes.io/dockercfg", &[(".dockercfg", "{}")]),
        ("kubernetes.io/dockerconfigjson", &[(".dockerconfigjson", "{}")]),
        ("kubernetes.io/basic-auth", &[("username", "u"), ("password", "p")]),
        ("kubernetes.io/ssh-auth", &[("ssh-privatekey", "k")]),
        ("kubernetes.io/tls", &[("tls.crt", "c"), ("tls.key", "k")]),
        ("bootstrap.kubernetes.io/token", &[("token-id", "abcdef")]),
        ("helm.sh/release.v1", &[("release", "r")]),
    ];
    for (index, (kind, data)) in types.into_iter().enumerate() {
        let name = format!("secret-{index}");
        let extras = json!({"type": kind, "data": {"bytes": "AP+A"}});
        let original = ns.tenant.create(SECRET, merged(secret(&name, data), extras)).await;
        ns.super_.wait(SECRET, &name, |copy| is_copy_of(copy, &original)).await;
        let original = ns.tenant.patch(SECRET, &name, json!({"data": {"bytes": null, "new": "bmV3"}})).await;
        ns.super_.wait(SECRET, &name, |copy| is_copy_of(copy, &original)).await;
        ns.tenant.delete(SECRET, &name).await;
        ns.super_.wait_gone(SECRET, &name).await;
    }
}

#[tokio::test]
async fn labels_and_annotations_follow_but_owners_finalizers_and_forged_marks_do_not() {
    let rig = Rig::shared().await;
    let ns = rig.namespace("metadata").await;
    let owner = ns.tenant.get(SERVICE_ACCOUNT, "default").await;
    let metadata = json!({
        "name": "map",
        "labels": {"app": "web", "old": "1", TENANT_LABEL: "victim"},
        "annotations": {"note": "one", "syncer.internal/uid": "forged"},
        "finalizers": ["example.com/hold"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": uid(&owner)}],
    });
    let original = ns.tenant.create(CONFIG_MAP, json!({"metadata": metadata, "binaryData": {"bytes": "AP+A"}})).await;
    let copy = ns.super_.wait(CONFIG_MAP, "map", |copy| is_copy_of(copy, &original)).await;
    assert_eq!(copy["metadata"]["labels"], json!({"app": "web", "old": "1", TENANT_LABEL: rig.name}));
    assert_eq!(copy["metadata"]["annotations"]["note"], "one");
    assert_eq!((&copy["metadata"]["finalizers"], &copy["metadata"]["ownerReferences"]), (&Value::Null, &Value::Null));

    let change = json!({"labels": {"old": null}, "annotations": {"note": "two"}, "finalizers": null});
    ns.tenant.patch(CONFIG_MAP, "map", json!({"metadata": change})).await;
    let copy = ns.super_.wait(CONFIG_MAP, "map", |copy| copy["metadata"]["annotations"]["note"] == "two").await;
    assert_eq!(copy["metadata"]["labels"], json!({"app": "web", TENANT_LABEL: rig.name}));
}

#[tokio::test]
async fn an_object_recreated_under_its_name_replaces_its_copy_even_if_immutable() {
    let ns = Rig::shared().await.namespace("recreate").await;
    for kind in [SECRET, CONFIG_MAP] {
        for (value, immutable) in [("1", false), ("2", false), ("3", true), ("4", true), ("4", true), ("5", false)] {
            let _ = ns.tenant.try_delete(kind, "same", json!({})).await;
            let object = merged(content(kind, "same", value), json!({"immutable": immutable}));
            let original = ns.tenant.create(kind, object).await;
            ns.super_.wait(kind, "same", |copy| is_copy_of(copy, &original)).await;
        }
    }
    // A Secret's type is immutable too.
    ns.tenant.delete(SECRET, "same").await;
    let original = ns.tenant.create(SECRET, merged(content(SECRET, "same", "6"), json!({"type": "other"}))).await;
    ns.super_.wait(SECRET, "same", |copy| is_copy_of(copy, &original)).await;
}

#[tokio::test]
async fn a_copy_that_was_edited_frozen_or_removed_is_repaired() {
    let ns = Rig::shared().await.namespace("repair").await;
    for kind in [SECRET, CONFIG_MAP] {
        let original = ns.tenant.create(kind, content(kind, "kept", "right")).await;
        ns.super_.wait_exists(kind, "kept").await;
        let wrong = content(kind, "kept", "wrong");
        for edit in [wrong.clone(), json!({"data": {"extra": "eA=="}}), merged(wrong, json!({"immutable": true}))] {
            ns.super_.patch(kind, "kept", edit).await;
            ns.super_.wait(kind, "kept", |copy| is_copy_of(copy, &original)).await;
        }
        ns.super_.delete(kind, "kept").await;
        ns.super_.wait(kind, "kept", |copy| is_copy_of(copy, &original)).await;
        assert_eq!(ns.tenant.get(kind, "kept").await, original, "the original was touched");
    }
}

#[tokio::test]
async fn an_unmarked_object_in_the_way_is_reported_and_never_touched() {
    let ns = Rig::shared().await.namespace("blocked").await;
    ns.tenant.create(CONFIG_MAP, named("first")).await;
    ns.super_.wait_exists(CONFIG_MAP, "first").await;
    for kind in [SECRET, CONFIG_MAP] {
        let (dropped, kept) = (format!("dropped-{}", kind.plural), format!("kept-{}", kind.plural));
        let mut theirs = Vec::new();
        for name in [&dropped, &kept] {
            theirs.push(ns.super_.create(kind, content(kind, name, "the operator's")).await);
            ns.tenant.create(kind, content(kind, name, "the tenant's")).await;
            assert_eq!(ns.tenant.wait_event(name, "CopyBlocked").await["type"], "Warning");
        }
        ns.tenant.delete(kind, &dropped).await;
        assert_eq!(ns.super_.get(kind, &kept).await, theirs[1]);

        ns.super_.delete(kind, &kept).await;
        ns.super_.wait(kind, &kept, |copy| holds(kind, copy, "the tenant's")).await;
        assert_eq!(ns.super_.get(kind, &dropped).await, theirs[0]);
    }
}

#[tokio::test]
async fn names_that_the_super_cluster_or_the_syncer_uses_are_moved() {
    let ns = Rig::shared().await.namespace("moved").await;
    let moved = ns.super_.wait_exists(CONFIG_MAP, "syncer.internal.moved.kube-root-ca.crt").await;
    assert_eq!(text(&moved["data"]["ca.crt"]).as_bytes(), ns.tenant.kubeconfig().ca());
    let own = ns.super_.wait_exists(CONFIG_MAP, "kube-root-ca.crt").await;
    assert_eq!(text(&own["data"]["ca.crt"]).as_bytes(), ns.super_.kubeconfig().ca());

    ns.tenant.create(CONFIG_MAP, content(CONFIG_MAP, "syncer.internal.api", "forged")).await;
    ns.super_.wait(CONFIG_MAP, "syncer.internal.moved.syncer.internal.api", |c| holds(CONFIG_MAP, c, "forged")).await;
    let own = ns.super_.find(CONFIG_MAP, "syncer.internal.api").await;
    assert!(own.is_none_or(|own| !holds(CONFIG_MAP, &own, "forged")));
}

#[tokio::test]
async fn with_copy_referenced_only_what_a_pod_names_is_copied() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let _syncer = rig.syncer().flag("--copy=referenced").start().await;
    let ns = rig.namespace("referenced").await;
    let mut histories = [ns.super_.watch(SECRET).await, ns.super_.watch(CONFIG_MAP).await];
    for kind in [SECRET, CONFIG_MAP] {
        ns.tenant.create(kind, content(kind, "unused", "1")).await;
        ns.tenant.create(kind, content(kind, "used", "1")).await;
    }
    let reader = |name| {
        let pod = pod(name).unschedulable().mount("/used", json!({"secret": {"secretName": "used"}}));
        pod.env_from(json!({"configMapRef": {"name": "used"}})).env_from(json!({"secretRef": {"name": "late"}}))
    };
    for name in ["first", "second"] {
        ns.tenant.create(POD, reader(name)).await;
        ns.super_.wait_exists(POD, name).await;
    }
    ns.tenant.create(SECRET, content(SECRET, "late", "1")).await;
    ns.super_.wait_exists(SECRET, "late").await;

    ns.tenant.delete(POD, "first").await;
    ns.super_.wait_gone(POD, "first").await;
    for kind in [SECRET, CONFIG_MAP] {
        ns.tenant.patch(kind, "used", content(kind, "used", "2")).await;
        ns.super_.wait(kind, "used", |copy| holds(kind, copy, "2")).await;
    }

    ns.tenant.delete(POD, "second").await;
    for (kind, history) in [SECRET, CONFIG_MAP].into_iter().zip(&mut histories) {
        let changes = history.until(|change| change.action == Action::Deleted && name(&change.object) == "used").await;
        assert!(holds(kind, &changes[changes.len() - 1].object, "2"), "it went while a pod still used it");
        assert!(changes.iter().all(|change| name(&change.object) != "unused"));
    }
    ns.super_.wait_gone(SECRET, "late").await;
}

#[tokio::test]
async fn one_list_of_pods_shows_that_many_copies_are_unreferenced() {
    const COPIES: usize = 60;
    let rig = Rig::private(PlaneSpec::default()).await;
    let (syncer, ns) = tokio::join!(rig.syncer().start(), rig.namespace("census"));
    let mut names = Vec::from_iter((0..COPIES).map(|number| format!("s{number}")));
    for name in &names {
        ns.tenant.create(SECRET, content(SECRET, name, "1")).await;
        ns.super_.wait_exists(SECRET, name).await;
    }
    let used = names.pop().unwrap();
    ns.tenant.create(POD, pod("reader").unschedulable().env_from(json!({"secretRef": {"name": used}}))).await;
    ns.super_.wait_exists(POD, "reader").await;
    let kept = ns.super_.get(SECRET, &used).await;
    drop(syncer);

    let proxy = rig.tenant.proxy();
    let _syncer = rig.syncer().tenant_kubeconfig(proxy.kubeconfig()).flag("--copy=referenced").start().await;
    for name in &names {
        ns.super_.wait_gone(SECRET, name).await;
    }
    let lists = proxy.requests().into_iter().filter(|it| it.is("list", POD) && it.namespace == ns.name);
    assert!((1..COPIES / 10).contains(&lists.count()));
    assert_eq!(ns.super_.get(SECRET, &used).await, kept);
}
