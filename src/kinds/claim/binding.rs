//! Which volume a claim without one is going to get in the tenant.

use super::state::Claims;
use super::{decide, translate};
use crate::api::Kind;
use crate::engine::{Change, Key};
use crate::sync::slot::OurCopy;
use crate::sync::write::{self, Part};
use crate::sync::{Job, Result};
use crate::translate::json::{at, put, take, text};
use crate::translate::marks::Marks;
use serde_json::Value;

pub fn volume_changed(Claims { claimants, .. }: &Claims, change: &Change<'_>) {
    match change.new {
        Some(volume) => claimants.borrow_mut().insert(volume.name.clone(), translate::claim_of(volume)),
        None => claimants.borrow_mut().remove(&change.object.name),
    };
}

/// The existing volume that this claim is to get in place of a new one. A change to that volume wakes the job.
pub fn awaited_volume(claims: &Claims, job: &Job, claim: &Value) -> Result<Option<Value>> {
    // A claim that overlooks its volume gets an empty one, for good.
    job.require_current(job.originals(Kind::VOLUME))?;
    let metadata = &claim["metadata"];
    let key = Key::down(Kind::CLAIM, text(&metadata["namespace"]), text(&metadata["name"]));
    let claimants = claims.claimants.borrow();
    let open = claimants.iter().filter(|(_, claimant)| claimant.as_ref().is_none_or(|claimant| *claimant == key));
    let volumes = open.filter_map(|(name, _)| job.originals(Kind::VOLUME).peek("", name)?.value().ok());
    let volume = decide::choose_volume(claim, volumes, |it| Marks::of_value(it).belong_to(&job.cx.rules.tenant));
    Ok(volume.inspect(|volume| job.wake_on(&Key::up(Kind::VOLUME, "", text(&volume["metadata"]["name"])))))
}

/// A pod needs this claim, so its volume is chosen now, as a scheduler would choose it. `copy` is the claim's own.
///
/// Only `volumeName` keeps the binder from choosing another volume after the pod has written to this one. It is also
/// the record that the claim may have data, if the copy is bound and deleted while the syncer is away.
pub async fn bind_for_pod(claims: &Claims, job: &Job, claim: &Value, copy: Option<&Value>) -> Result {
    if !translate::volume_name(claim).is_empty() {
        return Ok(());
    }
    let has_own_data = copy.is_some_and(|copy| !translate::is_undecided(copy) && !decide::is_displaced(claim, copy));
    match awaited_volume(claims, job, claim)?.filter(|_| !has_own_data) {
        Some(volume) if volume["spec"]["claimRef"].is_null() => {
            write::replace(job.originals(Kind::VOLUME), Part::Body, &translate::reserved_for(&volume, claim)).await?;
        }
        None if copy.is_some_and(|copy| !decide::is_displaced(claim, copy)) => {
            let mut next = claim.clone();
            put(at(&mut next, "spec"), "volumeName", translate::stand_in_name(claim).into());
            write::replace(job.originals(Kind::CLAIM), Part::Body, &next).await?;
        }
        _ => {}
    }
    Ok(())
}

/// Comes before any pod's copy that names this one. It conflicts with `syncer adopt`'s deletion of an unused copy.
pub async fn mark_used(copy: &OurCopy) -> Result {
    let mut next = copy.object.value()?;
    if translate::is_unused(&next) {
        take(at(&mut next, "metadata/annotations"), translate::UNUSED);
        write::replace(&copy.cache, Part::Body, &next).await?;
    }
    Ok(())
}
