//! Binding the tenant's pod to the node of its copy.

use super::notes;
use super::original::Pod;
use crate::api::{Basis, Kind, Object};
use crate::kinds::node;
use crate::sync::{Error, Job, Result, report};
use crate::translate::event::Reason;
use crate::translate::json::text;
use serde_json::json;

/// Binds the pod if its copy has a node. `Ok` means that this version of the pod can take a status.
pub async fn require(job: &Job, pod: &Pod, node: &str) -> Result {
    if node.is_empty() {
        return Ok(());
    }
    if !text(&pod.value["spec"]["nodeName"]).is_empty() {
        notes::with(&job.cx, &pod.object.uid, |notes| notes.bound_at = None);
        return Ok(());
    }
    if !is_on_its_way(job, &pod.object) {
        node::require_mirror(job, node)?;
        write(job, &pod.object, node).await?;
    }
    // The watch brings the bound pod, which saves a read.
    Err(Error::Waiting)
}

/// Whether this version of the pod is from before its binding, which the watch is about to bring.
fn is_on_its_way(job: &Job, pod: &Object) -> bool {
    let is_it = |(version, basis): &(u64, Basis)| *version == pod.version && !basis.is_over();
    notes::with(&job.cx, &pod.uid, |notes| notes.bound_at.as_ref().is_some_and(is_it))
}

/// The node must have its mirror.
async fn write(job: &Job, pod: &Object, node: &str) -> Result {
    node::touch(&job.cx, node);
    let (namespace, name) = (&job.key.namespace, &job.key.name);
    let binding = json!({"metadata": {"name": **name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}});
    let bound = job.cx.tenant.post(Kind::POD, namespace, name, "binding", &binding).await;
    let bound = bound.map_err(Error::from).inspect_err(|_| _ = job.originals(Kind::POD).doubt(namespace, name));
    if let Some(error) = bound.as_ref().err().filter(|error| error.is_refusal()) {
        let message = format!(
            "The pod runs, but this cluster refuses to bind it to its node: {}",
            report::in_tenant_words(job, error)
        );
        report::event(job, pod, Reason::NodeMismatch, &message).await;
    }
    bound?;
    notes::with(&job.cx, &pod.uid, |notes| notes.bound_at = Some((pod.version, job.basis.clone())));
    Ok(())
}
