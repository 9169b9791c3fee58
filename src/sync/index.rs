//! Look-ups across pods that would otherwise take a scan: who uses a node, an address, or a Secret.

use super::{Syncer, ingress};
use crate::api::{Kind, Object, Resource};
use crate::engine::{Change, Key, Priority};
use crate::translate::marks;
use crate::translate::references::{self, Reference};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;

const ADDRESS: Kind = Kind(&Resource { group: "syncer.internal", version: "", plural: "addresses", name: "Address" });

#[derive(Default)]
pub struct Index {
    /// Nodes, by the tenant's pods on them that keep a mirror alive.
    pub nodes: Counts<String>,
    /// Nodes, by the pods on them in this tenant's super namespaces.
    pub hosts: Counts<String>,
    /// The addresses of this tenant's running copies.
    pub addresses: Counts<IpAddr>,
    /// Secrets and ConfigMaps, by the objects that name them. Kept only under `--copy=referenced`.
    pub referenced: Counts<Key>,
    references: Mutex<HashMap<Key, Vec<Key>>>,
}

/// A set whose members are counted.
pub struct Counts<T>(Mutex<HashMap<T, usize>>);

impl<T> Default for Counts<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Eq + Hash> Counts<T> {
    pub fn contains(&self, member: &T) -> bool {
        self.0.lock().contains_key(member)
    }

    /// Returns the members that came or went.
    fn replace(&self, old: Vec<T>, new: Vec<T>) -> Vec<T> {
        let (mut counts, mut changed) = (self.0.lock(), Vec::new());
        for member in new {
            let count = counts.entry(member.clone()).or_default();
            *count += 1;
            changed.extend((*count == 1).then_some(member));
        }
        for member in old {
            match counts.get_mut(&member) {
                Some(count) if *count > 1 => *count -= 1,
                _ => changed.extend(counts.remove(&member).map(|_| member)),
            }
        }
        changed
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodView {
    metadata: Owners,
    spec: Placement,
    status: Progress,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owners {
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_name: String,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

/// Empty for a pod that has none yet.
pub fn node_of(pod: &Object) -> String {
    pod.view::<PodView>().spec.node_name
}

/// The node whose mirror this tenant's pod keeps. A DaemonSet's pod is only there because the mirror is.
pub fn kept_node(pod: &Object) -> Option<String> {
    let PodView { metadata, spec, .. } = pod.view();
    let is_daemon = metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
    (!is_daemon && !spec.node_name.is_empty()).then_some(spec.node_name)
}

pub fn placement_changed(syncer: &Syncer, change: &Change<'_>) {
    let [old, new] = [change.old, change.new].map(|pod| Vec::from_iter(pod.and_then(|pod| kept_node(pod))));
    for node in syncer.index.nodes.replace(old, new) {
        syncer.queue.add(Key::new(Kind::NODE, "", node), Priority::Fresh);
    }
}

/// What is announced when an address becomes or stops being a copy's, or with `None` when pods have been listed.
pub fn address_topic(address: Option<IpAddr>) -> Key {
    Key::new(ADDRESS, "", address.map(|address| address.to_string()).unwrap_or_default())
}

pub fn copy_changed(syncer: &Syncer, change: &Change<'_>) {
    let held = |copy: &Object| -> (Vec<String>, Vec<IpAddr>) {
        let PodView { spec, status, .. } = copy.view();
        // A finished pod's address may be another tenant's by now.
        let owns_them = !status.pod_ips.is_empty()
            && !spec.host_network
            && !matches!(status.phase.as_str(), "Succeeded" | "Failed")
            && marks::origin(&syncer.rules.tenant, Kind::POD, copy).is_some();
        let addresses = status.pod_ips.iter().filter(|_| owns_them).filter_map(|address| address.ip.parse().ok());
        (Vec::from_iter(Some(spec.node_name).filter(|node| !node.is_empty())), addresses.collect())
    };
    let [(old_node, old), (new_node, new)] =
        [change.old, change.new].map(|copy| copy.map(|copy| held(copy)).unwrap_or_default());
    syncer.index.hosts.replace(old_node, new_node);
    for address in syncer.index.addresses.replace(old, new) {
        syncer.queue.announce(&address_topic(Some(address)));
    }
}

/// What an original needs in the super cluster. An Ingress that stays behind needs nothing, least of all its key.
pub fn references_of(syncer: &Syncer, kind: Kind, original: &Value) -> Vec<Reference> {
    let stays_behind = kind == Kind::INGRESS && !ingress::goes_down(syncer, original);
    if stays_behind { Vec::new() } else { references::of(kind, original) }
}

pub fn references_changed(syncer: &Syncer, referrer: &Key, object: Option<&Object>) {
    let named =
        object.and_then(|object| object.value().ok()).map(|object| references_of(syncer, referrer.kind, &object));
    let new: Vec<Key> =
        named.into_iter().flatten().map(|reference| referrer.sibling(reference.kind, reference.name)).collect();
    let old = match new.is_empty() {
        true => syncer.index.references.lock().remove(referrer),
        false => syncer.index.references.lock().insert(referrer.clone(), new.clone()),
    };
    for key in syncer.index.referenced.replace(old.unwrap_or_default(), new) {
        syncer.queue.add(key, Priority::Fresh);
    }
}
