//! The ends of a pod. The tenant's pod disappears only after its copy has, with its final status reported first.

use super::decide::Facts;
use super::state::Pod;
use super::translate::status;
use crate::api::{self, Kind, Object};
use crate::engine::Priority;
use crate::kinds::node::{self, Presence};
use crate::sync::slot::{self, OurCopy};
use crate::sync::write::{self, Part};
use crate::sync::{Job, Result, proof, report};
use crate::translate::event::Reason;
use crate::translate::json::text;
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

const SECOND_STEP_TIME: Duration = Duration::from_secs(2);

/// The tenant's pod went without waiting for its copy, so it was forced, and the copy is too.
pub async fn delete_orphan(job: &Job, orphan: &OurCopy) -> Result {
    let value = orphan.object.value()?;
    if Facts::of(&value).is_half_deleted() {
        return finish_deletion(job, orphan).await;
    }
    if value["metadata"]["deletionGracePeriodSeconds"] == 0 {
        return Ok(());
    }
    proof::gone(job, Kind::POD, &job.key.name, &orphan.of).await?;
    Ok(orphan.cache.delete(&orphan.object, Some(0)).await?)
}

/// An API server first marks a pod, and then removes it. This repeats a request that has stopped in between.
pub async fn finish_deletion(job: &Job, copy: &OurCopy) -> Result {
    let overdue = copy.object.seen + SECOND_STEP_TIME;
    if Instant::now() < overdue {
        job.cx.queue.add_at(job.key.clone(), overdue, Priority::Background);
        return Ok(());
    }
    Ok(copy.cache.delete(&copy.object, Some(0)).await?)
}

/// Ends a copy that must not run. The tenant keeps its pod.
pub async fn remove_copy(job: &Job, pod: &Pod, copy: &OurCopy, grace: Option<i64>) -> Result {
    // A stale list, or a standby's cache, can show a copy from before the status that the tenant has.
    tokio::try_join!(confirm_original(job, pod), slot::confirm_object(&copy.cache, &copy.object))?;
    job.cx.pairing.confirm_tenant().await?;
    Ok(copy.cache.delete(&copy.object, grace).await?)
}

/// Starts the deletion of the tenant's pod. From here it ends as if the tenant had deleted it.
async fn delete_original(job: &Job, pod: &Pod, grace: Option<i64>) -> Result {
    Ok(job.originals(Kind::POD).delete(&pod.object, grace).await?)
}

/// A cache that is behind may not show that the pod has finished, or is being deleted already, and then it stays.
async fn confirm_original(job: &Job, pod: &Pod) -> Result<Object> {
    slot::confirm_object(job.originals(Kind::POD), &pod.object).await
}

pub async fn evict(job: &Job, pod: &Pod, grace: i64) -> Result {
    confirm_original(job, pod).await?;
    delete_original(job, pod, Some(grace)).await
}

pub async fn delete_misplaced(job: &Job, pod: &Pod, copy: &Value) -> Result {
    confirm_original(job, pod).await?;
    let [bound, actual] = [&pod.value, copy].map(|pod| text(&pod["spec"]["nodeName"]));
    let message = format!(
        "The pod was bound to {bound} but runs on {actual}, so it is deleted. If this cluster has a scheduler, the operator needs --cordon-mirrors"
    );
    report::event(job, &pod.object, Reason::NodeMismatch, &message).await;
    delete_original(job, pod, None).await
}

pub async fn report_lost(job: &Job, pod: &Pod) -> Result {
    // On any other Node it is not this syncer's pod. The tenant itself deletes the pods of one that has gone.
    let node = text(&pod.value["spec"]["nodeName"]);
    if !matches!(pod.nodes.presence(job, node)?, Presence::Mirror | Presence::Retiring) {
        return Err(node::wait_for_change(job, node));
    }
    confirm_original(job, pod).await?;
    job.cx.pairing.confirm_both().await?;
    report::event(job, &pod.object, Reason::CopyLost, "The pod no longer exists on its node").await;
    delete_original(job, pod, Some(1)).await
}

pub async fn release(job: &Job, pod: &Pod) -> Result {
    // A real node's kubelet ends its own pods.
    let node = text(&pod.value["spec"]["nodeName"]);
    if status::has_started(&pod.value) && pod.nodes.presence(job, node)? == Presence::Foreign {
        return Err(node::wait_for_change(job, node));
    }
    slot::require_no_copy(job, &pod.object.uid).await?;
    let final_copy = pod.notes.final_copy.borrow().as_ref().map(|copy| copy.value()).transpose()?;
    let (pods, now) = (job.originals(Kind::POD), Timestamp::now());
    let last_known = |pod: &Value| match &final_copy {
        Some(copy) => status::up(&job.cx.rules.tenant, pod, copy, false),
        None => pod.clone(),
    };
    // The syncer forces a deletion only below, so this one is the tenant's own doing, and no disruption.
    let forced = pod.value["metadata"]["deletionGracePeriodSeconds"] == 0;
    let ended = |pod: Value| {
        let lost = status::has_started(&pod) && !forced;
        status::ended(pod, lost, now)
    };
    match write::converge(job, pods, Part::Status, &pod.value, |pod| ended(last_known(pod))).await {
        Err(error) if error.api().is_some_and(api::Error::is_invalid) => {
            write::converge(job, pods, Part::Status, &pod.value, |pod| ended(pod.clone())).await?;
        }
        other => drop(other?),
    }
    if !forced || Facts::of(&pod.value).is_half_deleted() {
        pods.delete(&pod.object, Some(0)).await?;
    }
    Ok(())
}
