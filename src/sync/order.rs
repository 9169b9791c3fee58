//! The proof of order: what a consistent read that *started* after a pod was seen has found, and brought down.
//!
//! A pod asks for a verdict on each thing that it needs. The thing's own worker gives it, after a live read of
//! the original and any write that this calls for. One verdict serves every pod seen before its read started.

use super::job::Job;
use super::{Error, Result};
use crate::engine::{Key, Priority};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::Instant;

/// How things stood at the end of one run.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The super cluster holds the version that was read.
    Copied,
    /// There is no original, and no copy either.
    Absent,
    /// A token Secret that has no token yet.
    Unfilled,
    Failed {
        /// Whether it is a token Secret, if the read got that far.
        is_token: Option<bool>,
        /// Waiting would not help.
        is_final: bool,
        cause: String,
    },
}

#[derive(Default)]
pub struct Order(Mutex<HashMap<Key, (Instant, Verdict)>>);

impl Order {
    /// Losing a verdict costs another read and nothing else.
    pub fn forget_older_than(&self, age: Duration) {
        let mut verdicts = self.0.lock();
        verdicts.retain(|_, (started, _)| started.elapsed() < age);
        verdicts.shrink_to_fit();
    }

    /// The copy is about to be deleted, so what was said of it no longer holds.
    pub fn withdraw(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

impl Job {
    /// The verdict of a run that started after `seen`. If there is none, this asks for one, and it wakes this job.
    pub fn verdict_on(&self, needed: &Key, seen: Instant) -> Option<Verdict> {
        let known =
            self.order.0.lock().get(needed).filter(|(started, _)| *started > seen).map(|(_, verdict)| verdict.clone());
        if known.is_none() {
            self.queue.add(needed.clone(), Priority::Urgent);
            self.wake_on_verdict(needed);
        }
        known
    }

    /// Has the next verdict wake this job.
    pub fn wake_on_verdict(&self, needed: &Key) {
        self.queue.add_on(&self.key, needed, Priority::Urgent);
    }

    /// Whether this run must end in a verdict, and so may not trust the tenant's cache.
    pub fn owes_verdict(&self) -> bool {
        self.queue.is_awaited(&self.key)
            || matches!(self.order.0.lock().get(&self.key), Some((_, Verdict::Unfilled | Verdict::Failed { .. })))
    }

    /// Publishes the result of a run that began at `started`. One that only needs another go says nothing yet.
    pub fn give_verdict(&self, started: Instant, result: &Result<Verdict>, is_token: Option<bool>) {
        let verdict = match result {
            Ok(verdict) => verdict.clone(),
            Err(Error::Waiting | Error::Behind(_)) => return,
            Err(Error::Api(error)) if error.is_stale() => return,
            Err(error) => {
                let is_final =
                    error.api().is_some_and(|error| error.is_refusal() && super::report::is_from_super(error));
                Verdict::Failed { is_token, is_final, cause: self.for_tenant(error) }
            }
        };
        self.order.0.lock().insert(self.key.clone(), (started, verdict));
        self.queue.announce(&self.key);
    }
}
