//! The ends of a pod. The tenant's pod disappears only after its copy has, with its final status reported first.

use super::Pod;
use crate::api::Kind;
use crate::sync::job::{Copy, Job, Part};
use crate::sync::{Error, Result};
use crate::translate::event::Reason;
use crate::translate::json::text;
use crate::translate::pod::status;
use jiff::Timestamp;
use serde_json::Value;

/// The tenant's pod went without waiting for its copy, so it was forced, and the copy is too.
pub async fn delete_orphan(job: &Job, orphan: &Copy) -> Result {
    if orphan.object.value()?["metadata"]["deletionGracePeriodSeconds"] == 0 {
        return Ok(());
    }
    job.confirm_gone(Kind::POD, &job.key.name, &orphan.of).await?;
    Ok(orphan.cache.delete(&orphan.object, Some(0)).await?)
}

/// Starts the deletion of the tenant's pod. From here it ends as if the tenant had deleted it.
async fn delete_original(job: &Job, pod: &Pod, grace: Option<i64>) -> Result {
    Ok(job.originals(Kind::POD).delete(&pod.object, grace).await?)
}

/// A cache that is behind may not show that the pod has finished, or is being deleted already, and then it stays.
async fn confirm_current(job: &Job, pod: &Pod) -> Result {
    let live = job.originals(Kind::POD).live(&job.key.namespace, &job.key.name).await?;
    if live.is_some_and(|live| live.version == pod.object.version) {
        Ok(())
    } else {
        Err(Error::Behind("the tenant's cache"))
    }
}

pub async fn evict(job: &Job, pod: &Pod, grace: i64) -> Result {
    confirm_current(job, pod).await?;
    delete_original(job, pod, Some(grace)).await
}

pub async fn delete_misplaced(job: &Job, pod: &Pod, copy: &Value) -> Result {
    confirm_current(job, pod).await?;
    let [bound, actual] = [&pod.value, copy].map(|pod| text(&pod["spec"]["nodeName"]));
    let message = format!(
        "The pod was bound to {bound} but runs on {actual}, so it is deleted. If this cluster has a scheduler, the operator needs --cordon-mirrors"
    );
    job.report(&pod.object, Reason::NodeMismatch, &message).await;
    delete_original(job, pod, None).await
}

pub async fn report_lost(job: &Job, pod: &Pod) -> Result {
    confirm_current(job, pod).await?;
    job.report(&pod.object, Reason::CopyLost, "The pod no longer exists on its node").await;
    delete_original(job, pod, Some(1)).await
}

pub async fn release(job: &Job, pod: &Pod) -> Result {
    confirm_no_copy(job, pod).await?;
    let farewell =
        job.pods.with_notes(&job.key, |notes| notes.farewell.clone()).map(|copy| copy.value()).transpose()?;
    let (pods, now) = (job.originals(Kind::POD), Timestamp::now());
    let last_known = |pod: &Value| match &farewell {
        Some(copy) => status::up(&job.rules.tenant, pod, copy, false),
        None => pod.clone(),
    };
    // The syncer forces a deletion only below, so this one is the tenant's own doing, and no disruption.
    let forced = pod.value["metadata"]["deletionGracePeriodSeconds"] == 0;
    let ended = |pod: Value| {
        let lost = status::has_started(&pod) && !forced;
        status::ended(pod, lost, now)
    };
    match job.converge(pods, Part::Status, &pod.value, |pod| ended(last_known(pod))).await {
        Err(error) if error.api().is_some_and(|error| error.code() == Some(422)) => {
            job.converge(pods, Part::Status, &pod.value, |pod| ended(pod.clone())).await?;
        }
        other => drop(other?),
    }
    if !forced {
        pods.delete(&pod.object, Some(0)).await?;
    }
    Ok(())
}

pub async fn confirm_no_copy(job: &Job, pod: &Pod) -> Result {
    match job.live_copy(&pod.object.uid).await? {
        Some(_) => Err(Error::Behind("the cache of copies")),
        None => Ok(()),
    }
}
