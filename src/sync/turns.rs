//! When each list of the super cluster may start. After its API server restarts, every syncer lists everything again.

use super::Syncer;
use crate::api::Kind;
use crate::engine::Cache;
use std::time::Duration;
use tokio::sync::SemaphorePermit;
use tokio::time::{sleep, timeout};

/// About the share of [`SPREAD`] that the important lists have of a small tenant's, so that the rate is even.
const IMPORTANT_SPREAD: Duration = Duration::from_secs(3);
const SPREAD: Duration = Duration::from_secs(10);
/// In case it is only the list of namespaces that fails.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

impl Syncer {
    /// Pods, nodes and what DNS answers from go first. The rest can wait: a worker that needs an object reads it.
    pub(super) async fn turn_to_list(&self, cache: &Cache) -> Option<SemaphorePermit<'_>> {
        let kind = cache.scope.kind;
        let for_dns = kind == Kind::SERVICE || kind == Kind::ENDPOINT_SLICE;
        let important = for_dns || [Kind::POD, Kind::NODE, Kind::NAMESPACE].contains(&kind);
        if !for_dns && !cache.scope.namespace.is_empty() {
            // No work starts before the tenant has been listed, so nothing should slow that down.
            self.until_listed().await;
        }
        if cache.is_trusted() && kind != Kind::NAMESPACE {
            let (earliest, latest) = match (important, self.outlast_outage().await) {
                (true, false) => (Duration::ZERO, Duration::ZERO),
                (true, true) => (Duration::ZERO, IMPORTANT_SPREAD),
                (false, false) => (Duration::ZERO, SPREAD),
                (false, true) => (IMPORTANT_SPREAD, SPREAD),
            };
            sleep(rand::random_range(earliest..=latest)).await;
        }
        self.pacer.slot(important).await
    }

    /// Leaves it to the list of namespaces to find that the server is back, and returns whether it was away.
    /// A delay that began any earlier would be over by then, and the lists would all come at once.
    async fn outlast_outage(&self) -> bool {
        let namespaces = self.shared(Kind::NAMESPACE);
        let was_away = !namespaces.is_watched();
        let back = async {
            while !namespaces.is_watched() {
                self.listed.notified().await;
            }
        };
        let _ = timeout(LONGEST_WAIT, back).await;
        was_away
    }
}
