//! Making a pod's copy, after everything that must be there first.

use super::Pod;
use super::gate::Gate;
use crate::api::Kind;
use crate::sync::job::{self, Job, Slot};
use crate::sync::{Error, Result, claim, service, token};
use crate::translate::event::Reason;
use crate::translate::json::items;
use crate::translate::pod::{self, Surroundings, update};
use crate::translate::{self, references};

pub async fn create(job: &Job, pod: &Pod) -> Result {
    if let Err(refusal) = pod::admit(&job.rules.policy, &pod.value) {
        job.report(&pod.object, Reason::PolicyRefused, &refusal.0).await;
        return Ok(());
    }
    let (namespace, copies) = (job.ready_namespace()?, job.destination(Kind::POD)?);
    let mut gate = Gate::new(job, pod, String::new());
    let checked = check(job, pod, &mut gate).await;
    gate.pass(checked)?;
    let api_ip = job
        .rules
        .api_address
        .is_none()
        .then(|| job.api_ip().ok_or(Error::Behind("the API server's Service")))
        .transpose()?;

    if !job.pods.with_notes(&job.key, |notes| std::mem::take(&mut notes.newborn)) {
        // It may have had a copy before, and started, and the cache may not show that yet.
        let live = job.originals(Kind::POD).live(&job.key.namespace, &job.key.name).await?;
        let unchanged = |live: &crate::api::Object| live.uid == pod.object.uid && !live.deleting;
        if !live.filter(unchanged).is_some_and(|live| live.value().is_ok_and(|live| !pod::status::has_started(&live))) {
            return Err(Error::Behind("the tenant's cache"));
        }
    }
    job.pods.with_notes(&job.key, |notes| notes.farewell = None);
    let surroundings = Surroundings { api_ip: api_ip.as_deref(), super_namespace_uid: &namespace.uid };
    let mut wish = pod::wish(&job.rules, &pod.value, surroundings);
    wish.copy = update::initial(wish.copy);
    job.report_removed(&pod.object, &wish).await;
    let stored = job.reported(&pod.object, job::create(&copies, &wish.copy).await).await?;
    job.report_dropped(&pod.object, &wish.copy, &stored.value()?).await;
    Ok(())
}

async fn check(job: &Job, pod: &Pod, gate: &mut Gate<'_>) -> Result {
    if !translate::token::requests(&pod.value["spec"]).is_empty() {
        gate.require_tokens(&token::key(&job.key.namespace, &job.key.name, &pod.object.uid)).await;
    }
    gate.require_all(&references::of(Kind::POD, &pod.value)).await?;
    if job.rules.api_address.is_none() && job.api_ip().is_none() {
        let why = || "The pod waits for the copy of Service default/kubernetes".to_owned();
        gate.hold_quietly(&service::api_key(), Reason::WaitingForDependency, why).await;
    }
    if pod.value["spec"]["enableServiceLinks"] != false {
        for original in job.originals(Kind::SERVICE).in_namespace(&job.key.namespace) {
            let key = job.key.sibling(Kind::SERVICE, original.name.clone());
            if !service::is_api(&key) && job.copies.peek(Kind::SERVICE, &key.namespace, &key.name).is_none() {
                gate.prefer_service(&key);
            }
        }
    }
    for (claim, is_ephemeral) in pod::claims(&pod.value) {
        require_claim(job, pod, gate, &claim, is_ephemeral).await?;
    }
    Ok(())
}

/// A copy of that name may hold the data of an earlier claim, so the pod waits for this very claim's.
async fn require_claim(job: &Job, pod: &Pod, gate: &mut Gate<'_>, name: &str, is_ephemeral: bool) -> Result {
    let key = job.key.sibling(Kind::CLAIM, name);
    let (claim, slot) = claim::look_up(job, &key).await?;
    let is_own = |claim: &crate::api::Object| {
        claim.value().is_ok_and(|claim| {
            items(&claim["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == *pod.object.uid)
        })
    };
    let waits = |state: &str| format!("The pod waits for PersistentVolumeClaim {name}, {state}");
    let reason = Reason::WaitingForDependency;
    match (claim.filter(|claim| !claim.deleting && (!is_ephemeral || is_own(claim))), slot) {
        (Some(claim), Slot::Ours(copy)) if copy.of == *claim.uid => {}
        (Some(_), Slot::Ours(copy)) if !copy.object.deleting => {
            gate.hold(&key, reason, &waits("whose name holds an earlier claim's data")).await
        }
        (Some(_), _) => gate.hold_quietly(&key, reason, || waits("which has no volume: see its Events")).await,
        (None, _) if is_ephemeral => gate.hold_quietly(&key, reason, || waits("which has not been made for it")).await,
        (None, _) => gate.hold(&key, reason, &waits("which does not exist")).await,
    }
    Ok(())
}
