//! A standby gives up watches, and takes them up again when it leads or is asked for metrics.

use super::{copies, list_schedule};
use crate::api::Kind;
use crate::sync::context::caches::Place;
use crate::sync::context::shared::Context;
use crate::sync::context::watch::{Urgency, Watch};
use std::time::Duration;
use tokio::time::{Instant, timeout};

const LIST_PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::sync) fn set(cx: &Context, stands_by: bool) {
    if cx.standby.is_on.replace(stands_by) != stands_by {
        tracing::debug!(stands_by, "changing what is watched");
        adjust(cx);
    }
}

/// Starts and stops watches to agree with what the standby keeps.
pub(in crate::sync) fn adjust(cx: &Context) {
    copies::stop_unkept(cx);
    for namespace in cx.caches.originals(Kind::NAMESPACE).all() {
        copies::start_needed(cx, &namespace.name);
    }
    cx.standby.changed.notify_waiters();
}

/// Comes before an answer that takes the caches of pods and nodes, which a standby has to fill first.
pub async fn prepare_for_metrics(cx: &Context) {
    let has_served = cx.standby.serves_metrics();
    cx.standby.metrics_asked.set(Some(Instant::now()));
    if !cx.standby.is_on() {
        return;
    }
    if !has_served {
        adjust(cx);
    }
    let is_listed = |watch: &Watch| cx.caches.of(watch.place, watch.kind).iter().all(|(_, it)| it.has_been_listed());
    let early = || cx.catalog.watches.iter().filter(|it| it.urgency == Urgency::Early && it.place != Place::Tenant);
    // One namespace that cannot be listed must not hide the metrics of the others.
    let _ = timeout(LIST_PATIENCE, list_schedule::until(cx, || early().all(is_listed))).await;
}
