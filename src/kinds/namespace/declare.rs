//! What wakes a namespace's key.

use super::reconcile::{reconcile, wake_kept_out};
use super::translate;
use crate::api::Kind;
use crate::engine::{Change, Flow, Priority};
use crate::sync::inspect::Inspect;
use crate::sync::rights::{READ, READ_WRITE, Right};
use crate::sync::{Context, Declaration, Place, Seen, Selector, Urgency, Watch, super_namespace};
use crate::translate::json::satisfies;
use crate::translate::{Rules, names};
use serde_json::Value;

pub fn declare() -> Declaration {
    let kind = Kind::NAMESPACE;
    Declaration::new(Flow::Down, kind, reconcile)
        .explained_by(Namespaces)
        .watches(Watch::of(Place::Tenant, kind))
        .watches(Watch { selector: Selector::Ours, urgency: Urgency::Probe, ..Watch::of(Place::Super, kind) })
        // Everything in a namespace waits for it.
        .wakes(Place::Tenant, kind, |cx, seen| cx.queue.add(seen.key(Flow::Down), Priority::Urgent))
        .wakes(Place::Super, kind, |cx, seen| {
            if let Some(origin) = super_namespace::origin(cx, seen.object) {
                cx.queue.add(super_namespace::key(&origin.name), seen.priority);
            }
        })
        .on_change(Place::Super, kind, copy_changed)
        .on_change(Place::Copies, Kind::CONFIG_MAP, |cx, seen, change| {
            if *seen.object.name == *names::API_VARIABLES && change.old.is_some() {
                super_namespace::recheck(cx, seen.namespace);
            }
        })
        .after_list(Place::Super, kind, |cx, kind, _| {
            for original in cx.caches.originals(kind).all() {
                cx.queue.add(super_namespace::key(&original.name), Priority::Background);
            }
        })
        .needs(Right::to(Place::Tenant, READ, "namespaces"))
        .needs(Right::to(Place::Super, READ_WRITE, "namespaces"))
        .needs(Right::to(Place::Copies, "get create update", "serviceaccounts configmaps"))
        .needs(Right::to(Place::Copies, "list", "resourcequotas"))
}

fn copy_changed(cx: &Context, _: &Seen<'_>, change: &Change<'_>) {
    let Some(origin) = super_namespace::origin_in(cx, change) else { return };
    let key = super_namespace::key(&origin.name);
    if change.has_ended() {
        wake_kept_out(cx);
        cx.queue.add(key.clone(), Priority::Fresh);
    }
    cx.queue.announce(&key);
}

struct Namespaces;

impl Inspect for Namespaces {
    fn is_outdated(&self, rules: &Rules, _: Kind, original: &Value, copy: &Value) -> bool {
        !satisfies(&copy["metadata"]["labels"], &translate::desired(rules, original)["metadata"]["labels"])
    }
}
