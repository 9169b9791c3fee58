//! Spreads the lists that follow a start, or an API server's restart.

use tokio::sync::{Semaphore, SemaphorePermit};

const LISTS_AT_ONCE: usize = 4;

/// Lets a few lists run at a time, the important ones first.
pub struct Pacer {
    slots: Semaphore,
    /// Lesser lists line up here, so that an important one finds at most one of them ahead of it.
    lesser_lists: Semaphore,
}

impl Default for Pacer {
    fn default() -> Self {
        Self { slots: Semaphore::new(LISTS_AT_ONCE), lesser_lists: Semaphore::new(1) }
    }
}

impl Pacer {
    /// Waits for a slot, which is held until the result is dropped.
    pub async fn slot(&self, important: bool) -> Option<SemaphorePermit<'_>> {
        let _place = if important { None } else { self.lesser_lists.acquire().await.ok() };
        self.slots.acquire().await.ok()
    }
}
