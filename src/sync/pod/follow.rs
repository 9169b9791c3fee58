//! A pod and its copy, side by side: changes go down; the node and the status come up.

use super::Pod;
use super::gate::Gate;
use super::settled::Settled;
use crate::api::{Kind, Write};
use crate::engine::Priority;
use crate::sync::error::both;
use crate::sync::job::{Copy, Job, Part};
use crate::sync::{Error, Result, node, token};
use crate::translate::json::{each_mut, take, text};
use crate::translate::pod::{self, Surroundings, status, update};
use crate::translate::{self, names, references};
use serde_json::{Value, json};

pub async fn follow(job: &Job, pod: &Pod, copy: &Copy, mut live: Value, last: Option<Settled>) -> Result {
    keep_tokens(job, &live);
    let settled = Settled::on(&pod.value, &live);
    let sent = match last {
        Some(last) if last.has_basis_of(settled) => Ok(true),
        _ => send_changes(job, pod, copy, &mut live).await,
    };
    let is_settled = matches!(sent, Ok(true));
    let down = both(sent.map(drop), send_gates(job, pod, copy, &live).await);
    let up = match bind(job, pod, text(&live["spec"]["nodeName"])).await {
        Ok(()) => bring_status(job, &pod.value, &live, down.is_ok()).await,
        Err(unbound) => Err(unbound),
    };
    if is_settled {
        let settled = match (&down, &up) {
            (Ok(()), Ok(Some(stored))) => settled.after_status(stored, &live),
            _ => settled,
        };
        job.pods.settled.lock().insert(job.key.clone(), settled);
    }
    both(down, up.map(drop))
}

/// The token Secret may have been deleted while the syncer was away.
fn keep_tokens(job: &Job, copy: &Value) {
    let Some(uid) = translate::token::mounted_uid(copy) else { return };
    if job.copies.peek(Kind::SECRET, &job.key.namespace, &names::token_secret(uid)).is_none() {
        job.queue.add(token::key(&job.key.namespace, &job.key.name, uid), Priority::Background);
    }
}

/// Each kind of change has a write of its own, and one that is refused holds up no other.
/// Returns whether there was nothing to send or to say.
async fn send_changes(job: &Job, pod: &Pod, copy: &Copy, live: &mut Value) -> Result<bool> {
    let version = live["metadata"]["resourceVersion"].clone();
    let wish = pod::wish(&job.rules, &pod.value, Surroundings::default());
    // A resize is on record before it is made, or one that the tenant takes back at the wrong moment would stay.
    let merged = merge(job, pod, copy, &wish.copy, live).await;
    let resized = match update::resize(live, &wish.copy) {
        Some(next) => match replace_part(job, pod, copy, "resize", &next, live).await {
            Ok(()) => merge(job, pod, copy, &wish.copy, live).await,
            failed => failed,
        },
        None => Ok(()),
    };
    job.report_removed(&pod.object, &wish).await;
    let debugged = add_ephemeral_containers(job, pod, copy, &wish.copy, live).await;
    both(both(resized, merged), debugged)?;
    Ok(wish.removed.is_empty() && live["metadata"]["resourceVersion"] == version)
}

async fn send_gates(job: &Job, pod: &Pod, copy: &Copy, live: &Value) -> Result {
    if pod.value["spec"].get("readinessGates").is_some() {
        job.converge(&copy.cache, Part::Status, live, |live| status::gates_down(&pod.value, live)).await?;
    }
    Ok(())
}

async fn merge(job: &Job, pod: &Pod, copy: &Copy, wish: &Value, live: &mut Value) -> Result {
    let plan = |live: &Value| update::merge(live, wish, update::resize(live, wish).is_none());
    if let Some(stored) = job.reported(&pod.object, job.converge(&copy.cache, Part::Body, live, plan).await).await? {
        job.report_dropped(&pod.object, &plan(live), &stored).await;
        *live = stored;
    }
    Ok(())
}

