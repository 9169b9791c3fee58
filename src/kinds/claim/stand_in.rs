//! The volume that the tenant sees in the place of the super cluster's.

use super::translate;
use crate::api::Kind;
use crate::engine::Flow;
use crate::sync::rights::Right;
use crate::sync::write::{self, Part};
use crate::sync::{Declaration, Job, Place, Result, Watch};
use crate::translate::json::overlay;
use crate::translate::marks::Marks;
use serde_json::{Value, json};

pub fn declare() -> Declaration {
    Declaration::new(Flow::Up, Kind::VOLUME, delete_if_released)
        .watches(Watch::of(Place::Tenant, Kind::VOLUME))
        .wakes(Place::Tenant, Kind::VOLUME, |cx, seen| cx.queue.add(seen.key(Flow::Up), seen.priority))
        .needs(Right::to(Place::Tenant, "get list watch create update patch delete", "persistentvolumes"))
}

/// Gives the tenant's binder a volume to bind the claim to, and then keeps both at the copy's size.
pub async fn show_bound(job: &Job, claim: &Value, copy: &Value) -> Result {
    let (volumes, desired) = (job.originals(Kind::VOLUME), translate::stand_in(&job.cx.rules, claim, copy));
    let Some(volume) = volumes.current("", &translate::stand_in_name(claim)).await? else {
        return write::create(volumes, &desired).await.map(drop);
    };
    let live = volume.value()?;
    let same_claim =
        ["namespace", "name"].iter().all(|field| live["spec"]["claimRef"][field] == claim["metadata"][field]);
    if !Marks::of(&volume).belong_to(&job.cx.rules.tenant) || !same_claim {
        return Ok(());
    }
    let changing =
        json!({"spec": {"capacity": desired["spec"]["capacity"], "claimRef": {"uid": claim["metadata"]["uid"]}}});
    let plan = |live: &Value| {
        let mut next = live.clone();
        overlay(&mut next, &changing);
        next
    };
    write::converge(job, volumes, Part::Body, &live, plan).await?;
    if claim["status"]["phase"] == "Bound" {
        write::converge(job, job.originals(Kind::CLAIM), Part::Status, claim, |claim| {
            translate::with_status(claim, copy)
        })
        .await?;
    }
    Ok(())
}

/// Deletes a stand-in whose claim has gone, as its provisioner would.
async fn delete_if_released(job: &Job) -> Result {
    let volume =
        job.original().await?.filter(|volume| !volume.deleting && Marks::of(volume).belong_to(&job.cx.rules.tenant));
    let Some(volume) = volume else { return Ok(()) };
    let value = volume.value()?;
    if value["status"]["phase"] == "Released" && value["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
        job.originals(Kind::VOLUME).delete(&volume, None).await?;
    }
    Ok(())
}
