//! A pod's life. [`decide`] names the next step, and the other files take it.

mod create;
mod decide;
mod end;
mod follow;
mod gate;
mod settled;

use super::job::{Haste, Job, Slot};
use super::{Result, Syncer, error, token};
use crate::api::{Cluster, Kind, Object};
use crate::engine::{Change, Key, Priority};
use crate::translate::{marks, names};
use decide::{Facts, Step};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What a restart may lose: without it, a step takes another read.
#[derive(Default)]
pub struct Memory {
    notes: Mutex<HashMap<Key, Notes>>,
    /// The tenant's pods as of this resource version may have had a copy, from this process or another.
    known_until: AtomicU64,
    settled: Mutex<HashMap<Key, settled::Settled>>,
    /// The paths in a status that this tenant's API server does not know.
    unknown_to_tenant: Mutex<BTreeSet<String>>,
}

/// About the tenant's pod that now has the key's name.
#[derive(Default)]
struct Notes {
    /// It was created during this term, and no copy has been attempted.
    newborn: bool,
    wait: Option<gate::Wait>,
    /// A binding has been written, so this version is outdated.
    bound_at: Option<u64>,
    /// The final state of its copy.
    farewell: Option<Arc<Object>>,
}

impl Memory {
    pub async fn begin_term(&self, tenant: &Cluster) {
        let page = tenant.page(Kind::POD, "", &[("limit", "1")]).await;
        let version = page.ok().and_then(|page| page.metadata.resource_version.parse().ok());
        self.known_until.store(version.unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    /// Takes note of a pod that has entered the cache. After a stale list, the watch shows a pod's creation again.
    fn is_first_sight(&self, version: u64) -> bool {
        self.known_until.fetch_max(version, Ordering::Relaxed) < version
    }

    pub fn end_term(&self) {
        self.notes.lock().clear();
        self.settled.lock().clear();
    }

    fn with_notes<T>(&self, key: &Key, access: impl FnOnce(&mut Notes) -> T) -> T {
        let mut all = self.notes.lock();
        let notes = all.entry(key.clone()).or_default();
        let result = access(notes);
        if matches!(notes, Notes { newborn: false, wait: None, bound_at: None, farewell: None }) {
            all.remove(key);
        }
        result
    }
}

pub fn original_changed(syncer: &Syncer, key: &Key, change: &Change<'_>) {
    let [old, new] = [change.old, change.new].map(|pod| pod.map(|pod| &pod.uid));
    if old == new || !syncer.queue.is_open() {
        return;
    }
    let newborn = change.new.is_some_and(|pod| syncer.pods.is_first_sight(pod.version)) && change.watched;
    syncer.pods.with_notes(key, |notes| *notes = Notes { newborn, ..Notes::default() });
    if let Some(uid) = old {
        syncer.queue.add(token::key(&key.namespace, &key.name, uid), Priority::Background);
    }
}

pub fn copy_changed(syncer: &Syncer, namespace: &Arc<str>, change: &Change<'_>) {
    // A copy's successor can enter the cache before the watch has told of its end.
    let ended = match change.new {
        Some(new) => change.old.filter(|old| old.uid != new.uid),
        None => Some(change.object),
    };
    let Some(ended) = ended else { return };
    let Some(origin) = marks::origin(&syncer.rules.tenant, Kind::POD, ended) else { return };
    let copy = ended.value().unwrap_or_default();
    let first_uid = crate::translate::token::mounted_uid(&copy).unwrap_or(&origin.uid);
    syncer.queue.add(token::key(namespace, &origin.name, first_uid), Priority::Background);
    if change.new.is_none()
        && syncer.queue.is_open()
        && syncer.originals(Kind::POD).peek(namespace, &origin.name).is_some_and(|pod| *pod.uid == origin.uid)
    {
        let key = Key::new(Kind::POD, namespace.clone(), origin.name);
        syncer.pods.with_notes(&key, |notes| notes.farewell = Some(change.object.clone()));
    }
}

/// The tenant's pod, in both its forms.
struct Pod {
    object: Arc<Object>,
    value: Value,
}

pub async fn reconcile(job: &Job) -> Result {
    // Taken by every run, so that it cannot outlive its pod.
    let settled = job.pods.settled.lock().remove(&job.key);
    let original = job.original().await?;
    // After a restart, a new pod does not wait for the list of all the others.
    let is_listed = job.copies.get(Kind::POD, &job.key.namespace).is_some_and(|copies| copies.is_trusted());
    let hurries = !is_listed && original.as_ref().is_some_and(|pod| decide::is_new(pod, Timestamp::now()));
    let slot = job.slot(&job.key, original.is_some(), if hurries { Haste::Now } else { Haste::CanWait }).await?;
    if let (Some(pod), Slot::Ours(copy)) = (&original, &slot)
        && let Some(settled) = settled.and_then(|settled| settled.past_echo(pod, &copy.object))
        // A missing token Secret is the one other reason for a wake that changes neither version.
        && job.copies.peek(Kind::SECRET, &job.key.namespace, &names::token_secret(&pod.uid)).is_some()
    {
        job.pods.settled.lock().insert(job.key.clone(), settled);
        return Ok(());
    }
    let pod = match original {
        Some(object) => Some(Pod { value: object.value()?, object }),
        None => None,
    };
    let (pod, copy) = match (pod, slot) {
        (Some(pod), Slot::Ours(copy)) if copy.of == *pod.object.uid => (pod, copy),
        (_, Slot::Ours(orphan)) => return end::delete_orphan(job, &orphan).await,
        (None, _) => return Ok(()),
        (Some(pod), slot) => {
            return match decide::without_copy(&Facts::of(&pod.value)) {
                Step::Create if matches!(slot, Slot::Foreign) => {
                    job.report_blocked(&pod.object).await;
                    Ok(())
                }
                Step::Create => create::create(job, &pod).await,
                Step::Lost => {
                    end::confirm_no_copy(job, &pod).await?;
                    end::report_lost(job, &pod).await
                }
                Step::Release => end::release(job, &pod).await,
                _ => Ok(()),
            };
        }
    };
    let live = copy.object.value()?;
    match decide::with_copy(&Facts::of(&pod.value), &Facts::of(&live)) {
        Step::Follow => follow::follow(job, &pod, &copy, live, settled).await,
        Step::Stop { grace } => {
            let stopped = match grace {
                Some(grace) => copy.cache.delete(&copy.object, Some(grace)).await.map_err(Into::into),
                None => Ok(()),
            };
            error::both(stopped, follow::bring_status(job, &pod.value, &live, false).await.map(drop))
        }
        Step::Evict { grace } => end::evict(job, &pod, grace).await,
        Step::Lost => end::report_lost(job, &pod).await,
        Step::Misplaced => end::delete_misplaced(job, &pod, &live).await,
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_that_the_watch_repeats_is_not_a_birth() {
        let memory = Memory { known_until: AtomicU64::new(5), ..Memory::default() };
        assert_eq!(
            [4, 7, 9, 7, 9, 10].map(|version| memory.is_first_sight(version)),
            [false, true, true, false, false, true]
        );
    }
}
