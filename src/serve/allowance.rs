//! Bounds what a tenant's requests for metrics and stats cost the super cluster, which others share.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::https::Denial;

const QUOTA: Quota = Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(200).unwrap());
/// Bounds the memory that the answers take.
const AT_ONCE: usize = 4;

pub struct Allowance {
    requests: DefaultDirectRateLimiter,
    turns: Semaphore,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { requests: RateLimiter::direct(QUOTA), turns: Semaphore::new(AT_ONCE) }
    }
}

impl Allowance {
    /// Refuses a request beyond the rate, and has any other wait for its turn.
    pub async fn take_turn(&self) -> Result<SemaphorePermit<'_>, Denial> {
        let busy = || Denial::new(StatusCode::TOO_MANY_REQUESTS, "too many requests for metrics or stats");
        self.requests.check().map_err(|_| busy())?;
        self.turns.acquire().await.map_err(|_| busy())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_waits_its_turn_and_is_then_refused() {
        let allowance = Allowance::default();
        let held = Vec::from_iter((0..AT_ONCE).map(|_| allowance.take_turn().now_or_never().unwrap().ok().unwrap()));
        assert!(allowance.take_turn().now_or_never().is_none());
        let refusal = (0..10_000).find_map(|_| allowance.take_turn().now_or_never()?.err());
        assert_eq!(refusal.unwrap().status, StatusCode::TOO_MANY_REQUESTS);
        drop(held);
    }
}
