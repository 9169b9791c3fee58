//! Which claims the copies of pods name. A pod without a node outlasts its claim, as on any cluster, and then mounts
//! whatever has the name, without passing its gate again.

use super::state::Claims;
use crate::api::{Kind, Object};
use crate::engine::{Change, Key};
use crate::sync::slot;
use crate::sync::{Context, Job, Result, Seen};
use serde::Deserialize;
use std::rc::Rc;

#[derive(Default, Deserialize)]
struct Pod {
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<Source>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    claim_name: String,
}

pub fn pod_changed(claims: &Claims, cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    // A pod's volumes never change.
    if change.old.is_some() && !change.has_ended() {
        return;
    }
    let named = |pod: Option<&Rc<Object>>| {
        let volumes = pod.map(|pod| pod.view::<Pod>()).unwrap_or_default().spec.volumes;
        let sources = volumes.into_iter().filter_map(|volume| volume.persistent_volume_claim);
        sources.map(|source| Key::down(Kind::CLAIM, seen.namespace.clone(), source.claim_name)).collect()
    };
    for claim in claims.mounted.replace(named(change.old), named(change.new)) {
        cx.queue.add(claim, seen.priority);
    }
}

/// Whether a pod's copy names this job's claim. The first that does wakes the job.
pub fn has_pod(claims: &Claims, job: &Job) -> Result<bool> {
    slot::cache(job, Kind::POD, false)?;
    Ok(claims.mounted.contains(&job.key))
}
