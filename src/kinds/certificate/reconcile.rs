//! A Certificate's copy never asks for more than is the tenant's.

use super::issuer;
use super::names::{self, Ownership};
use crate::api::Kind;
use crate::engine::Priority;
use crate::kinds::custom;
use crate::kinds::custom::finalizer::{self, Orphaning};
use crate::sync::down::{self, Pair};
use crate::sync::{Job, Result, both, report};
use crate::translate::Refusal;
use crate::translate::event::Reason;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::Instant;

/// The platform's namespaces are not watched. This is well before a renewal, which is all that is left to stop.
const NAMESPACE_RECHECK: Duration = Duration::from_secs(3600);

pub async fn reconcile(orphaning: &Orphaning, job: &Job) -> Result {
    let Some(mut pair) = finalizer::pair(orphaning, job).await? else { return Ok(()) };
    let Some(refusal) = admit(job, &pair.value["spec"]).await? else {
        let held = finalizer::hold(job, &mut pair).await?;
        return both(held, custom::exchange(job, &pair).await);
    };
    report::event(job, &pair.original, Reason::PolicyRefused, &refusal.0).await;
    match pair.copy_value()? {
        // Only an update is refused, and what was allowed goes on being renewed.
        Some(copy) if admit(job, &copy["spec"]).await?.is_none() => {
            down::show_status(job, &pair, &copy, false, custom::status_part(job)).await
        }
        _ => both(withdraw(job, &pair).await, show_refused(job, &pair, &refusal).await),
    }
}

async fn admit(job: &Job, spec: &Value) -> Result<Option<Refusal>> {
    let (cx, namespace) = (&*job.cx, &job.key.namespace);
    match names::admit(&cx.rules, Some(namespace), spec) {
        Err(refusal) => Ok(Some(refusal)),
        Ok(Ownership::UnlessNamespaceIsTaken) if cx.super_.get(Kind::NAMESPACE, "", namespace).await?.is_some() => {
            let own = format!("{}--{namespace}", cx.rules.tenant);
            Ok(Some(Refusal(format!(
                "Names under {namespace}.svc are the platform's in the super cluster. Use another namespace, or {own}.svc"
            ))))
        }
        Ok(ownership) => {
            if ownership == Ownership::UnlessNamespaceIsTaken {
                cx.queue.add_at(job.key.clone(), Instant::now() + NAMESPACE_RECHECK, Priority::Background);
            }
            issuer::admit(cx, &spec["issuerRef"]).await
        }
    }
}

/// Stops the renewals, and leaves the Secret. The operator may only have left a flag out, and pods are serving with it.
async fn withdraw(job: &Job, pair: &Pair) -> Result {
    let Some(copy) = pair.copy.as_ref().filter(|copy| !copy.object.deleting) else { return Ok(()) };
    job.cx.pairing.confirm_both().await?;
    Ok(job.cx.super_.delete_alone(job.key.kind, &copy.object).await?)
}

async fn show_refused(job: &Job, pair: &Pair, refusal: &Refusal) -> Result {
    let ready = json!({"type": "Ready", "status": "False", "reason": "PolicyRefused", "message": refusal.0});
    down::show_status(job, pair, &json!({"status": {"conditions": [ready]}}), false, custom::status_part(job)).await
}
