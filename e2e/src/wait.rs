//! Waiting for conditions.

use std::fmt::Display;
use std::panic::Location;
use std::time::{Duration, Instant};

/// How long anything may take. It is generous because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Repeats `attempt` until it succeeds. After [`PATIENCE`], panics with `what` and the last error.
#[track_caller]
pub fn eventually<T>(what: impl Display, attempt: impl AsyncFnMut() -> Result<T, String>) -> impl Future<Output = T> {
    eventually_within(PATIENCE, what, attempt)
}

/// [`eventually`] with a deadline of its own.
#[track_caller]
pub fn eventually_within<T>(
    limit: Duration,
    what: impl Display,
    mut attempt: impl AsyncFnMut() -> Result<T, String>,
) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        let start = Instant::now();
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(last) if start.elapsed() > limit => panic!("{caller}: not within {limit:?}: {what}\nlast: {last}"),
                // The longer it has taken, the busier the machine, so ask less often.
                Err(_) => {
                    let pause = (start.elapsed() / 4).clamp(Duration::from_millis(25), Duration::from_secs(1));
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }
}

/// A condition as the result of an attempt; `seen` is shown if it never holds.
pub fn ensure(condition: bool, seen: impl Display) -> Result<(), String> {
    if condition { Ok(()) } else { Err(seen.to_string()) }
}
