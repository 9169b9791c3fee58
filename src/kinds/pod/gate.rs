//! Holds a pod, or a new ephemeral container, until what it needs is in the super cluster. What that is, each kind
//! declares for itself. See `docs/tenant/ordering.md`.

use super::notes;
use super::original::Pod;
use super::translate::waiting;
use crate::sync::{Job, Result, Wait, Waiter, ordering};
use crate::translate::json::text;
use serde_json::{Value, json};
use tokio::time::Instant;

/// `Ok` means that the pod's copy may be made.
pub async fn pass(job: &Job, pod: &Pod) -> Result {
    // Without a copy it has no label to change, and must not wait for itself.
    ordering::leave_backlog(job, None);
    let has_waited = waiting::shown(&pod.value).is_some();
    look(job, "", Waiter { pod: &pod.object, value: &pod.value, is_container: false, has_waited }).await
}

/// `Ok` means that this ephemeral container may be added to the copy.
pub async fn pass_container(job: &Job, pod: &Pod, container: &Value) -> Result {
    let value = json!({"spec": {"containers": [container]}});
    look(
        job,
        text(&container["name"]),
        Waiter { pod: &pod.object, value: &value, is_container: true, has_waited: false },
    )
    .await
}

async fn look(job: &Job, container: &str, waiter: Waiter<'_>) -> Result {
    let (cx, pod) = (&*job.cx, waiter.pod);
    let (earlier, never_copied) =
        notes::with(cx, &pod.uid, |notes| (notes.waits.remove(container), notes.never_copied));
    // What was in place for an earlier attempt may be gone, so a second one counts from now.
    let seen = if never_copied { pod.seen } else { Instant::now() };
    let wait = earlier.unwrap_or_else(|| Wait::new(seen, cx.settings.dependency_timeout, job.basis.clone()));
    ordering::pass_gate(job, &waiter, wait).await.map_err(|(error, wait)| {
        notes::with(cx, &pod.uid, |notes| notes.waits.insert(container.into(), *wait));
        error
    })
}
