//! A pod waits for the Secret with its projected tokens, however long that takes.

use super::reconcile::key;
use crate::kinds::pod::state::Pods;
use crate::kinds::pod::translate::projections;
use crate::sync::{Gate, Job, Result, Verdict, Waiter};
use crate::translate::event::Reason;
use crate::translate::json::text;

/// It comes last. A pod that has waited before gets no tokens while anything else holds it, since they would only fill
/// a quota.
pub fn check(job: &Job, pods: &Pods, waiter: &Waiter<'_>, gate: &mut Gate<'_>) -> Result {
    let spec = &waiter.value["spec"];
    if waiter.has_waited && !gate.is_open() || projections::requests(spec).is_empty() {
        return Ok(());
    }
    let tokens = key(&job.key.namespace, &job.key.name, &waiter.pod.uid);
    pods.notes(&job.cx, waiter.pod).spares_tokens.take();
    match job.cx.obstacle_of(&tokens) {
        _ if gate.verdict(&tokens) == Some(Verdict::Copied) => {}
        // The tokens' worker keeps trying, at its own pace.
        Some(obstacle) => gate.hold(&tokens, obstacle.reason, obstacle.message),
        None => {
            gate.ask(&tokens);
            let why = format!("The pod waits for a token of ServiceAccount {}", text(&spec["serviceAccountName"]));
            gate.hold_quietly(&tokens, Reason::WaitingForToken, why);
        }
    }
    Ok(())
}
