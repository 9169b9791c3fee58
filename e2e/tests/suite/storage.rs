//! Claims, their stand-in volumes, and the rules that keep their data.

use e2e::prelude::*;
use e2e::provisioner::Provisioner;

async fn wait_bound(ns: &Namespace, claim: &str) -> Value {
    ns.tenant.wait(CLAIM, claim, |claim| claim["status"]["phase"] == "Bound").await
}

fn mounting(name: &str, claim: &str) -> e2e::objects::Pod {
    pod(name).mount("/data", json!({"persistentVolumeClaim": {"claimName": claim}}))
}

#[tokio::test]
async fn a_claim_is_bound_expanded_and_deleted_and_shows_no_backend() {
    let ns = Rig::shared().await.namespace("claim").await;
    let storage = Provisioner::start(&ns.super_, "Immediate").await;
    let class = ns.tenant.wait_exists(STORAGE_CLASS, &storage.class).await;
    let annotations = json!({"volume.beta.kubernetes.io/storage-class": storage.class});
    let annotated = json!({"metadata": {"annotations": annotations}, "spec": {"storageClassName": null}});
    ns.tenant.create(CLAIM, merged(storage.claim("annotated"), annotated)).await;
    wait_bound(&ns, "annotated").await;
    ns.tenant.create(CLAIM, storage.claim("data")).await;
    let claim = wait_bound(&ns, "data").await;
    let volume = text(&claim["spec"]["volumeName"]);
    for seen in [&class, &claim, &ns.tenant.get(VOLUME, volume).await] {
        assert!(!seen.to_string().contains("backend"), "{seen}");
    }

    ns.tenant.patch(CLAIM, "data", json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})).await;
    ns.tenant.wait(CLAIM, "data", |claim| claim["status"]["capacity"]["storage"] == "2Gi").await;
    ns.tenant.wait(VOLUME, volume, |volume| volume["spec"]["capacity"]["storage"] == "2Gi").await;
    let copy = ns.super_.get(CLAIM, "data").await;
    assert_eq!(copy["spec"]["volumeName"], format!("backend-{}", uid(&copy)));
    assert!(!copy.to_string().contains("super-cluster"), "the tenant's binder's annotations went down: {copy}");

    ns.tenant.delete(CLAIM, "data").await;
    ns.tenant.wait_gone(CLAIM, "data").await;
    ns.super_.wait_gone(CLAIM, "data").await;
    ns.tenant.wait_gone(VOLUME, volume).await;
}

#[tokio::test]
async fn late_binding_and_ephemeral_volumes_take_one_claim_each() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("late").await;
    let storage = Provisioner::start(&ns.super_, "WaitForFirstConsumer").await;
    ns.tenant.wait_exists(STORAGE_CLASS, &storage.class).await;
    ns.tenant.create(CLAIM, storage.claim("data")).await;
    ns.tenant.wait_event("data", "WaitForFirstConsumer").await;
    assert_eq!(ns.super_.wait_exists(CLAIM, "data").await["status"]["phase"], "Pending");

    let scratch = json!({"ephemeral": {"volumeClaimTemplate": {"spec": storage.claim("")["spec"]}}});
    ns.run(mounting("writer", "data").mount("/scratch", scratch)).await;
    ns.exec("writer", "echo kept >/data/file && touch /scratch/file").await;
    let (originals, copies) = (ns.tenant.list(CLAIM).await, ns.super_.list(CLAIM).await);
    assert_eq!(originals.len(), 2);
    assert_eq!(Vec::from_iter(copies.iter().map(name)), Vec::from_iter(originals.iter().map(name)));
    for claim in &originals {
        wait_bound(&ns, name(claim)).await;
    }

    ns.tenant.delete(POD, "writer").await;
    ns.super_.wait_gone(CLAIM, name(&originals[1])).await;
    ns.run(mounting("reader", "data")).await;
    assert_eq!(ns.exec("reader", "cat /data/file").await.trim(), "kept");
}

#[tokio::test]
async fn a_claim_that_picks_its_own_volume_is_refused() {
    let ns = Rig::shared().await.namespace("picky").await;
    let storage = Provisioner::start(&ns.super_, "Immediate").await;
    let picks = [
        ("by-name", json!({"volumeName": "a-neighbours"}), "names a volume"),
        ("by-selector", json!({"selector": {"matchLabels": {"a": "b"}}}), "selector"),
        ("no-class", json!({"storageClassName": ""}), "empty storage class"),
    ];
    for (claim, spec, why) in picks {
        ns.tenant.create(CLAIM, merged(storage.claim(claim), json!({"spec": spec}))).await;
        let event = ns.tenant.wait_event(claim, "PolicyRefused").await;
        assert!(text(&event["message"]).contains(why), "{event}");
    }
    assert_eq!(ns.super_.list(CLAIM).await, [] as [Value; 0]);
}

