//! What wakes a pod's key, and the rights that its life takes.

use super::inspect::Pods;
use super::reconcile::reconcile;
use super::translate::projections;
use super::{facts, guard, notes, references, tokens};
use crate::api::Kind;
use crate::engine::{Change, Flow, Key, Priority};
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Feature, Place, References, Seen, Urgency, Watch};
use crate::translate::{marks, names};
use std::sync::Arc;

pub fn declare() -> Declaration {
    let in_copy = |verbs, resources, feature| Right::to(Place::Copies, verbs, resources).only_for(feature);
    Declaration::down(Kind::POD, reconcile, Pods)
        .watches(Watch { urgency: Urgency::Early, ..Watch::of(Place::Copies, Kind::POD) })
        .refers(References { of: references::of, goes_down: |_, _, _| true })
        .guarded_by(guard::rules)
        .on_change(Place::Tenant, Kind::POD, original_changed)
        .on_change(Place::Copies, Kind::POD, copy_changed)
        .wakes(Place::Tenant, Kind::POD, hurry_if_new)
        .after_list(Place::Copies, Kind::SECRET, wake_pods_without_tokens)
        .before_term(notes::begin_term)
        .needs(Right::to(Place::Tenant, "delete", "pods"))
        .needs(Right::to(Place::Tenant, "create", "pods/binding"))
        .needs(Right::to(Place::Tenant, "update", "pods/status"))
        .needs(Right::to(Place::Tenant, "get", "serviceaccounts"))
        .needs(Right::to(Place::Tenant, "get", Kind::RUNTIME_CLASS.resource()).with(Feature::RuntimeHandlers))
        .needs(in_copy("update", "pods/status", "readiness gates"))
        .needs(in_copy("update", "pods/resize", "resizing pods"))
        .needs(in_copy("update", "pods/ephemeralcontainers", "kubectl debug"))
}

/// After a restart, somebody is waiting for these, and nobody for the pods that run.
fn hurry_if_new(cx: &Context, seen: &Seen<'_>) {
    if seen.priority == Priority::Background && facts::is_new(seen.object) {
        cx.queue.add(seen.key(Flow::Down), Priority::Fresh);
    }
}

fn original_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    let [old, new] = [change.old, change.new].map(|pod| pod.map(|pod| &pod.uid));
    if old == new || !cx.is_leading() {
        return;
    }
    if let Some(pod) = change.new {
        let never_copied = notes::is_first_sight(cx, pod.version) && change.watched;
        notes::with(cx, &pod.uid, |notes| notes.never_copied = never_copied);
    }
    if let Some(uid) = old {
        notes::forget(cx, uid);
        cx.queue.add(tokens::key(seen.namespace, &seen.object.name, uid), Priority::Background);
    }
}

fn copy_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    // A copy's successor can enter the cache before the watch has told of its end.
    let ended = match change.new {
        Some(new) => change.old.filter(|old| old.uid != new.uid),
        None => Some(change.object),
    };
    let Some(ended) = ended else { return };
    let Some(origin) = marks::origin(&cx.rules.tenant, Kind::POD, ended) else { return };
    let copy = ended.value().unwrap_or_default();
    let first_uid = projections::mounted_uid(&copy).unwrap_or(&origin.uid);
    cx.queue.add(tokens::key(seen.namespace, &origin.name, first_uid), Priority::Background);
    if change.new.is_none()
        && cx.is_leading()
        && cx.caches.originals(Kind::POD).peek(seen.namespace, &origin.name).is_some_and(|pod| *pod.uid == origin.uid)
    {
        notes::with(cx, &origin.uid, |notes| notes.final_copy = Some(change.object.clone()));
    }
}

fn wake_pods_without_tokens(cx: &Context, _: Kind, namespace: &Arc<str>) {
    for pod in cx.caches.originals(Kind::POD).in_namespace(namespace) {
        if cx.caches.peek_copy(Kind::SECRET, namespace, &names::token_secret(&pod.uid)).is_none() {
            cx.queue.add(Key::down(Kind::POD, namespace.clone(), pod.name.clone()), Priority::Background);
        }
    }
}
