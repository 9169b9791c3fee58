//! A rate limit that serves in order of arrival.

use std::time::Instant;

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use tokio::sync::Mutex;

use super::Limits;

struct TokioClock;

impl Clock for TokioClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}

/// governor's own waiters race for each permit. Here they queue for tokio's mutex, which is fair.
pub(super) struct Limiter(Mutex<RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Instant>>>);

impl Limiter {
    pub(super) fn new(Limits { qps, burst }: Limits) -> Self {
        Self(Mutex::new(RateLimiter::direct_with_clock(Quota::per_second(qps).allow_burst(burst), TokioClock)))
    }

    pub(super) async fn admit(&self) {
        let limiter = self.0.lock().await;
        while let Err(not_until) = limiter.check() {
            tokio::time::sleep_until(not_until.earliest_possible().into()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream::FuturesUnordered};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn admits_a_burst_and_then_paces_in_order_of_arrival() {
        let limiter = &Limiter::new(Limits { qps: 10.try_into().unwrap(), burst: 3.try_into().unwrap() });
        let start = tokio::time::Instant::now();
        let callers = (0..6).map(|caller| async move {
            limiter.admit().await;
            (caller, start.elapsed().as_millis() / 100)
        });
        let admitted: Vec<_> = callers.collect::<FuturesUnordered<_>>().collect().await;
        assert_eq!(admitted, [(0, 0), (1, 0), (2, 0), (3, 1), (4, 2), (5, 3)]);
    }
}
