//! Which nodes the tenant's pods, and their copies, are on.

use super::presence::{Presence, key, presence};
use crate::api::Object;
use crate::engine::{Change, Counts, Priority};
use crate::sync::{Context, Seen};
use serde::Deserialize;

#[derive(Default)]
struct Usage {
    /// By the tenant's pods that keep a mirror alive.
    by_pods: Counts<String>,
    /// By the pods in this tenant's super namespaces.
    by_copies: Counts<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodView {
    metadata: Owners,
    spec: Placement,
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
}

pub fn node_of(pod: &Object) -> Option<String> {
    Some(pod.view::<PodView>().spec.node_name).filter(|node| !node.is_empty())
}

/// The node whose mirror this tenant's pod keeps. A DaemonSet's pod is only there because the mirror is.
pub fn kept_node(pod: &Object) -> Option<String> {
    let PodView { metadata, spec } = pod.view();
    let is_daemon = metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
    (!is_daemon && !spec.node_name.is_empty()).then_some(spec.node_name)
}

pub fn is_kept(cx: &Context, node: &str) -> bool {
    cx.memory::<Usage>().by_pods.contains(&node.into())
}

pub fn has_copies(cx: &Context, node: &str) -> bool {
    cx.memory::<Usage>().by_copies.contains(&node.into())
}

pub fn pod_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    // A retiring mirror may have waited for just this pod.
    if change.new.is_none_or(|pod| pod.deleting)
        && let Some(node) = node_of(seen.object).filter(|node| presence(cx, node) == Presence::Retiring)
    {
        cx.queue.add(key(&node), Priority::Background);
    }
    let [old, new] = [change.old, change.new].map(|pod| Vec::from_iter(pod.and_then(|pod| kept_node(pod))));
    for node in cx.memory::<Usage>().by_pods.replace(old, new) {
        cx.queue.add(key(&node), Priority::Fresh);
    }
}

pub fn copy_changed(cx: &Context, _: &Seen<'_>, change: &Change<'_>) {
    let [old, new] = [change.old, change.new].map(|copy| Vec::from_iter(copy.and_then(|copy| node_of(copy))));
    cx.memory::<Usage>().by_copies.replace(old, new);
}
