//! PersistentVolumeClaims, and the stand-in volume that the tenant's binder binds them to.

use super::json::{at, each_mut, fields, items, object, put, take, text};
use super::marks::TENANT;
use super::{Refusal, Rules, Wish, marks, sent};
use crate::api::Kind;
use serde_json::{Value, json};

/// On the tenant's claim, so that its deletion is seen even if the syncer is away.
pub const FINALIZER: &str = "syncer.internal/claim";
/// The stand-in's CSI driver, which exists nowhere.
pub const DRIVER: &str = "syncer.internal";
/// Annotations of binders, schedulers and resizers. Each cluster has its own.
const BINDERS: [&str; 4] =
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "volume.alpha.kubernetes.io/"];

/// Older than `storageClassName`, and Kubernetes still gives it precedence.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

fn class(claim: &Value) -> &Value {
    claim["metadata"]["annotations"].get(CLASS_ANNOTATION).unwrap_or(&claim["spec"]["storageClassName"])
}

/// The claim that this one is to be a clone of. The API server sets `dataSource` from a `dataSourceRef`.
pub fn cloned(claim: &Value) -> Option<&str> {
    let source = &claim["spec"]["dataSource"];
    (source["kind"] == Kind::CLAIM.name() && text(&source["apiGroup"]).is_empty()).then(|| text(&source["name"]))
}

pub fn has_finalizer(claim: &Value, finalizer: &str) -> bool {
    items(&claim["metadata"]["finalizers"]).iter().any(|held| held == finalizer)
}

/// The name of the claim's stand-in. A restored claim keeps the one that it is bound to.
pub fn stand_in_name(claim: &Value) -> String {
    match text(&claim["spec"]["volumeName"]) {
        "" => format!("pvc-{}", text(&claim["metadata"]["uid"])),
        bound => bound.to_owned(),
    }
}

/// Whether the claim has been bound to a stand-in, and so has had data.
pub fn was_bound(claim: &Value) -> bool {
    claim["spec"]["volumeName"] == format!("pvc-{}", text(&claim["metadata"]["uid"]))
}

/// A new claim must leave the choice of volume to a class, or it could pick a neighbour's.
pub fn admit(claim: &Value) -> Result<(), Refusal> {
    let spec = &claim["spec"];
    let fault = match () {
        () if !text(&spec["volumeName"]).is_empty() => "names a volume",
        () if !spec["selector"].is_null() => "has a selector",
        () if class(claim) == "" => "has an empty storage class",
        () if class(claim).is_null() => "names no storage class, and none is the default",
        () => return Ok(()),
    };
    Err(Refusal(format!("The claim {fault}: in this cluster only a storage class can provide a volume")))
}

pub fn wish(rules: &Rules, original: &Value) -> Wish {
    let mut copy = marks::draft(rules, Kind::CLAIM, original);
    object(at(&mut copy, "metadata/annotations"))
        .retain(|key, _| !BINDERS.iter().any(|prefix| key.starts_with(prefix)));
    take(at(&mut copy, "spec"), "volumeName");
    put(at(&mut copy, "spec"), "storageClassName", class(original).clone());
    each_mut(&mut copy, "spec/dataSourceRef/namespace", &mut |namespace| {
        *namespace = rules.tenant.namespace(text(namespace)).into();
    });
    sent::seal_parts(&mut copy, ["/spec/resources", "/spec/volumeAttributesClassName"].map(String::from));
    Wish { copy, removed: Vec::new() }
}

/// The volume that stands for a bound copy's. The tenant may change its reclaim policy.
pub fn stand_in(rules: &Rules, claim: &Value, copy: &Value) -> Value {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": stand_in_name(claim),
            "labels": {TENANT: rules.tenant.as_str()},
            // With this, the tenant's controller leaves the deletion of a released volume to the syncer.
            "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER},
        },
        "spec": {
            "accessModes": copy["status"]["accessModes"],
            "capacity": copy["status"]["capacity"],
            "claimRef": {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
            },
            "csi": {"driver": DRIVER, "volumeHandle": metadata["uid"]},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": class(claim),
            "volumeAttributesClassName": spec["volumeAttributesClassName"],
            "volumeMode": spec["volumeMode"],
        },
    })
}

/// The bound claim with its copy's size and progress. The phase is the tenant's binder's to set.
pub fn with_status(claim: &Value, copy: &Value) -> Value {
    let mut next = claim.clone();
    let mut status: Value = fields(&copy["status"]).map(|(name, value)| (name, value.clone())).collect();
    put(&mut status, "phase", claim["status"]["phase"].clone());
    put(&mut next, "status", status);
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_may_not_pick_its_volume() {
        let admitted = |spec: Value| admit(&json!({"spec": spec})).is_ok();
        assert!(admitted(json!({"storageClassName": "fast"})));
        assert!(!admitted(json!({"storageClassName": "fast", "volumeName": "theirs"})));
        assert!(!admitted(json!({"storageClassName": "fast", "selector": {}})));
        assert!(!admitted(json!({"storageClassName": ""})));
        assert!(!admitted(json!({})));
    }

    #[test]
    fn the_class_annotation_beats_the_field() {
        let claim = |class: &str| json!({"metadata": {"annotations": {CLASS_ANNOTATION: class}}, "spec": {"storageClassName": "b"}});
        assert_eq!(wish(&Rules::example(), &claim("a")).copy["spec"]["storageClassName"], "a");
        assert!(admit(&claim("a")).is_ok() && admit(&claim("")).is_err());
    }

    #[test]
    fn binding_in_either_cluster_changes_nothing_in_the_other() {
        let mut claim = json!({"metadata": {"uid": "u"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}});
        let mut live = wish(&Rules::example(), &claim).copy;
        live["spec"]["volumeName"] = "real".into();
        claim["spec"]["volumeName"] = "pvc-u".into();
        claim["metadata"]["annotations"] =
            json!({"pv.kubernetes.io/bind-completed": "yes", "volume.kubernetes.io/selected-node": "n"});
        assert_eq!(sent::merge(&live, &wish(&Rules::example(), &claim).copy), live);
    }
}