async fn add_ephemeral_containers(job: &Job, pod: &Pod, copy: &Copy, wish: &Value, live: &mut Value) -> Result {
    let new: Vec<&Value> = update::new_ephemeral_containers(live, &pod.value).collect();
    if new.is_empty() {
        return Ok(());
    }
    let mut gate = Gate::new(job, pod, new.iter().map(|container| format!("{}/", text(&container["name"]))).collect());
    let checked = gate.require_all(&references::of_containers(new.into_iter())).await;
    gate.pass(checked)?;
    replace_part(job, pod, copy, "ephemeralcontainers", &update::add_ephemeral_containers(live, wish), live).await
}

async fn replace_part(job: &Job, pod: &Pod, copy: &Copy, part: &'static str, next: &Value, live: &mut Value) -> Result {
    let written = copy.cache.write(&copy.object.namespace, &copy.object.name, Write::ReplacePart(part, next)).await;
    let written = written.map_err(|mut error| {
        // A server that lacks the subresource answers 404, about nothing in particular.
        if let crate::api::Error::Answer(answer) = &mut error
            && answer.code == 404
            && answer.subject.is_empty()
        {
            (answer.code, answer.message) = (422, format!("it has no pods/{part} subresource"));
        }
        Error::from(error)
    });
    *live = job.reported(&pod.object, written).await?.value()?;
    job.report_dropped(&pod.object, next, live).await;
    Ok(())
}

/// Binds the tenant's pod to its copy's node. `Ok` means that this version of the pod can take a status.
async fn bind(job: &Job, pod: &Pod, node: &str) -> Result {
    if node.is_empty() {
        return Ok(());
    }
    if !text(&pod.value["spec"]["nodeName"]).is_empty() {
        job.pods.with_notes(&job.key, |notes| notes.bound_at = None);
        return Ok(());
    }
    if job.pods.with_notes(&job.key, |notes| notes.bound_at) != Some(pod.object.version) {
        job.require_mirror(node)?;
        node::touch(job, node);
        let (namespace, name) = (&job.key.namespace, &job.key.name);
        let binding =
            json!({"metadata": {"name": **name, "uid": pod.object.uid}, "target": {"kind": "Node", "name": node}});
        let bound = job.tenant.post(Kind::POD, namespace, name, "binding", &binding).await;
        bound.inspect_err(|_| job.originals(Kind::POD).doubt(namespace, name))?;
        job.pods.with_notes(&job.key, |notes| notes.bound_at = Some(pod.object.version));
    }
    // The watch brings the bound pod, which saves a read.
    Err(Error::Waiting)
}

/// Compares with the tenant's live status, which its node controller may have changed.
/// Returns the pod as stored, if the whole status was written.
pub async fn bring_status(job: &Job, pod: &Value, copy: &Value, current: bool) -> Result<Option<Value>> {
    let wished = status::due(&job.rules.tenant, pod, copy, current);
    if known_to_tenant(job, &wished) == pod["status"] {
        return Ok(None);
    }
    let pods = job.originals(Kind::POD);
    match job.converge(pods, Part::Status, pod, |pod| status::up(&job.rules.tenant, pod, copy, current)).await {
        Ok(Some(stored)) => {
            job.pods.unknown_to_tenant.lock().extend(status::unknown_fields(&wished, &stored["status"]));
            Ok(Some(stored))
        }
        Err(error) if error.api().is_some_and(|error| error.code() == Some(422)) => {
            tracing::debug!(object = %job.key, error = ?error.to_string(), "the tenant takes only part of the status");
            let basic = |pod: &Value| status::basic(pod, &wished);
            job.converge(pods, Part::Status, pod, basic).await.map(|_| None)
        }
        other => other,
    }
}

/// Without this, a restart would offer an older tenant the same unknown fields again, for every pod.
fn known_to_tenant(job: &Job, status: &Value) -> Value {
    let mut status = status.clone();
    for path in job.pods.unknown_to_tenant.lock().iter() {
        let (parent, field) = path.rsplit_once('/').unwrap_or(("", path));
        each_mut(&mut status, parent, &mut |holder| drop(take(holder, field)));
    }
    status
}
