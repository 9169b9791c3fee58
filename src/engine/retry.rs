//! Retry delays. The `backoff` crate is unmaintained, so no other file names it.

use backoff::ExponentialBackoff;
use backoff::backoff::Backoff as _;
use std::time::Duration;

/// Delays that double, with jitter, and never give up.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn starting_at(first: Duration) -> Self {
        Self(ExponentialBackoff {
            current_interval: first,
            initial_interval: first,
            multiplier: 2.0,
            randomization_factor: 0.25,
            max_elapsed_time: None,
            ..ExponentialBackoff::default()
        })
    }

    /// Skips the delays below `floor`.
    pub fn skip_to(&mut self, floor: Duration) {
        self.0.current_interval = self.0.current_interval.max(floor);
    }

    /// The next delay, which stays around `ceiling` once it has got there.
    pub fn next(&mut self, ceiling: Duration) -> Duration {
        self.0.max_interval = ceiling;
        self.0.current_interval = self.0.current_interval.min(ceiling);
        self.0.next_backoff().unwrap_or(ceiling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_the_ceiling_and_follows_it_down() {
        let seconds = Duration::from_secs;
        let mut backoff = Backoff::starting_at(Duration::from_millis(10));
        let delays: Vec<_> = (0..100).map(|_| backoff.next(seconds(100))).collect();
        assert!(delays[0] < Duration::from_millis(13));
        assert!((seconds(74)..seconds(126)).contains(&delays[99]));
        assert!(backoff.next(seconds(4)) < seconds(6));
    }
}
