//! What the openings are made from, and what wakes a namespace's key.

use super::door::{is_exposed, lacks_selector};
use super::plan::OPENING;
use super::pod_network::PodNetwork;
use super::reconcile::{Openings, reconcile};
use crate::api::Kind;
use crate::engine::{Change, Flow, Key, Priority};
use crate::kinds::network_policy::pattern::{is_policy, patterns};
use crate::sync::{Context, Declaration, Job, Offers, Place, Seen, super_namespace};
use crate::translate::marks;
use std::time::Duration;
use tokio::time::Instant;

const OPENINGS: Flow = Flow::Task("Openings");
/// A run reads all pods of its namespace, so a burst of changes adds up to few runs.
const POD_DELAY: Duration = Duration::from_millis(500);

/// Only a template with a NetworkPolicy closes anything. The kinds of a template are watched in every namespace.
pub fn declare(offers: &Offers, known: &'static Openings) -> Option<Declaration> {
    let reconcile = async move |job: &Job| reconcile(job, known).await;
    let mut declaration = Declaration::new(OPENINGS, Kind::NETWORK_POLICY, reconcile)
        .on_change(Place::Copies, Kind::SERVICE, move |cx, seen, change| service_changed(cx, known, seen, change))
        .on_change(Place::Super, Kind::NODE, move |cx, _, change| node_changed(cx, known, change))
        .wakes(Place::Tenant, Kind::NETWORK_POLICY, |cx, seen| wake(cx, seen.namespace, Priority::Urgent))
        .wakes(Place::Super, Kind::NAMESPACE, wake_namespace)
        .wakes(Place::Copies, Kind::ENDPOINT_SLICE, move |cx, seen| {
            if known.exposed.borrow().iter().any(|((its, _), it)| its == seen.namespace && lacks_selector(it)) {
                wake_all(cx);
            }
        })
        .wakes(Place::Copies, Kind::POD, move |cx, seen| {
            if known.reading_pods.borrow().contains(seen.namespace) {
                cx.queue.add_at(key(seen.namespace), Instant::now() + POD_DELAY, Priority::Fresh);
            }
        });
    for &kind in offers.stamped.iter().filter(|kind| is_policy(**kind)) {
        declaration = declaration
            .after_list(Place::Copies, kind, |cx, _, namespace| wake(cx, namespace, Priority::Background))
            .wakes(Place::Copies, kind, |cx, seen| {
                if seen.object.name.starts_with(OPENING) {
                    wake(cx, seen.namespace, seen.priority);
                }
            });
    }
    offers.stamped.contains(&Kind::NETWORK_POLICY).then_some(declaration)
}

pub fn is_key(key: &Key) -> bool {
    key.flow == OPENINGS
}

pub fn key(namespace: &str) -> Key {
    Key::new(OPENINGS, Kind::NETWORK_POLICY, namespace, "")
}

fn wake(cx: &Context, namespace: &str, priority: Priority) {
    if patterns(&cx.settings.set_up.objects).next().is_some() {
        cx.queue.add(key(namespace), priority);
    }
}

fn wake_namespace(cx: &Context, seen: &Seen<'_>) {
    super_namespace::origin(cx, seen.object).into_iter().for_each(|origin| wake(cx, &origin.name, seen.priority));
}

fn wake_all(cx: &Context) {
    cx.caches.all_copies(Kind::NETWORK_POLICY).iter().for_each(|(namespace, _)| wake(cx, namespace, Priority::Fresh));
}

fn service_changed(cx: &Context, known: &Openings, seen: &Seen<'_>, change: &Change<'_>) {
    let copy = change.new.filter(|copy| marks::origin(&cx.rules.tenant, Kind::SERVICE, copy).is_some());
    let new = copy.and_then(|copy| copy.value().ok()).filter(is_exposed);
    let name = (seen.namespace.clone(), seen.object.name.clone());
    let old = match new.clone() {
        Some(new) => known.exposed.borrow_mut().insert(name, new),
        None => known.exposed.borrow_mut().remove(&name),
    };
    for service in old.iter().chain(&new) {
        // Endpoints that a user writes may lead into any namespace.
        if lacks_selector(service) { wake_all(cx) } else { wake(cx, seen.namespace, seen.priority) }
    }
}

fn node_changed(cx: &Context, known: &Openings, change: &Change<'_>) {
    let name = &change.object.name;
    let new = change.new.map(|node| PodNetwork::of(node)).filter(|it| *it != PodNetwork::default());
    let old = match new.clone() {
        Some(new) => known.nodes.borrow_mut().insert(name.clone(), new),
        None => known.nodes.borrow_mut().remove(name),
    };
    if old != new && !change.initial && !known.exposed.borrow().is_empty() {
        wake_all(cx);
    }
}
