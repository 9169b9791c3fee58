//! Which watches a replica keeps. One that stands by for long gives up those that only writing needs.

use super::caches::Place;
use super::watch::{Urgency, Watch};
use std::cell::Cell;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Longer than any collector's interval, so that the lists are not made again for each request.
const METRICS_KEPT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Standby {
    pub(in crate::sync) is_on: Cell<bool>,
    pub(in crate::sync) metrics_asked: Cell<Option<Instant>>,
    pub(in crate::sync) changed: Notify,
}

impl Standby {
    /// Whether this replica has given up watches, and so knows less than the leader.
    pub fn is_on(&self) -> bool {
        self.is_on.get()
    }

    pub(in crate::sync) fn serves_metrics(&self) -> bool {
        self.metrics_asked.get().is_some_and(|at| at.elapsed() < METRICS_KEPT)
    }

    pub(in crate::sync) fn keeps(&self, watch: &Watch) -> bool {
        match watch.urgency {
            _ if watch.place == Place::Tenant || !self.is_on() => true,
            Urgency::Witness | Urgency::Dns => true,
            Urgency::Early => self.serves_metrics(),
            Urgency::Late => false,
        }
    }

    pub(in crate::sync) async fn until_keeping_is(&self, watch: &Watch, wanted: bool) {
        while self.keeps(watch) != wanted {
            self.changed.notified().await;
        }
    }
}
