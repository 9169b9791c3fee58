//! When each list of the super cluster may start. After its API server restarts, every syncer lists everything again.

use super::{lean, pairing};
use crate::api::kubeconfig::Side;
use crate::engine::{self, Cache, Pacer};
use crate::sync::context::caches::Place;
use crate::sync::context::shared::Context;
use crate::sync::context::watch::Urgency;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// About the share of [`SPREAD`] that the early lists have of a small tenant's, so that the rate is even.
const EARLY_SPREAD: Duration = Duration::from_secs(3);
const SPREAD: Duration = Duration::from_secs(10);
/// In case it is only the probe that fails.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Signalled after each list.
#[derive(Default)]
struct Lists(Notify);

pub(in crate::sync) fn listed(cx: &Context) {
    cx.memory::<Lists>().0.notify_waiters();
}

async fn until(cx: &Context, condition: impl Fn() -> bool) {
    let lists = cx.memory::<Lists>();
    while !condition() {
        lists.0.notified().await;
    }
}

/// The first lists that syncing still waits for. A kind that the tenant may install later is not among them.
pub(in crate::sync) fn unlisted(cx: &Context) -> Vec<String> {
    let is_optional =
        |cache: &&Rc<Cache>| cx.catalog.watch(Place::Tenant, cache.scope.kind).is_some_and(|it| it.is_optional);
    let in_super = cx.caches.super_.values().filter(|_| !lean::is_lean(cx));
    let caches = cx.caches.tenant.values().filter(|cache| !is_optional(cache)).chain(in_super);
    let unlisted = caches.filter(|cache| !cache.is_listed());
    unlisted.map(|cache| format!("the {}'s {}", cache.cluster.side, cache.scope.kind.0.plural)).collect()
}

pub(in crate::sync) async fn until_listed(cx: &Context) {
    until(cx, || unlisted(cx).is_empty()).await;
}

/// Keeps a cache of the super cluster current, with each of its lists when it is due.
pub(in crate::sync) async fn inform(cx: &Context, cache: &Cache, urgency: Urgency) {
    let pacer = cx.memory::<Pacer>();
    let before_list = || async {
        wait_until_due(cx, cache, urgency).await;
        pacer.slot(urgency != Urgency::Late).await
    };
    engine::inform(cache, before_list).await;
}

async fn wait_until_due(cx: &Context, cache: &Cache, urgency: Urgency) {
    if urgency != Urgency::Dns && !cache.scope.namespace.is_empty() {
        // No work starts before the tenant has been listed, so nothing should slow that down.
        until_listed(cx).await;
    }
    if urgency == Urgency::Probe {
        pairing::until_same_identity(cx, Side::Super).await;
    } else if cache.is_trusted() {
        let (earliest, latest) = match (urgency == Urgency::Late, outlast_outage(cx).await) {
            (false, false) => (Duration::ZERO, Duration::ZERO),
            (false, true) => (Duration::ZERO, EARLY_SPREAD),
            (true, false) => (Duration::ZERO, SPREAD),
            (true, true) => (EARLY_SPREAD, SPREAD),
        };
        sleep(rand::random_range(earliest..=latest)).await;
    }
}

/// Leaves it to the probe to find that the server is back, and returns whether it was away.
/// A delay that began any earlier would be over by then, and the lists would all come at once.
async fn outlast_outage(cx: &Context) -> bool {
    let probes = || cx.catalog.watches_in(Place::Super).filter(|watch| watch.urgency == Urgency::Probe);
    let is_back = || probes().all(|watch| cx.caches.in_super(watch.kind).is_watched());
    let was_away = !is_back();
    let _ = timeout(LONGEST_WAIT, until(cx, is_back)).await;
    was_away
}
