//! A pod and its copy, side by side: changes go down; the node and the status come up.

use super::original::Pod;
use super::translate::{self, Surroundings, projections, status, update, waiting};
use super::{binding, gate, tokens};
use crate::api::{self, Kind, Object};
use crate::engine::Priority;
use crate::kinds::network_policy;
use crate::sync::slot::OurCopy;
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, both, piecemeal, report};
use crate::translate::json::{each_mut, take, text};
use crate::translate::names;
use serde_json::Value;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// The paths in a status that this tenant's API server does not know.
#[derive(Default)]
struct UnknownFields(RefCell<BTreeSet<String>>);

pub async fn follow(job: &Job, pod: &Pod, copy: &OurCopy, mut live: Value) -> Result {
    keep_tokens(job, pod, &live);
    let mut refused = Vec::new();
    let sent = send_changes(job, pod, copy, &mut live, &mut refused).await;
    let down = both(sent, send_gates(job, pod, copy, &live).await);
    let up = match binding::require(job, pod, text(&live["spec"]["nodeName"])).await {
        Ok(()) => bring_status(job, &pod.value, &live, down.is_ok(), &refused).await,
        Err(unbound) => Err(unbound),
    };
    both(both(down, up), if refused.is_empty() { Ok(()) } else { Err(Error::StillRefused) })
}

/// The token Secret may have been deleted while the syncer was away, or be from before the pod had its node.
fn keep_tokens(job: &Job, pod: &Pod, copy: &Value) {
    let Some(uid) = projections::mounted_uid(copy) else { return };
    let priority = match job.cx.caches.peek_copy(Kind::SECRET, &job.key.namespace, &names::token_secret(uid)) {
        None => Priority::Background,
        // The kubelet is about to mount it.
        Some(secret) if pod.value["spec"]["nodeName"].is_string() && tokens::lacks_node(&secret) => Priority::Urgent,
        Some(_) => return,
    };
    let tokens = tokens::key(&job.key.namespace, &job.key.name, uid);
    // After a failure it has its own time to try again.
    if job.cx.obstacle_of(&tokens).is_none() {
        job.cx.queue.add(tokens, priority);
    }
}

/// The name of an ephemeral container that the super cluster has refused, and why.
type RefusedContainer = (String, String);

/// Each kind of change has a write of its own, and one that is refused holds up no other.
async fn send_changes(
    job: &Job,
    pod: &Pod,
    copy: &OurCopy,
    live: &mut Value,
    refused: &mut Vec<RefusedContainer>,
) -> Result {
    let mut desired = translate::desired(&job.cx.rules, &pod.value, Surroundings::default());
    network_policy::label(&job.cx, &job.key.namespace, &mut desired.copy);
    // A resize is on record before it is made, or one that the tenant takes back at the wrong moment would stay.
    let merged = merge(job, pod, copy, &desired.copy, live).await;
    let resized = match update::resize(live, &desired.copy) {
        Some(next) => match replace_part(job, pod, copy, "resize", &next, live).await {
            Ok(()) => merge(job, pod, copy, &desired.copy, live).await,
            Err(refusal) if refusal.is_refusal() => {
                let stored =
                    piecemeal::send(&copy.cache, Part::Through("resize"), update::SPLITTING, live, &next, |body| body)
                        .await;
                both(Err(refusal), stored.and_then(|stored| take_in(stored, live)))
            }
            failed => failed,
        },
        None => Ok(()),
    };
    report::removed(job, &pod.object, &desired).await;
    let mut debugged = Ok(());
    for container in Vec::from_iter(update::new_ephemeral_containers(live, &pod.value).cloned()) {
        match add_ephemeral_container(job, pod, copy, &desired.copy, live, &container).await {
            Err(error) if error.is_refusal() => {
                refused.push((text(&container["name"]).into(), report::refusal_message(job, &error)))
            }
            added => debugged = both(debugged, added),
        }
    }
    both(both(resized, merged), debugged)
}

async fn send_gates(job: &Job, pod: &Pod, copy: &OurCopy, live: &Value) -> Result {
    if pod.value["spec"].get("readinessGates").is_some() {
        write::converge(job, &copy.cache, Part::Status, live, |live| status::gates_down(&pod.value, live)).await?;
    }
    Ok(())
}

