//! The kinds whose whole handling fits in a few lines.

use super::Result;
use super::job::{Job, Part};
use crate::translate::event::Reason;
use crate::translate::{self, budget};

/// Any kind named with `--sync`.
pub async fn reconcile(job: &Job) -> Result {
    let Some(pair) = job.pair(true).await? else { return Ok(()) };
    let sent = job.send(&pair, &translate::plain(&job.rules, job.key.kind, &pair.value)).await;
    let has_status = job.settings.extra(job.key.kind).is_some_and(|extra| extra.has_status);
    job.exchange(&pair, sent, if has_status { Part::Status } else { Part::Body }).await
}

/// The status stays the tenant's own.
pub async fn reconcile_budget(job: &Job) -> Result {
    let Some(pair) = job.pair(true).await? else { return Ok(()) };
    let Some(wish) = budget::wish(&job.rules, &pair.value) else { return Ok(()) };
    job.send(&pair, &wish).await.map(drop)
}

/// Policies only ever add to what is allowed, so a tenant's could undo the operator's.
pub async fn warn_of_network_policy(job: &Job) -> Result {
    if let Some(policy) = job.original().await? {
        job.report(
            &policy,
            Reason::NoEffect,
            "This NetworkPolicy has no effect: only the operator sets network policy here",
        )
        .await;
    }
    Ok(())
}
