//! Making a pod's copy, after everything that must be there first.

use super::decide::{self, Facts, Step};
use super::gate::check::Gate;
use super::notes::Spare;
use super::original::Pod;
use super::settled::Settled;
use super::translate::{self, Surroundings, projections, update, waiting};
use super::{facts, notes, placement, references, tokens};
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::kinds::{claim, network_policy, node, quota, service};
use crate::sync::inspect::Fit;
use crate::sync::slot::{self, OurCopy, Slot};
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, both, data, obstacles, report, super_namespace};
use crate::translate::Desired;
use crate::translate::event::{self, Reason};
use crate::translate::json::{items, text};
use jiff::Timestamp;
use serde_json::Value;

/// Makes the copy, or says in the pod's status why not. `is_blocked` says that something else has the copy's name.
pub async fn create(job: &Job, pod: &Pod, is_blocked: bool) -> Result {
    if job.cx.rules.nodes.tenant_schedules && node::node_of(&pod.object).is_none() {
        return Ok(());
    }
    let uid = &pod.object.uid;
    if notes::with(&job.cx, uid, |notes| notes.refusal_shown_at.take()) == Some(pod.object.version) {
        return Err(Error::StillRefused);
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
    let tokens = tokens::key(&job.key.namespace, &job.key.name, uid);
    if report::is_written(job, &obstacle.event)
        && !job.cx.queue.is_awaited(&tokens)
        && notes::with(&job.cx, uid, |notes| notes.spares_tokens.replace(Spare::Waits)).is_none()
    {
        job.cx.queue.add(tokens, Priority::Fresh);
    }
    let shown = show(job, pod, obstacle.reason, &obstacle.message).await;
    if let Some(stored) =
        shown.as_ref().ok().and_then(Option::as_ref).filter(|_| attempt.as_ref().is_err_and(Error::is_refusal))
    {
        let version = text(&stored["metadata"]["resourceVersion"]).parse().ok();
        notes::with(&job.cx, uid, |notes| notes.refusal_shown_at = version);
    }
    both(attempt, shown.map(drop))
}

/// Says so if finalizers hold the copy of an earlier pod of this name. Any other is gone in a moment.
pub async fn wait_for_name(job: &Job, pod: &Pod, orphan: &OurCopy) -> Result {
    let is_held = orphan.object.deleting && !items(&orphan.object.value()?["metadata"]["finalizers"]).is_empty();
    if !is_held || decide::without_copy(&Facts::of(&pod.value)) != Step::Create {
        return Ok(());
    }
    let (reason, message) = (
        Reason::WaitingForDependency,
        "The pod waits for the super cluster to finish deleting an earlier pod of this name",
    );
    report::event(job, &pod.object, reason, message).await;
    show(job, pod, reason, message).await.map(drop)
}

/// Says in the pod's status why it has no copy. Returns the pod as stored, if that took a write.
async fn show(job: &Job, pod: &Pod, reason: Reason, message: &str) -> Result<Option<Value>> {
    let plan = |pod: &Value| waiting::show(pod, reason, message, Timestamp::now());
    write::converge(job, job.originals(Kind::POD), Part::Status, &pod.value, plan).await
}

async fn attempt(job: &Job, pod: &Pod) -> Result {
    if let Some(node) = facts::daemon_node(&pod.value) {
        placement::require_lasting_mirror(job, pod, node).await?;
    }
    let namespace = super_namespace::ready(job);
    if let (Err(_), Some(obstacle)) = (&namespace, obstacles::of(&job.cx, &super_namespace::key(&job.key.namespace))) {
        let message = format!("The pod waits for its namespace: {}", obstacle.message);
        report::event(job, &pod.object, Reason::WaitingForDependency, &message).await;
    }
    let (namespace, copies) = (namespace?, slot::destination(job, Kind::POD)?);
    let runtime_class = placement::runtime_class(job, pod).await?;
    let desired = |api_ip: Option<&str>| {
        let zone_label = node::all_have_zones(&job.cx).then_some(node::ZONE);
        let surroundings = Surroundings { api_ip, super_namespace_uid: &namespace.uid, zone_label, runtime_class };
        let mut desired = translate::desired(&job.cx.rules, &pod.value, surroundings);
        network_policy::label(&job.cx, &job.key.namespace, &mut desired.copy);
        Desired { copy: update::initial(desired.copy), ..desired }
    };
    if job.cx.rules.nodes.tenant_schedules {
        placement::require_open_node(job, pod, &desired(None).copy).await?;
    }
    let shown = waiting::shown(&pod.value);
    if let Some((Reason::CopyRefused, message)) = shown {
        rehearse(job, pod, &desired(service::api_ip(&job.cx).as_deref()), message).await?;
    }
    let mut gate = Gate::new(job, pod, "");
    let checked = check(job, pod, &mut gate, shown.is_some()).await;
    let is_first_wait = gate.is_first_look() && shown.is_none();
    if let Err(held) = gate.pass(checked) {
        if is_first_wait && matches!(held, Error::Waiting) {
            quota::rehearse_ahead(&job.cx, &job.key, || desired(api_ip(job).ok().flatten().as_deref()).copy).await;
        }
        return Err(held);
    }
    let api_ip = api_ip(job)?;

    if !notes::with(&job.cx, &pod.object.uid, |notes| std::mem::take(&mut notes.never_copied)) {
        // It may have had a copy before, and started, and the cache may not show that yet.
        let live = job.live_original().await?.filter(|live| live.uid == pod.object.uid);
        let live = live.map(|live| live.value()).transpose()?;
        if live.is_none_or(|live| decide::without_copy(&Facts::of(&live)) != Step::Create) {
            return Err(Error::Behind("the tenant's cache"));
        }
    }
    notes::with(&job.cx, &pod.object.uid, |notes| notes.final_copy = None);
    let desired = desired(api_ip.as_deref());
    report::removed(job, &pod.object, &desired).await;
    let stored = report::refusal(job, &pod.object, write::create(&copies, &desired.copy).await).await?;
    let stored = stored.value()?;
    report::dropped(job, &pod.object, &desired.copy, &stored).await;
    if let Some(settled) = Settled::on_new(&job.cx.rules.tenant, &pod.value, &desired, &stored) {
        job.hand_on(settled);
    }
    Ok(())
}

/// The ClusterIP at which pods reach the tenant's API server, unless a flag gives another address.
fn api_ip(job: &Job) -> Result<Option<String>> {
    let of_copy = || service::api_ip(&job.cx).ok_or(Error::Behind("the API server's Service"));
    job.cx.rules.api_address.is_none().then(of_copy).transpose()
}

/// Fails if a dry run is refused in the same words as the last attempt, which spares its reads and tokens. Any other
/// refusal may be for the very lack of those.
async fn rehearse(job: &Job, pod: &Pod, desired: &Desired, last_message: &str) -> Result {
    let rehearsal = slot::destination(job, Kind::POD)?.dry_run_create(&job.key.name, &desired.copy).await;
    match rehearsal.map_err(Error::from) {
        Err(error) if event::shortened(&report::refusal_message(job, &error)) == last_message => {
            notes::with(&job.cx, &pod.object.uid, |notes| notes.waits.clear());
            report::refusal(job, &pod.object, Err(error)).await
        }
        _ => Ok(()),
    }
}

/// The tokens are asked for beside the reads, or last for a pod that `has_waited` and may well go on doing so.
async fn check(job: &Job, pod: &Pod, gate: &mut Gate<'_>, has_waited: bool) -> Result {
    let needs_tokens = !projections::requests(&pod.value["spec"]).is_empty();
    let tokens: Option<Key> = needs_tokens.then(|| tokens::key(&job.key.namespace, &job.key.name, &pod.object.uid));
    if let Some(tokens) = tokens.as_ref().filter(|_| !has_waited) {
        gate.require_tokens(tokens).await;
    }
    check_others(job, pod, gate).await?;
    if let Some(tokens) = tokens.as_ref().filter(|_| has_waited && gate.is_open()) {
        gate.require_tokens(tokens).await;
    }
    Ok(())
}

async fn check_others(job: &Job, pod: &Pod, gate: &mut Gate<'_>) -> Result {
    gate.require_policies().await;
    gate.require_all(&references::of(&pod.value)).await?;
    if api_ip(job).is_err() {
        let why = || "The pod waits for the copy of Service default/kubernetes".to_owned();
        gate.hold_quietly(&service::api_key(), Reason::WaitingForDependency, why).await;
    }
    if pod.value["spec"]["enableServiceLinks"] != false {
        service::without_copies(&job.cx, &job.key.namespace).iter().for_each(|key| gate.prefer_service(key));
    }
    for (claim, is_ephemeral) in translate::claims(&pod.value) {
        require_claim(job, pod, gate, &claim, is_ephemeral).await?;
    }
    Ok(())
}

/// A copy of that name may hold other data than the tenant shows for the claim, now or once it is bound.
async fn require_claim(job: &Job, pod: &Pod, gate: &mut Gate<'_>, name: &str, is_ephemeral: bool) -> Result {
    let key = job.key.sibling(Kind::CLAIM, name);
    let (claim, slot) = data::look_up(job, &key).await?;
    let is_own = |claim: &Object| {
        claim.value().is_ok_and(|claim| {
            items(&claim["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == *pod.object.uid)
        })
    };
    let waits = |state: &str| format!("The pod waits for PersistentVolumeClaim {name}, {state}");
    let reason = Reason::WaitingForDependency;
    let Some(claim) = claim.filter(|claim| !claim.deleting && (!is_ephemeral || is_own(claim))) else {
        match is_ephemeral {
            true => gate.hold_quietly(&key, reason, || waits("which has not been made for it")).await,
            false => gate.hold(&key, reason, &waits("which does not exist")).await,
        }
        return Ok(());
    };
    let (value, copy) = match &slot {
        Slot::Ours(copy) if copy.of == *claim.uid => (claim.value()?, Some(copy.object.value()?)),
        _ => (claim.value()?, None),
    };
    if copy.as_ref().is_none_or(|copy| claim::fit(&value, copy) != Fit::Settled) {
        claim::bind_for_pod(job, &value, copy.as_ref()).await?;
        let is_taken = copy.is_none() && matches!(slot, Slot::Ours(_));
        let state =
            if is_taken { "whose name holds an earlier claim's data" } else { "which has no volume: see its Events" };
        gate.hold_quietly(&key, reason, || waits(state)).await;
    } else if let Slot::Ours(copy) = &slot {
        claim::mark_used(copy).await?;
    }
    Ok(())
}
