//! What wakes a namespace's key.

use super::reconcile::{reconcile, room};
use super::state::Namespaces;
use super::{leftovers, set_up, stamped, translate, withdrawn};
use crate::api::{Kind, Object};
use crate::engine::{Change, Flow, Priority};
use crate::kinds::network_policy::Policies;
use crate::sync::inspect::Inspect;
use crate::sync::rights::{READ, READ_WRITE, Right};
use crate::sync::{Context, Declaration, Job, Offers, Place, Seen, Selector, Urgency, Watch, lasting, super_namespace};
use crate::translate::json::{satisfies, take};
use crate::translate::{Rules, names};
use serde_json::Value;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::Instant;

/// Lets the deletion of a whole namespace show first, and slows a quarrel with a controller.
const REPAIR_DELAY: Duration = Duration::from_millis(500);

pub fn declare(policies: &'static Policies) -> Declaration {
    let namespaces = lasting(Namespaces { creating: Default::default(), is_template_valid: false.into(), policies });
    let kind = Kind::NAMESPACE;
    Declaration::new(Flow::Down, kind, async move |job: &Job| reconcile(job, namespaces).await)
        .explained_by(Inspector)
        .watches(Watch { urgency: Urgency::Witness, ..Watch::of(Place::Tenant, kind) })
        .watches(Watch { selector: Selector::Ours, urgency: Urgency::Witness, ..Watch::of(Place::Super, kind) })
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
        .puts_in_place(|cx, kind| {
            cx.caches.originals(kind).all().iter().map(|it| super_namespace::key(&it.name)).collect()
        })
        .needs(Right::to(Place::Tenant, READ, "namespaces"))
        .needs(Right::to(Place::Super, READ_WRITE, "namespaces"))
        .needs(Right::to(Place::Copies, "get create update", "serviceaccounts configmaps"))
        .needs(Right::to(Place::Copies, "list", "resourcequotas"))
}

/// What keeps the template's objects as they are set, and removes what the operator has taken away. It comes after the
/// kinds, since one that watches a kind of the template has its own way to.
pub fn declare_upkeep(offers: &Offers) -> Vec<Declaration> {
    let mut upkeep = leftovers::declare();
    for &kind in &offers.stamped {
        let slim = Some::<fn(&mut Value)>(|object| drop(take(object, "status")));
        upkeep = upkeep
            .watches(Watch { selector: Selector::Ours, slim, ..Watch::of(Place::Copies, kind) })
            .watches_everywhere(kind)
            .needs(Right::to(Place::Copies, READ_WRITE, kind.resource()));
    }
    let on_demand = Some(Kind::NETWORK_POLICY).filter(|kind| offers.syncs(*kind) && !offers.stamped.contains(kind));
    for kind in offers.stamped.iter().copied().chain(on_demand) {
        upkeep = upkeep.on_change(Place::Copies, kind, stamped_changed).after_list(Place::Copies, kind, |cx, _, it| {
            cx.queue.add(super_namespace::key(it), Priority::Background);
        });
    }
    [upkeep].into_iter().chain(withdrawn::declare()).collect()
}

fn stamped_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    // A quota's status changes with every pod.
    let settings = |object: &Rc<Object>| {
        let mut value = object.value().unwrap_or_default();
        take(&mut value["metadata"], "resourceVersion");
        value
    };
    if !change.initial
        && (set_up::is_planned(cx, seen.kind, &seen.object.name) || stamped::is_stamped(&cx.rules, seen.object))
        && change.old.map(settings) != change.new.map(settings)
    {
        cx.queue.add_at(super_namespace::key(seen.namespace), Instant::now() + REPAIR_DELAY, Priority::Fresh);
    }
}

fn copy_changed(cx: &Context, _: &Seen<'_>, change: &Change<'_>) {
    let Some(origin) = super_namespace::origin_in(cx, change) else { return };
    let key = super_namespace::key(&origin.name);
    if change.has_ended() {
        cx.queue.announce(room());
        cx.queue.add(key.clone(), Priority::Fresh);
    }
    cx.queue.announce(&key);
}

struct Inspector;

impl Inspect for Inspector {
    fn is_outdated(&self, rules: &Rules, _: Kind, original: &Value, copy: &Value) -> bool {
        !satisfies(&copy["metadata"]["labels"], &translate::desired(rules, original)["metadata"]["labels"])
    }
}
