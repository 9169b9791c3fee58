//! Keeps a deleted original terminating until its copy is gone, as the controller's own finalizer would on a plain cluster.

use crate::api::Object;
use crate::engine::{Change, Key};
use crate::sync::data::{has_finalizer, set_finalizer};
use crate::sync::down::{self, Pair};
use crate::sync::{Error, Job, Result, slot};
use std::cell::RefCell;
use std::collections::HashSet;

/// On each original of a `--sync` kind that may have a copy. Whoever stops syncing the kind has to take it off.
pub const FINALIZER: &str = "syncer.internal/copy";

/// The originals that are being deleted with `--cascade=orphan`. The tenant's garbage collector soon removes the sign of it.
#[derive(Default)]
pub struct Orphaning(RefCell<HashSet<Key>>);

impl Orphaning {
    pub(super) fn original_changed(&self, key: Key, change: &Change<'_>) {
        if change.has_ended() {
            self.0.borrow_mut().remove(&key);
        }
        if change.new.is_some_and(|new| new.deleting && new.value().is_ok_and(|new| has_finalizer(&new, "orphan"))) {
            self.0.borrow_mut().insert(key);
        }
    }
}

/// As [`down::pair`], and carries out a deletion. A terminating original has a pair for as long as it has its copy, so
/// that it can still be changed, and shows what the controller is waiting for.
pub async fn pair(orphaning: &Orphaning, job: &Job) -> Result<Option<Pair>> {
    // First, since the copies cannot be listed if the super cluster has lost their namespace or definition.
    if let Some(original) = job.original().await?.filter(|original| original.deleting)
        && delete_copy(orphaning, job, &original).await?
    {
        return set_finalizer(job, FINALIZER, &original.value()?, false).await.map(|_| None);
    }
    Ok(down::pair(job, true).await?.filter(|pair| !pair.original.deleting || pair.copy.is_some()))
}

/// Comes before the copy is written. A refusal by the tenant's admission is the inner result, since it is no reason to
/// stop syncing.
pub async fn hold(job: &Job, pair: &mut Pair) -> Result<Result> {
    if pair.original.deleting {
        return Ok(Ok(()));
    }
    match set_finalizer(job, FINALIZER, &pair.value, true).await {
        Ok(held) => pair.value = held,
        Err(error) if error.is_refusal() => return Ok(Err(error)),
        Err(error) => return Err(error),
    }
    Ok(Ok(()))
}

/// Deletes the copy of an original that was seen being deleted. Returns whether it is gone. If not, its end wakes the key.
pub async fn delete_copy(orphaning: &Orphaning, job: &Job, original: &Object) -> Result<bool> {
    let read = async || match slot::live_copy(job, &original.uid).await {
        // A definition goes only after all its objects.
        Err(Error::Api(error)) if error.code() == Some(404) && !is_defined(job).await? => Ok(None),
        copy => copy,
    };
    match read().await? {
        Some(copy) if !copy.deleting => {
            let is_orphaning = orphaning.0.borrow().contains(&job.key);
            match is_orphaning {
                true => job.cx.super_.delete_alone(job.key.kind, &copy).await?,
                false => job.cx.super_.delete(job.key.kind, &copy, None).await?,
            }
            Ok(read().await?.is_none())
        }
        copy => Ok(copy.is_none()),
    }
}

async fn is_defined(job: &Job) -> Result<bool> {
    Ok(job.cx.super_.find_resource(&job.key.kind.resource()).await?.is_some())
}
