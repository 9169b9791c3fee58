//! Starts and stops the watches of copies.

use super::list_schedule;
use crate::api::Kind;
use crate::engine::{Cache, Change, Flow, Key, Priority};
use crate::sync::context::caches::Place;
use crate::sync::context::catalog::Traits;
use crate::sync::context::job::Job;
use crate::sync::context::shared::Context;
use crate::sync::context::super_namespace;
use crate::sync::context::watch::{Demand, Urgency, Watch};
use crate::sync::error::Result;
use crate::sync::kind::declaration::{Declaration, Seen};
use crate::translate::marks;
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;

const SWEEP: Flow = Flow::Task("Sweep");

/// The search, in each epoch, for copies whose originals went while nobody was looking, or that a restore has brought
/// back.
pub(in crate::sync) fn declare() -> Declaration {
    Declaration::new(SWEEP, Kind::NAMESPACE, sweep).on_change(Place::Super, Kind::NAMESPACE, namespace_changed).wakes(
        Place::Super,
        Kind::NAMESPACE,
        |cx, seen| {
            if let Some(origin) = super_namespace::origin(cx, seen.object).filter(|_| seen.is_from_list()) {
                let due = Instant::now() + list_schedule::delay_in_new_epoch(cx, Urgency::Late);
                cx.queue.add_at(Key::new(SWEEP, Kind::NAMESPACE, origin.name, ""), due, Priority::Background);
            }
        },
    )
}

/// The cache of this kind's copies, whose watch starts now if it must. `None` without a super namespace.
pub fn watch(cx: &Context, kind: Kind, namespace: &Arc<str>) -> Option<Rc<Cache>> {
    let start = || super_namespace::was_set_up(cx, namespace).then(|| cx.caches.start_watching(kind, namespace))?;
    cx.caches.copies(kind, namespace).or_else(start)
}

pub(in crate::sync) fn start_needed(cx: &Context, namespace: &Arc<str>) {
    for watch in cx.catalog.watches_in(Place::Copies).filter(|_| !namespace.is_empty()) {
        if cx.caches.copies(watch.kind, namespace).is_none()
            && cx.standby.keeps(watch)
            && is_needed(cx, watch, namespace)
        {
            self::watch(cx, watch.kind, namespace);
        }
    }
}

pub(in crate::sync) fn stop_idle(cx: &Context) {
    for watch in cx.catalog.watches_in(Place::Copies) {
        for (namespace, cache) in cx.caches.all_copies(watch.kind) {
            let is_empty = watch.demand == Demand::Events || !cache.has_any_in(&cache.scope.namespace);
            // A worker may be about to write through this very cache.
            let is_unused = !cx.queue.is_running_in(&namespace) && !cache.has_doubts();
            if cache.is_current() && is_empty && is_unused && !is_needed(cx, watch, &namespace) {
                cx.caches.stop_watching(watch.kind, &namespace);
            }
        }
    }
}

pub(in crate::sync) fn stop_unkept(cx: &Context) {
    for watch in cx.catalog.watches_in(Place::Copies).filter(|watch| !cx.standby.keeps(watch)) {
        for (namespace, cache) in cx.caches.all_copies(watch.kind) {
            cx.caches.stop_watching(watch.kind, &namespace);
            cache.clear();
        }
    }
}

fn is_needed(cx: &Context, watch: &Watch, namespace: &str) -> bool {
    let has = |kind: Kind| cx.caches.originals(kind).has_any_in(namespace);
    match watch.demand {
        Demand::Originals => has(watch.kind),
        Demand::OriginalsOr(other) => has(watch.kind) || has(other),
        Demand::OriginalsOrAllFor(feature) => has(watch.kind) || cx.settings.has(feature),
        Demand::Events => cx.catalog.copied().any(|traits| traits.gets_events && has(traits.kind)),
        Demand::All => true,
        Demand::None => false,
    }
}

fn namespace_changed(cx: &Context, _: &Seen<'_>, change: &Change<'_>) {
    let Some(origin) = super_namespace::origin_in(cx, change) else { return };
    if change.has_ended() {
        cx.caches.forget_namespace(&origin.name);
    }
    start_needed(cx, &origin.name.into());
}

/// Starts a watch for each kind that has copies in this namespace and no originals.
async fn sweep(job: &Job) -> Result {
    for &Traits { kind, .. } in job.cx.catalog.copied() {
        if job.cx.caches.copies(kind, &job.key.namespace).is_none() {
            let _slot = job.cx.state.pacer.slot(false).await;
            watch_if_any(&job.cx, kind, &job.key.namespace).await?;
        }
    }
    Ok(())
}

/// Starts the watch of a kind in a namespace, if it has none and the super cluster has a copy there.
pub async fn watch_if_any(cx: &Context, kind: Kind, namespace: &Arc<str>) -> Result {
    if cx.caches.copies(kind, namespace).is_none() && super_namespace::was_set_up(cx, namespace) {
        let query = [("labelSelector", &*marks::selector(&cx.rules.tenant)), ("limit", "1")];
        if !cx.super_.page(kind, &cx.rules.tenant.namespace(namespace), &query).await?.items.is_empty() {
            watch(cx, kind, namespace);
        }
    }
    Ok(())
}
