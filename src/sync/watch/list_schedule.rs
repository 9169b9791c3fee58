//! When each list may start. After the super cluster's API server restarts, every syncer lists everything again.

use crate::api::kubeconfig::Side;
use crate::api::{Epoch, Kind};
use crate::engine::{self, Cache};
use crate::sync::context::caches::Place;
use crate::sync::context::shared::Context;
use crate::sync::context::watch::Urgency;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// About the share of [`SPREAD`] that the early lists have of a small tenant's, so that the rate is even.
const EARLY_SPREAD: Duration = Duration::from_secs(3);
const SPREAD: Duration = Duration::from_secs(10);
/// In case it is only the witness that fails.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The first lists that syncing still waits for. A kind that the tenant may install later is not among them.
pub fn unlisted(cx: &Context) -> Vec<String> {
    let is_optional =
        |cache: &&Rc<Cache>| cx.catalog.watch(Place::Tenant, cache.scope.kind).is_some_and(|it| it.is_optional);
    let in_super = cx.caches.super_.values().filter(|_| !cx.standby.is_on());
    let caches = cx.caches.tenant.values().filter(|cache| !is_optional(cache)).chain(in_super);
    let unlisted = caches.filter(|cache| !cache.has_been_listed());
    unlisted.map(|cache| format!("the {}'s {}", cache.cluster.side, cache.scope.kind.0.plural)).collect()
}

/// Waits until something holds that a list can bring about.
pub async fn until(cx: &Context, condition: impl Fn() -> bool) {
    while !condition() {
        cx.state.listed.notified().await;
    }
}

pub async fn until_listed(cx: &Context) {
    until(cx, || unlisted(cx).is_empty()).await;
}

/// Keeps a cache current, with each of its lists when it is due.
pub async fn inform(cx: &Context, cache: &Cache, urgency: Urgency) {
    let (side, epoch_of_last_list) = (cache.cluster.side, RefCell::new(None));
    let turn = async || {
        if urgency != Urgency::Dns && !cache.scope.namespace.is_empty() {
            // No work starts before the tenant has been listed, so nothing should slow that down.
            until_listed(cx).await;
        }
        if let Some(last) = epoch_of_last_list.take().filter(|_| urgency != Urgency::Witness) {
            wait_to_list_again(cx, cache, urgency, &last).await;
        }
        // An emptied cluster must not be mistaken for one that has deleted everything.
        if urgency == Urgency::Witness || side == Side::Tenant {
            cx.pairing.until_same_identity(side).await;
        }
        let slot = if side == Side::Super { cx.state.pacer.slot(urgency != Urgency::Late).await } else { None };
        epoch_of_last_list.replace(Some(cache.cluster.epochs.current()));
        slot
    };
    engine::inform(cache, turn).await;
}

async fn wait_to_list_again(cx: &Context, cache: &Cache, urgency: Urgency, last: &Epoch) {
    // Only the witness keeps trying through an outage. A delay that began before its end would be over by then.
    let is_tenants = cache.cluster.side == Side::Tenant;
    let witness = if is_tenants { cx.caches.originals(Kind::NAMESPACE) } else { cx.caches.in_super(Kind::NAMESPACE) };
    let _ = timeout(LONGEST_WAIT, witness.until(|| witness.is_current())).await;
    let delay = match urgency {
        _ if is_tenants || !cache.has_been_listed() => return,
        _ if last.is_over() => delay_in_new_epoch(cx, urgency),
        Urgency::Late => rand::random_range(Duration::ZERO..=SPREAD),
        _ => return,
    };
    tokio::select! {
        () = sleep(delay) => {}
        () = cache.until(|| cache.is_wanted()) => {}
    }
}

/// Spreads the lists of all syncers, which lose their epochs together.
pub fn delay_in_new_epoch(cx: &Context, urgency: Urgency) -> Duration {
    match urgency {
        _ if !cx.state.own_epoch.borrow().is_over() => Duration::ZERO,
        Urgency::Late => rand::random_range(EARLY_SPREAD..=SPREAD),
        _ => rand::random_range(Duration::ZERO..=EARLY_SPREAD),
    }
}
