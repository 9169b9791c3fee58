//! The operator's policy on pods, beyond what pod security admission enforces.

use crate::translate::Refusal;
use crate::translate::json::{at, fields, items, object, put, retain, take, text};
use crate::translate::policy::{PodSecurity, Policy, is_listed};
use serde_json::Value;

const SAFE_VOLUMES: [&str; 8] =
    ["configMap", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim", "projected", "secret"];
const SAFE_PROJECTIONS: [&str; 4] = ["configMap", "downwardAPI", "secret", "serviceAccountToken"];
/// Refused even beside a safe source, which an older super cluster might drop.
const GUARDED_SOURCES: [&str; 24] = [
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cephfs",
    "cinder",
    "clusterTrustBundle",
    "csi",
    "fc",
    "flexVolume",
    "flocker",
    "gcePersistentDisk",
    "gitRepo",
    "glusterfs",
    "hostPath",
    "iscsi",
    "nfs",
    "photonPersistentDisk",
    "podCertificate",
    "portworxVolume",
    "quobyte",
    "rbd",
    "scaleIO",
    "storageos",
    "vsphereVolume",
];
const SAFE_TOLERATIONS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// Kubernetes adds tolerations under this prefix by itself, to DaemonSet pods above all.
const AUTOMATIC_TOLERATIONS: &str = "node.kubernetes.io/";
/// Domains whose annotations choose a pod's networks, addresses or interfaces.
const CNI_DOMAINS: [&str; 11] = [
    "cni.cncf.io",
    "multus-cni.io",
    "projectcalico.org",
    "cilium.io",
    "io.cilium.no-track-port",
    "ovn.org",
    "ovn.kubernetes.io",
    "antrea.io",
    "spidernet.io",
    "vpc.amazonaws.com",
    "networking.gke.io",
];

/// Refuses a pod that cannot run without something that the policy forbids.
pub fn admit(policy: &Policy, pod: &Value) -> Result<(), Refusal> {
    let spec = &pod["spec"];
    for (key, value) in &policy.node_selector {
        if spec["nodeSelector"].get(key).is_some_and(|own| own != value) {
            return Err(Refusal(format!(
                "The pod's nodeSelector is not allowed: this cluster's pods run on nodes with {key}={value}"
            )));
        }
    }
    for volume in items(&spec["volumes"]).iter().filter(|_| policy.pod_security != PodSecurity::Privileged) {
        let projected =
            items(&volume["projected"]["sources"]).iter().map(|source| forbidden(policy, source, &SAFE_PROJECTIONS));
        if let Some(source) = [forbidden(policy, volume, &SAFE_VOLUMES)].into_iter().chain(projected).flatten().next() {
            let name = text(&volume["name"]);
            return Err(Refusal(format!(
                "The volume {name} is of type {source}, which the operator has not allowed (--allow-volume)"
            )));
        }
    }
    Ok(())
}

/// An unknown field is a new type of source, unless the holder has a type already.
fn forbidden<'a>(policy: &Policy, holder: &'a Value, safe: &[&str]) -> Option<&'a str> {
    let is_allowed = |name: &str| safe.contains(&name) || is_listed(&policy.volumes, name);
    let names = || fields(holder).map(|(name, _)| name.as_str()).filter(|name| *name != "name");
    let has_type = names().any(is_allowed);
    names().find(|name| !is_allowed(name) && (!has_type || GUARDED_SOURCES.contains(name)))
}

/// Removes what the pod can run without, and says what.
pub(super) fn apply(policy: &Policy, copy: &mut Value) -> Vec<String> {
    let mut removed = Vec::from_iter(policy.screen_annotations(copy, is_cni_annotation));
    // It would make the copy pass for a kubelet's static pod, which no drain evicts.
    take(at(copy, "metadata/annotations"), "kubernetes.io/config.mirror");
    let spec = at(copy, "spec");

    let class = take(spec, "priorityClassName");
    if class.as_str().is_some_and(|class| !class.is_empty() && Some(class) != policy.priority_class.as_deref()) {
        removed.push(format!(
            "The priority class {} has no effect: the operator sets the priority (--priority-class)",
            text(&class)
        ));
    }
    put(spec, "priorityClassName", policy.priority_class.as_deref().into());

    let mut keys: Vec<String> = Vec::new();
    retain(spec, "tolerations", |toleration| {
        let key = text(&toleration["key"]);
        let allowed = SAFE_TOLERATIONS.contains(&key) || is_listed(&policy.tolerations, key);
        if !allowed && !key.starts_with(AUTOMATIC_TOLERATIONS) {
            keys.push(if key.is_empty() { "every taint".into() } else { key.into() });
        }
        allowed
    });
    if !keys.is_empty() {
        removed.push(format!(
            "The toleration of {} has no effect: the operator has not allowed it (--allow-toleration)",
            keys.join(", ")
        ));
    }

    for (key, value) in &policy.node_selector {
        object(at(spec, "nodeSelector")).insert(key.clone(), value.as_str().into());
    }
    removed
}

fn is_cni_annotation(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or(key);
    CNI_DOMAINS
        .iter()
        .any(|guarded| domain.strip_suffix(guarded).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
        || matches!(key, "kubernetes.io/ingress-bandwidth" | "kubernetes.io/egress-bandwidth")
}
