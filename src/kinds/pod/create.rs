//! Making a pod's copy, after everything that must be there first.

use super::decide::{self, Facts, Step};
use super::notes::Spare;
use super::state::Pod;
use super::translate::{self, Surroundings, update, waiting};
use super::{facts, gate, placement, tokens};
use crate::api::Kind;
use crate::engine::Priority;
use crate::kinds::{node, service};
use crate::sync::slot::{self, OurCopy};
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, both, report, super_namespace};
use crate::translate::Desired;
use crate::translate::event::{self, Reason};
use crate::translate::json::items;
use jiff::Timestamp;
use serde_json::Value;

/// Makes the copy, or says in the pod's status why not. `is_blocked` says that something else has the copy's name.
pub async fn create(job: &Job, pod: &Pod, is_blocked: bool) -> Result {
    if job.cx.rules.nodes.tenant_schedules && node::node_of(&pod.object).is_none() {
        return Ok(());
    }
    let attempt = match translate::admit(&job.cx.rules.policy, &pod.value) {
        _ if is_blocked => {
            report::blocked(job, &pod.object).await;
            Ok(())
        }
        Err(refusal) => {
            report::event(job, &pod.object, Reason::PolicyRefused, &refusal.0).await;
            Ok(())
        }
        Ok(()) => attempt(job, pod).await,
    };
    let has_copy = job.cx.caches.peek_copy(Kind::POD, &job.key.namespace, &job.key.name).is_some() && !is_blocked;
    let Some(obstacle) = job.obstacle().filter(|_| !has_copy) else { return attempt };

    // Its tokens would take up the quota on Secrets for as long as it waits. They go once an Event says why.
    let tokens = tokens::key(&job.key.namespace, &job.key.name, &pod.object.uid);
    if report::is_written(job, &obstacle.event)
        && !job.cx.queue.is_awaited(&tokens)
        && pod.notes.spares_tokens.replace(Some(Spare::Waits)).is_none()
    {
        job.cx.queue.add(tokens, Priority::Fresh);
    }
    both(attempt, show(job, pod, obstacle.reason, &obstacle.message).await)
}

/// Says so if finalizers hold the copy of an earlier pod of this name. Any other is gone in a moment.
pub async fn wait_for_name(job: &Job, pod: &Pod, orphan: &OurCopy) -> Result {
    let is_held = orphan.object.deleting && !items(&orphan.object.value()?["metadata"]["finalizers"]).is_empty();
    if !is_held || decide::without_copy(&Facts::of(&pod.value)) != Step::Create {
        return Ok(());
    }
    let message = "The pod waits for the super cluster to finish deleting an earlier pod of this name";
    report::event(job, &pod.object, Reason::WaitingForDependency, message).await;
    show(job, pod, Reason::WaitingForDependency, message).await
}

/// Says in the pod's status why it has no copy.
async fn show(job: &Job, pod: &Pod, reason: Reason, message: &str) -> Result {
    let plan = |pod: &Value| waiting::show(pod, reason, message, Timestamp::now());
    write::converge(job, job.originals(Kind::POD), Part::Status, &pod.value, plan).await.map(drop)
}

async fn attempt(job: &Job, pod: &Pod) -> Result {
    if let Some(node) = facts::daemon_node(&pod.value) {
        placement::require_lasting_mirror(job, pod, node).await?;
    }
    let namespace = super_namespace::ready(job);
    if let (Err(_), Some(obstacle)) = (&namespace, job.cx.obstacle_of(&super_namespace::key(&job.key.namespace))) {
        let message = format!("The pod waits for its namespace: {}", obstacle.message);
        report::event(job, &pod.object, Reason::WaitingForDependency, &message).await;
    }
    let (namespace, copies) = (namespace?, slot::destination(job, Kind::POD)?);
    let runtime_class = placement::runtime_class(job, pod).await?;
    let desired = |api_ip: Option<&str>| {
        let zone_label = pod.nodes.zone_label();
        let surroundings = Surroundings { api_ip, super_namespace_uid: &namespace.uid, zone_label, runtime_class };
        let mut desired = translate::desired(&job.cx.rules, &pod.value, surroundings);
        pod.policies.label(&job.cx, &job.key.namespace, &mut desired.copy);
        Desired { copy: update::initial(desired.copy), ..desired }
    };
    if job.cx.rules.nodes.tenant_schedules {
        placement::require_open_node(job, pod, &desired(None).copy).await?;
    }
    if let Some((Reason::CopyRefused, message)) = waiting::shown(&pod.value) {
        dry_run(job, pod, &desired(service::api_ip(&job.cx).as_deref()), message).await?;
    }
    gate::pass(job, pod).await?;
    let api_ip = api_ip(job)?;

    if !pod.notes.never_copied.take() {
        // It may have had a copy before, and started, and the cache may not show that yet.
        let live = job.live_original().await?.filter(|live| live.uid == pod.object.uid);
        let live = live.map(|live| live.value()).transpose()?;
        if live.is_none_or(|live| decide::without_copy(&Facts::of(&live)) != Step::Create) {
            return Err(Error::Behind("the tenant's cache"));
        }
    }
    pod.notes.final_copy.take();
    let desired = desired(api_ip.as_deref());
    // With no await in between, or a new policy could miss both this pod's label and its write.
    let created = write::create(&copies, &desired.copy).await;
    report::removed(job, &pod.object, &desired).await;
    let stored = report::refusal(job, &pod.object, created).await?;
    report::dropped(job, &pod.object, &desired.copy, &stored.value()?).await;
    Ok(())
}

/// The ClusterIP at which pods reach the tenant's API server, unless a flag gives another address.
fn api_ip(job: &Job) -> Result<Option<String>> {
    let of_copy = || service::api_ip(&job.cx).ok_or(Error::Behind("the API server's Service"));
    job.cx.rules.api_address.is_none().then(of_copy).transpose()
}

/// Fails if a dry run is refused in the same words as the last attempt, which spares its reads and tokens. Any other
/// refusal may be for the very lack of those.
async fn dry_run(job: &Job, pod: &Pod, desired: &Desired, last_message: &str) -> Result {
    let tried = slot::destination(job, Kind::POD)?.dry_run_create(&job.key.name, &desired.copy).await;
    match tried.map_err(Error::from) {
        Err(error) if event::shortened(&report::refusal_message(job, &error)) == last_message => {
            pod.notes.waits.take();
            report::refusal(job, &pod.object, Err(error)).await
        }
        _ => Ok(()),
    }
}
