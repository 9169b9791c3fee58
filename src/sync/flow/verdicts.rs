//! Asking for verdicts, and giving them.
//!
//! A pod asks for a verdict on each thing that it needs. The thing's own worker gives it, after a live read of
//! the original and any write that this calls for. One verdict serves every pod seen before its read started.

use crate::api::Object;
use crate::engine::{Cache, Key, Priority};
use crate::sync::context::job::Job;
use crate::sync::context::shared::Context;
use crate::sync::error::{Error, Result};
use crate::sync::order::verdict::Verdict;
use crate::sync::order::verdicts::Verdicts;
use crate::sync::report;
use std::cell::RefCell;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Default)]
struct Given(RefCell<Verdicts>);

/// The verdict of a run that started after `seen`. If there is none, this asks for one, and it wakes this job.
pub fn ask(job: &Job, needed: &Key, seen: Instant) -> Option<Verdict> {
    let known = known(job, needed, seen);
    if known.is_none() {
        job.cx.queue.add(needed.clone(), Priority::Urgent);
        job.wake_on(needed);
    }
    known
}

/// As [`ask`], without asking for one.
pub fn known(job: &Job, needed: &Key, seen: Instant) -> Option<Verdict> {
    job.cx.memory::<Given>().0.borrow().since(needed, seen).cloned()
}

/// Whether this run must end in a verdict, and so may not trust the tenant's cache.
pub fn is_owed(job: &Job) -> bool {
    job.cx.queue.is_awaited(&job.key) || job.cx.memory::<Given>().0.borrow().is_provisional(&job.key)
}

/// Fails unless the copy of this name is as `shown`. For a run that has found nothing to write, and so has no answer
/// to go by: an outdated list misleads the cache until its watch has caught up.
pub async fn confirm_copy(job: &Job, cache: &Cache, name: &str, shown: Option<&Object>) -> Result {
    let is_proved = |since: Instant| matches!(known(job, &job.key, since), Some(Verdict::Copied | Verdict::Absent));
    // Without a watch, `shown` is the server's answer.
    if cache.watched_since().is_none_or(is_proved) {
        return Ok(());
    }
    // The doubt outlives an answer that the cache cannot take in, so later verdicts may trust the cache.
    cache.doubt(&cache.scope.namespace, name);
    let live = cache.current(&cache.scope.namespace, name).await?;
    let is_as_shown = live.map(|live| live.version) == shown.map(|shown| shown.version);
    if is_as_shown { Ok(()) } else { Err(Error::Behind("the cache of copies")) }
}

/// Publishes the result of a run that began at `started`.
pub fn give(job: &Job, started: Instant, result: &Result<Verdict>, is_token: Option<bool>) {
    let verdict = match result {
        Ok(verdict) => Some(verdict.clone()),
        Err(error) => Verdict::of_failure(error, is_token, || report::in_tenant_words(job, error)),
    };
    if let Some(verdict) = verdict {
        job.cx.memory::<Given>().0.borrow_mut().give(&job.key, started, verdict);
        job.cx.queue.announce(&job.key);
    }
}

/// This key's copy is about to be deleted, so what was said of it no longer holds.
pub fn withdraw(job: &Job) {
    job.cx.memory::<Given>().0.borrow_mut().withdraw(&job.key);
}

pub(in crate::sync) fn forget_older_than(cx: &Context, age: Duration) {
    cx.memory::<Given>().0.borrow_mut().forget_older_than(age, Instant::now());
}
