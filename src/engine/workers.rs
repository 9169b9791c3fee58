//! Runs each due key in a task of its own, with a deadline, a panic boundary and per-key backoff.

use super::queue::Run;
use super::{Backoff, Key, Priority, Queue};
use futures::FutureExt;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Room for a few slow requests in a row.
const DEADLINE: Duration = Duration::from_secs(120);
/// Most first failures are conflicts, which a fresh read settles.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const BROKEN_RETRY: Duration = Duration::from_secs(60);
/// Leaves a second of the five that a shutdown may take.
const DRAIN: Duration = Duration::from_secs(4);

/// How a run ended.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// It has arranged to be woken. Its backoff stays, or failing and waiting in turns would spin.
    Waiting,
    /// Try again after a growing delay within these bounds.
    Failed {
        at_least: Duration,
        at_most: Duration,
    },
}

/// Works until `stop`, then lets the runs in flight finish. `reconcile` also gets the time of the key's wake.
pub async fn work<F>(
    queue: &Queue,
    workers: usize,
    stop: &CancellationToken,
    reconcile: impl Fn(Key, Priority, Instant) -> F,
) where
    F: Future<Output = Outcome> + 'static,
{
    let mut running: JoinSet<(Key, Priority, Outcome)> = JoinSet::new();
    let mut backoffs: HashMap<Key, Backoff> = HashMap::new();
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(Ok((key, priority, outcome))) = running.join_next() => {
                match outcome {
                    Outcome::Done => drop(backoffs.remove(&key)),
                    Outcome::Waiting => {}
                    Outcome::Failed { at_least, at_most } => {
                        let backoff = backoffs.entry(key.clone()).or_insert_with(|| Backoff::starting_at(FIRST_RETRY));
                        backoff.skip_to(at_least);
                        let lower = if priority == Priority::Urgent { Priority::Fresh } else { Priority::Background };
                        queue.add_at(key.clone(), Instant::now() + backoff.next(at_most).max(at_least), lower);
                    }
                }
                queue.done(&key);
            }
            Run { key, priority, since } = queue.next(), if running.len() < workers => {
                let run = Box::pin(reconcile(key.clone(), priority, since));
                // At the highest level, so that no line that is logged at all lacks its object.
                let span = tracing::error_span!("run", object = %key);
                running.spawn_local(async move { (key, priority, guarded(run).await) }.instrument(span));
            }
        }
    }
    if timeout(DRAIN, async { while running.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!(unfinished = running.len(), "gave up on requests that got no answer");
        running.shutdown().await;
    }
}

async fn guarded(run: impl Future<Output = Outcome>) -> Outcome {
    let fault = match timeout(DEADLINE, AssertUnwindSafe(run).catch_unwind()).await {
        Ok(Ok(outcome)) => return outcome,
        Ok(Err(_)) => "panicked",
        Err(_) => "missed its deadline",
    };
    tracing::error!("a worker {fault}; it will be tried again");
    Outcome::Failed { at_least: Duration::ZERO, at_most: BROKEN_RETRY }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Kind;
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn a_key_outlives_panics_hangs_and_any_number_of_failures() {
        let (queue, stop, runs) = (Queue::new(1), CancellationToken::new(), AtomicUsize::new(0));
        queue.open();
        queue.add(Key::down(Kind::POD, "a", "b"), Priority::Fresh);
        let worked = work(&queue, 1, &stop, |_, _, _| {
            let (run, stop) = (runs.fetch_add(1, Ordering::Relaxed), stop.clone());
            async move {
                match run {
                    0 => panic!("on purpose"),
                    1 => std::future::pending().await,
                    2..200 => Outcome::Failed { at_least: Duration::ZERO, at_most: Duration::from_secs(60) },
                    _ => {
                        stop.cancel();
                        Outcome::Done
                    }
                }
            }
        });
        timeout(Duration::from_secs(86_400), worked).await.unwrap();
        assert_eq!(runs.into_inner(), 201);
    }
}
