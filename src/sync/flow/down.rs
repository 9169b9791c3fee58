//! The flow "spec down, status up".

use super::slot::{self, OurCopy, Slot};
use super::write::{self, Part};
use super::{piecemeal, proof, up};
use crate::api::Object;
use crate::sync::context::job::Job;
use crate::sync::error::{Error, Result, both};
use crate::sync::report;
use crate::translate::pieces::Splitting;
use crate::translate::status::{self, Brought};
use crate::translate::{Desired, sent};
use serde_json::Value;
use std::rc::Rc;

/// An original, and its own copy if it has one.
pub struct Pair {
    pub original: Rc<Object>,
    pub value: Value,
    pub copy: Option<OurCopy>,
}

impl Pair {
    pub fn copy_value(&self) -> Result<Option<Value>> {
        Ok(self.copy.as_ref().map(|copy| copy.object.value()).transpose()?)
    }
}

/// This key's pair. `None` if there is no original, or something else is in its copy's place.
/// A copy whose original is gone is deleted, and that wakes the key again.
pub async fn pair(job: &Job, wanted: bool) -> Result<Option<Pair>> {
    pair_or_clear(job, wanted, |_| false).await
}

/// As [`pair`]. `clear` is offered what is in the copy's place. If it sees to its removal, that is not reported.
pub async fn pair_or_clear(job: &Job, wanted: bool, clear: impl FnOnce(&Object) -> bool) -> Result<Option<Pair>> {
    let original = job.original().await?;
    let copy = match (slot::find(job, &job.key, wanted && original.is_some()).await?, &original) {
        (Slot::Ours(copy), Some(original)) if copy.of == *original.uid => Some(copy),
        (Slot::Ours(copy), _) => return proof::delete_orphan(job, &copy).await.map(|_| None),
        (Slot::Foreign(occupant), Some(original)) if wanted => {
            if !clear(&occupant) {
                report::blocked(job, original).await;
            }
            return Ok(None);
        }
        (Slot::Empty | Slot::Foreign(_), _) => None,
    };
    if copy.is_none() {
        proof::forget(job);
    }
    original.map(|original| Ok(Pair { value: original.value()?, original, copy })).transpose()
}

/// Deletes the copy of a live original that may no longer have one.
pub async fn withdraw(job: &Job, pair: &Pair) -> Result {
    let Some(copy) = pair.copy.as_ref().filter(|copy| !copy.object.deleting) else { return Ok(()) };
    let live = job.cx.tenant.get(job.key.kind, &job.key.namespace, &job.key.name).await?;
    if live.is_none_or(|live| live.uid != pair.original.uid || live.version != pair.original.version) {
        return Err(Error::Behind("the tenant's cache"));
    }
    Ok(copy.cache.delete_unchanged(&copy.object).await?)
}

/// Creates or updates the copy, tells the tenant what did not arrive, and returns the copy.
pub async fn send(job: &Job, pair: &Pair, desired: &Desired, splitting: Splitting) -> Result<Value> {
    let sent = send_quietly(job, pair, &desired.copy, |body| body).await;
    report::removed(job, &pair.original, desired).await;
    send_rest(job, pair, &desired.copy, splitting, |body| body, sent).await
}

/// [`send`] without a report of a refusal. `complete` gets the last word on each body that is written.
pub async fn send_quietly(job: &Job, pair: &Pair, desired: &Value, complete: impl Fn(Value) -> Value) -> Result<Value> {
    let stored = match &pair.copy {
        None => write::create(&*slot::destination(job, job.key.kind)?, &complete(desired.clone())).await?.value()?,
        Some(copy) => {
            let live = copy.object.value()?;
            let plan = |live: &Value| {
                Some(sent::merge(live, desired)).filter(|next| next != live).map_or_else(|| live.clone(), &complete)
            };
            match write::converge(job, &copy.cache, Part::Body, &live, plan).await? {
                Some(stored) => stored,
                None => return Ok(live),
            }
        }
    };
    report::dropped(job, &pair.original, desired, &stored).await;
    Ok(stored)
}

/// Passes on the result of [`send_quietly`]. A refusal is reported, and what was not at fault is sent after all.
pub async fn send_rest(
    job: &Job,
    pair: &Pair,
    desired: &Value,
    splitting: Splitting,
    complete: impl Fn(Value) -> Value,
    sent: Result<Value>,
) -> Result<Value> {
    let sent = report::refusal(job, &pair.original, sent).await;
    if let Some(copy) = pair.copy.as_ref().filter(|_| sent.as_ref().is_err_and(Error::is_refusal)) {
        let live = copy.object.value()?;
        piecemeal::send(&copy.cache, Part::Body, splitting, &live, &sent::merge(&live, desired), complete).await?;
    }
    sent
}

/// Brings the status back after the spec was `sent`, whether or not that succeeded.
pub async fn bring_status(job: &Job, pair: &Pair, sent: Result<Value>, status: Part) -> Result {
    let current = sent.is_ok();
    let (copy, down) = match (sent, &pair.copy) {
        (Ok(copy), _) => (copy, Ok(())),
        (Err(error), Some(copy)) => (copy.object.value()?, Err(error)),
        (Err(error), None) => return Err(error),
    };
    both(down, show_status(job, pair, &copy, current, status).await)
}

/// Gives the original the status of `copy`. `current` says whether that has all of the original's spec.
pub async fn show_status(job: &Job, pair: &Pair, copy: &Value, current: bool, part: Part) -> Result {
    let plan = |original: &Value| status::up(original, copy, (part == Part::Status).then_some(current));
    up::write_status(job, part, &pair.value, &Brought::of(&pair.value, &copy["status"], &[]), plan).await
}
