//! A pod's life. [`decide`] names the next step, and the other files take it.

use super::decide::{self, Facts, Step};
use super::original::Pod;
use super::settled::Settled;
use super::{binding, create, end, facts, follow, notes};
use crate::api::{Kind, Object};
use crate::kinds::{network_policy, node};
use crate::sync::slot::{self, OurCopy, Slot, Unlisted};
use crate::sync::{Error, Job, Result, both, large};
use crate::translate::names;
use jiff::Timestamp;
use std::rc::Rc;

pub async fn reconcile(job: &Job) -> Result {
    let settled: Option<Settled> = job.take_over();
    let _room = large::room(job).await;
    let original = job.original().await?;
    // After a restart, a new pod does not wait for the list of all the others.
    let is_listed = job.cx.caches.copies(Kind::POD, &job.key.namespace).is_some_and(|copies| copies.is_trusted());
    let hurries = !is_listed && original.as_ref().is_some_and(|pod| facts::is_new(pod, Timestamp::now()));
    let slot =
        slot::find(job, &job.key, original.is_some(), if hurries { Unlisted::AskServer } else { Unlisted::Wait })
            .await?;
    let pod = match (original, &slot) {
        (Some(pod), _) => pod,
        (None, Slot::Ours(orphan)) => return end::delete_orphan(job, orphan).await,
        (None, _) => return Ok(()),
    };
    let result = with_original(job, pod.clone(), slot, settled).await;
    // The pod may have gone during an await, and this run's notes would then stay for ever.
    if job.originals(Kind::POD).peek(&job.key.namespace, &job.key.name).is_none_or(|now| now.uid != pod.uid) {
        notes::forget(&job.cx, &pod.uid);
    }
    result
}

async fn with_original(job: &Job, object: Rc<Object>, slot: Slot, settled: Option<Settled>) -> Result {
    let settled = settled.filter(|_| match &slot {
        Slot::Ours(copy) => network_policy::is_labelled_rightly(&job.cx, &object, &copy.object),
        _ => false,
    });
    if let (Slot::Ours(copy), Some(settled)) = (&slot, settled)
        && let Some(result) = without_parsing(job, &object, copy, settled).await
    {
        return result;
    }
    let pod = Pod { value: object.value()?, object };
    match slot {
        Slot::Ours(copy) if copy.of == *pod.object.uid => with_copy(job, &pod, &copy, settled).await,
        Slot::Ours(orphan) => {
            both(end::delete_orphan(job, &orphan).await, create::wait_for_name(job, &pod, &orphan).await)
        }
        slot => without_copy(job, &pod, matches!(slot, Slot::Foreign(_))).await,
    }
}

/// The result of the run, where the last one has found out all that it takes.
async fn without_parsing(job: &Job, pod: &Object, copy: &OurCopy, settled: Settled) -> Option<Result> {
    if let Some(settled) = settled.past_own_write(pod, &copy.object)
        // A missing token Secret takes work although neither version has changed.
        && job.cx.caches.peek_copy(Kind::SECRET, &job.key.namespace, &names::token_secret(&pod.uid)).is_some()
    {
        job.hand_on(settled);
        return Some(Ok(()));
    }
    if copy.object.deleting || copy.of != *pod.uid {
        return None;
    }
    if !binding::is_on_its_way(job, pod) {
        let node = settled.is_new(pod).then(|| node::node_of(&copy.object))??;
        node::require_mirror(job, &node).ok()?;
        if let Err(error) = binding::write(job, pod, &node).await {
            return Some(Err(error));
        }
    }
    // The bound pod wakes the key, and that run sees to all else that has changed.
    job.hand_on(settled);
    Some(Err(Error::Waiting))
}

async fn without_copy(job: &Job, pod: &Pod, is_blocked: bool) -> Result {
    match decide::without_copy(&Facts::of(&pod.value)) {
        Step::Create => create::create(job, pod, is_blocked).await,
        Step::Lost => {
            slot::confirm_no_copy(job, &pod.object.uid).await?;
            end::report_lost(job, pod).await
        }
        Step::Release => end::release(job, pod).await,
        _ => Ok(()),
    }
}

async fn with_copy(job: &Job, pod: &Pod, copy: &OurCopy, settled: Option<Settled>) -> Result {
    let live = copy.object.value()?;
    let facts = Facts::of(&live);
    let stepped = match decide::with_copy(&Facts::of(&pod.value), &facts, job.cx.rules.nodes.tenant_schedules) {
        Step::Follow => return follow::follow(job, pod, copy, live, settled).await,
        Step::Stop { grace } => {
            let stopped = match grace {
                Some(grace) => copy.cache.delete(&copy.object, Some(grace)).await.map_err(Into::into),
                None => Ok(()),
            };
            both(stopped, follow::bring_status(job, &pod.value, &live, false, &[]).await.map(drop))
        }
        Step::Evict { grace } => end::evict(job, pod, grace).await,
        Step::Lost => end::report_lost(job, pod).await,
        Step::Misplaced => end::delete_misplaced(job, pod, &live).await,
        Step::Replace => end::remove_copy(job, pod, copy, None).await,
        Step::RemoveCopy => end::remove_copy(job, pod, copy, Some(0)).await,
        Step::Displaced => {
            copy.confirm_current().await?;
            end::report_lost(job, pod).await
        }
        _ => Ok(()),
    };
    both(stepped, if facts.is_half_deleted() { end::finish_deletion(job, copy).await } else { Ok(()) })
}