#[tokio::test]
async fn classes_are_mirrored_read_only_and_the_tenants_own_are_left_alone() {
    let rig = Rig::shared().await;
    let class = |name: &str, mode: &str| json!({"metadata": {"name": name}, "provisioner": "x.example/y", "volumeBindingMode": mode});
    let (own, shared) = (unique("own"), unique("shared"));
    let original = rig.tenant.create(STORAGE_CLASS, class(&own, "Immediate")).await;
    rig.super_.create(STORAGE_CLASS, class(&own, "WaitForFirstConsumer")).await;
    rig.super_.create(STORAGE_CLASS, merged(class(&shared, "Immediate"), json!({"allowVolumeExpansion": false}))).await;

    let mirror = rig.tenant.wait_exists(STORAGE_CLASS, &shared).await;
    rig.tenant.patch(STORAGE_CLASS, &shared, json!({"allowVolumeExpansion": true})).await;
    rig.tenant.wait(STORAGE_CLASS, &shared, |class| class["allowVolumeExpansion"] == false).await;
    rig.tenant.delete(STORAGE_CLASS, &shared).await;
    rig.tenant.wait(STORAGE_CLASS, &shared, |class| uid(class) != uid(&mirror)).await;
    assert_eq!(rig.super_.get(STORAGE_CLASS, &shared).await["allowVolumeExpansion"], false);

    rig.super_.delete(STORAGE_CLASS, &own).await;
    rig.super_.delete(STORAGE_CLASS, &shared).await;
    rig.tenant.wait_gone(STORAGE_CLASS, &shared).await;
    assert_eq!(rig.tenant.get(STORAGE_CLASS, &own).await, original);
    rig.tenant.delete(STORAGE_CLASS, &own).await;
}

#[tokio::test]
async fn data_goes_only_with_a_seen_deletion_and_is_never_made_anew() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("data").await;
    let storage = Provisioner::start(&ns.super_, "Immediate").await;
    ns.tenant.wait_exists(STORAGE_CLASS, &storage.class).await;
    let claims = ["deleted", "lost", "retained", "vanished"];
    for claim in claims {
        ns.tenant.create(CLAIM, storage.claim(claim)).await;
    }
    for claim in claims {
        wait_bound(&ns, claim).await;
    }
    let kept = ns.super_.list(CLAIM).await.split_off(2);
    let retained = ns.tenant.get(CLAIM, "retained").await;
    let stand_in = text(&retained["spec"]["volumeName"]);
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    ns.tenant.patch(VOLUME, stand_in, merged(retain, json!({"metadata": {"labels": null}}))).await;

    syncer.kill();
    for claim in ["deleted", "retained", "vanished"] {
        ns.tenant.delete(CLAIM, claim).await;
    }
    ns.tenant.patch(CLAIM, "vanished", json!({"metadata": {"finalizers": null}})).await;
    ns.super_.delete(CLAIM, "lost").await;
    ns.super_.wait_gone(CLAIM, "lost").await;
    syncer.restart().await;

    ns.super_.wait_gone(CLAIM, "deleted").await;
    ns.tenant.wait_gone(CLAIM, "deleted").await;
    ns.tenant.wait_event("lost", "ClaimLost").await;
    ns.tenant.wait(CLAIM, "lost", |claim| claim["status"]["phase"] == "Lost").await;
    ns.tenant.wait(VOLUME, stand_in, |volume| volume["status"]["phase"] == "Released").await;
    for claim in ["retained", "vanished"] {
        ns.super_.wait_event(claim, "ClaimKept").await;
    }

    // A new claim of the same name does not get the old data by itself.
    ns.tenant.create(CLAIM, storage.claim("vanished")).await;
    ns.tenant.create(POD, mounting("successor", "vanished")).await;
    ns.tenant.wait_event("vanished", "ClaimKept").await;
    let event = ns.tenant.wait_event("successor", "WaitingForDependency").await;
    assert!(text(&event["message"]).contains("vanished"), "{event}");
    assert_eq!(ns.super_.find(POD, "successor").await, None);

    // Nor does a clone, or a claim that names a volume which the tenant has made its own.
    let source = json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "retained"}}});
    ns.tenant.create(CLAIM, merged(storage.claim("clone"), source)).await;
    ns.tenant.wait_event("clone", "ClaimKept").await;
    ns.tenant.patch(VOLUME, stand_in, json!({"spec": {"claimRef": null}})).await;
    syncer.kill();
    ns.tenant.create(CLAIM, merged(storage.claim("reuse"), json!({"spec": {"volumeName": stand_in}}))).await;
    wait_bound(&ns, "reuse").await;
    syncer.restart().await;
    ns.tenant.wait_event("reuse", "PolicyRefused").await;
    assert!(ns.tenant.get(VOLUME, stand_in).await["metadata"]["deletionTimestamp"].is_null());

    rig.tenant.delete(NAMESPACE, &ns.name).await;
    syncer.wait_log("keeping a deleted namespace's copy").await;
    assert_eq!(ns.super_.list(CLAIM).await, kept);
    for claim in &kept {
        ns.super_.delete(CLAIM, name(claim)).await;
    }
    rig.super_.wait_gone(NAMESPACE, &ns.super_name).await;
}