async fn merge(job: &Job, pod: &Pod, copy: &OurCopy, desired: &Value, live: &mut Value) -> Result {
    let plan = |live: &Value| update::merge(live, desired, update::resize(live, desired).is_none());
    match report::refusal(job, &pod.object, write::converge(job, &copy.cache, Part::Body, live, plan).await).await {
        Ok(Some(stored)) => {
            report::dropped(job, &pod.object, &plan(live), &stored).await;
            *live = stored;
            Ok(())
        }
        Err(refusal) if refusal.is_refusal() => {
            take_in(
                piecemeal::send(&copy.cache, Part::Body, update::SPLITTING, live, &plan(live), |body| body).await?,
                live,
            )?;
            Err(refusal)
        }
        other => other.map(drop),
    }
}

fn take_in(stored: Option<Object>, live: &mut Value) -> Result {
    if let Some(stored) = stored {
        *live = stored.value()?;
    }
    Ok(())
}

/// One at a time: a container can never be taken out again, so a refused one would hold back all later ones.
async fn add_ephemeral_container(
    job: &Job,
    pod: &Pod,
    copy: &OurCopy,
    desired: &Value,
    live: &mut Value,
    container: &Value,
) -> Result {
    gate::pass_container(job, pod, container).await?;
    let next = update::add_ephemeral_container(live, desired, &container["name"]);
    replace_part(job, pod, copy, "ephemeralcontainers", &next, live).await
}

async fn replace_part(
    job: &Job,
    pod: &Pod,
    copy: &OurCopy,
    part: &'static str,
    next: &Value,
    live: &mut Value,
) -> Result {
    let written = write::replace(&copy.cache, Part::Through(part), next).await.map_err(|mut error| {
        // A server that lacks the subresource answers 404, about nothing in particular.
        if let Error::Api(api::Error::Answer(answer)) = &mut error
            && answer.code == 404
            && answer.is_status
            && answer.subject.is_empty()
        {
            (answer.code, answer.message) = (422, format!("it has no pods/{part} subresource"));
        }
        error
    });
    *live = report::refusal(job, &pod.object, written).await?.value()?;
    report::dropped(job, &pod.object, next, live).await;
    Ok(())
}

/// Compares with the tenant's live status, which its node controller may have changed.
pub async fn bring_status(job: &Job, pod: &Value, copy: &Value, current: bool, refused: &[RefusedContainer]) -> Result {
    let explained = |pod: &'_ Value| (!refused.is_empty()).then(|| waiting::show_containers(pod, refused));
    let target = status::due(&job.cx.rules.tenant, explained(pod).as_ref().unwrap_or(pod), copy, current);
    if *known_to_tenant(job, &target) == pod["status"] {
        return Ok(());
    }
    let (pods, next) = (job.originals(Kind::POD), status::with_status(pod, copy, target));
    let target = &next["status"];
    let again = |stored: &Value| {
        (stored["status"] != *target).then(|| {
            job.cx.memory::<UnknownFields>().0.borrow_mut().extend(status::unknown_fields(target, &stored["status"]));
            status::up(&job.cx.rules.tenant, explained(stored).as_ref().unwrap_or(stored), copy, current)
        })
    };
    match write::converge_on(job, pods, Part::Status, pod, &next, again).await {
        Err(error) if error.api().is_some_and(api::Error::is_invalid) => {
            tracing::debug!(error = error.to_string(), "the tenant takes only part of the status");
            let basic = |pod: &Value| status::basic(pod, target);
            write::converge(job, pods, Part::Status, pod, basic).await.map(drop)
        }
        written => written.map(drop),
    }
}

/// Without this, a restart would offer an older tenant the same unknown fields again, for every pod.
fn known_to_tenant<'a>(job: &Job, status: &'a Value) -> Cow<'a, Value> {
    let mut status = Cow::Borrowed(status);
    for path in job.cx.memory::<UnknownFields>().0.borrow().iter() {
        let (parent, field) = path.rsplit_once('/').unwrap_or(("", path));
        each_mut(status.to_mut(), parent, &mut |holder| drop(take(holder, field)));
    }
    status
}
