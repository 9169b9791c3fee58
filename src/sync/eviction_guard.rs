//! Keeps the tenant's node controller from evicting the pods of mirrors, as it would while the syncer is away.
//!
//! That controller means to evict nothing when all nodes fall silent, but it can taint a node in the very pass
//! that finds this out, and then never takes the taint back. So the tenant's admission refuses the taint.

use super::job::Job;
use super::{Result, Syncer};
use crate::api::{self, Kind, Write};
use crate::engine::{Key, Priority};
use crate::translate::json::satisfies;
use crate::translate::node::{EVICTION_GUARD, eviction_guard};
use serde_json::Value;
use std::sync::Once;

/// Has the guard looked at, and put back if it is missing or changed.
pub fn wake(syncer: &Syncer) {
    syncer.queue.add(Key::new(Kind::ADMISSION_POLICY, "", EVICTION_GUARD), Priority::Fresh);
}

pub async fn reconcile(job: &Job) -> Result {
    static WARNING: Once = Once::new();
    for (kind, wish) in eviction_guard(&job.rules) {
        match converge(job, kind, &wish).await {
            // A tenant before 1.30, or no right. The next change of a node tries again.
            Err(error) if matches!(error.code(), Some(403 | 404)) => {
                WARNING.call_once(|| {
                    tracing::warn!(error = ?error.to_string(), "cannot write the {kind} {EVICTION_GUARD}, so the tenant may evict its pods if the syncer is away for five minutes");
                });
                break;
            }
            other => other?,
        }
    }
    Ok(())
}

async fn converge(job: &Job, kind: Kind, wish: &Value) -> std::result::Result<(), api::Error> {
    let write = match job.tenant.get(kind, "", EVICTION_GUARD).await? {
        Some(live) if live.value().is_ok_and(|live| satisfies(&live["spec"], &wish["spec"])) => return Ok(()),
        Some(_) => Write::Patch(wish),
        None => Write::Create(wish),
    };
    job.tenant.write(kind, "", EVICTION_GUARD, write).await.map(drop)
}
