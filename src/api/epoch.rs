//! The one rule for stale views.
//!
//! A cluster may go back in time whenever the syncer loses sight of it, since it may be restored from a backup
//! meanwhile. A restored server accepts any resource version and then stays silent, so no answer shows this. Instead,
//! all that was learnt of a cluster carries the epoch in which it was learnt, and counts only while that lasts.

use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::SetOnce;
use tokio::time::Instant;

/// A stretch of time in which the syncer has had one cluster in sight.
#[derive(Clone)]
pub struct Epoch {
    ended: Arc<SetOnce<()>>,
    began: Instant,
}

impl Default for Epoch {
    fn default() -> Self {
        Self { ended: Arc::default(), began: Instant::now() }
    }
}

impl Epoch {
    /// Ends this epoch and no later one, so the many requests that meet one outage end only one.
    pub fn end(&self) {
        let _ = self.ended.set(());
    }

    pub fn is_over(&self) -> bool {
        self.ended.initialized()
    }

    pub async fn until_over(&self) {
        self.ended.wait().await;
    }
}

/// One cluster's epochs, one after the other. Clones share them.
#[derive(Clone, Default)]
pub struct Epochs(Arc<Mutex<Epoch>>);

impl Epochs {
    pub fn current(&self) -> Epoch {
        let mut epoch = self.0.lock();
        if epoch.is_over() {
            *epoch = Epoch::default();
        }
        epoch.clone()
    }
}

/// The epochs of the two clusters, in either order, in which something was concluded.
#[derive(Clone, Default)]
pub struct Basis(pub [Epoch; 2]);

tokio::task_local! {
    static BASIS_OF_WRITES: Basis;
}

impl Basis {
    pub fn is_over(&self) -> bool {
        self.0.iter().any(Epoch::is_over)
    }

    pub fn began(&self) -> Instant {
        self.0[0].began.max(self.0[1].began)
    }

    /// Runs `work`, and sends none of its writes once this basis is over.
    pub fn guard<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        BASIS_OF_WRITES.scope(self, work)
    }
}

/// Whether the caller runs under [`Basis::guard`], and that basis is over.
pub(super) fn forbids_writes() -> bool {
    BASIS_OF_WRITES.try_with(Basis::is_over).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_news_of_one_outage_does_not_end_the_next_epoch() {
        let epochs = Epochs::default();
        let [first, same] = [epochs.current(), epochs.current()];
        first.end();
        let next = epochs.current();
        assert!(same.is_over());
        same.end();
        assert!(!next.is_over());
    }

    #[tokio::test]
    async fn writes_stop_when_either_epoch_of_their_basis_ends() {
        for side in 0..2 {
            let basis = Basis::default();
            let work = async {
                assert!(!forbids_writes());
                basis.0[side].end();
                assert!(forbids_writes());
            };
            basis.clone().guard(work).await;
            assert!(!forbids_writes());
        }
    }
}
