//! Which watches a replica keeps. A lean one has given up those of the super cluster that only writing needs.

use crate::sync::context::caches::Place;
use crate::sync::context::shared::Context;
use crate::sync::context::watch::{Urgency, Watch};
use std::cell::Cell;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Longer than any collector's interval, so that the lists are not made again for each request.
const FIGURES_KEPT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(in crate::sync) struct Leanness {
    pub is_lean: Cell<bool>,
    pub figures_asked: Cell<Option<Instant>>,
    pub changed: Notify,
}

impl Leanness {
    pub fn keeps_figures(&self) -> bool {
        self.figures_asked.get().is_some_and(|at| at.elapsed() < FIGURES_KEPT)
    }
}

/// Whether this replica has given up watches, and so knows less than the leader.
pub fn is_lean(cx: &Context) -> bool {
    cx.memory::<Leanness>().is_lean.get()
}

pub(in crate::sync) fn keeps(cx: &Context, watch: &Watch) -> bool {
    match watch.urgency {
        _ if watch.place == Place::Tenant || !is_lean(cx) => true,
        Urgency::Probe | Urgency::Dns => true,
        Urgency::Early => cx.memory::<Leanness>().keeps_figures(),
        Urgency::Late => false,
    }
}

pub(in crate::sync) async fn until_keeping_is(cx: &Context, watch: &Watch, wanted: bool) {
    let leanness = cx.memory::<Leanness>();
    while keeps(cx, watch) != wanted {
        leanness.changed.notified().await;
    }
}
