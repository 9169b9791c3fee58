//! A policy's copy, and the labels of the pods that it isolates.

use super::state::Policies;
use super::{barrier, set_up, translate};
use crate::api::{Kind, Object};
use crate::sync::{Error, Job, Result, down, ordering, report, slot};
use crate::translate::event::Reason;
use crate::translate::marks::Marks;
use crate::translate::names;

const KIND: Kind = Kind::NETWORK_POLICY;

pub async fn reconcile(job: &Job, policies: &Policies) -> Result {
    let result = send(job, policies).await;
    // After the copy, so that what a new policy allows is not cut off in between.
    ordering::pass_on(job, barrier::relabelling(&job.key.namespace));
    result
}

/// A refused update is not sent in pieces: a selector must never meet another version's rules.
async fn send(job: &Job, policies: &Policies) -> Result {
    let cx = &*job.cx;
    slot::cache(job, KIND, false)?;
    if job.original().await?.is_some_and(|original| !is_copied(job, &original)) {
        // A late watch can show a policy that was deleted before a pod which has gone ahead since.
        job.live_original().await?;
    }
    let exists = job.original().await?.is_some();
    if !exists {
        // Before the copy goes, for the same reason.
        ordering::pass_on(job, barrier::relabelling(&job.key.namespace));
    }
    // With something else in its copy's place, a policy is not in force. The end of that wakes this key.
    let Some(pair) = down::pair(job, true).await? else { return if exists { Err(Error::Waiting) } else { Ok(()) } };
    let services = set_up::services(cx, policies.name_servers).await?;
    let desired = translate::desired(&cx.rules, &set_up::with_cluster_ips(cx, &services), &services, &pair.value);
    let sent = down::send_quietly(job, &pair, &desired.copy, |body| body).await;
    report::removed(job, &pair.original, &desired).await;
    report::refusal(job, &pair.original, sent).await?;
    if has_strangers(job) {
        let message = "The super cluster has a further policy for this namespace, which may allow what this one denies. Ask the operator";
        report::event(job, &pair.original, Reason::NoEffect, message).await;
    }
    Ok(())
}

fn is_copied(job: &Job, original: &Object) -> bool {
    let copy = job.cx.caches.peek_copy(KIND, &original.namespace, &names::copy_name(KIND, &original.name));
    let pair = copy.and_then(|copy| copy.value().ok().zip(original.value().ok()));
    pair.is_some_and(|(copy, original)| translate::is_made_from(&copy, &original))
}

/// Whether some policy is not the syncer's, and allows anything.
fn has_strangers(job: &Job) -> bool {
    let policies = job.cx.caches.copies(KIND, &job.key.namespace).map(|copies| copies.all()).unwrap_or_default();
    let mut strangers = policies.iter().filter(|it| !Marks::of(it).belong_to(&job.cx.rules.tenant));
    strangers.any(|it| it.value().is_ok_and(|it| it["spec"].get("ingress").or(it["spec"].get("egress")).is_some()))
}
