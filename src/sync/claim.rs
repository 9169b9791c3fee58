//! Claims. A copy holds data, so it goes only when that very claim was seen being deleted, and is never made twice.

use super::job::{self, Copy, Haste, Job, Part, Slot};
use super::pair::Pair;
use super::{Error, Result, error};
use crate::api::{Kind, Object, Write};
use crate::engine::Key;
use crate::translate::claim::{self, FINALIZER};
use crate::translate::event::{self, Reason};
use crate::translate::json::{self, array, at, retain, text};
use crate::translate::marks::Marks;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;

/// Kubernetes removes it once no pod uses the claim.
const IN_USE: &str = "kubernetes.io/pvc-protection";

pub async fn reconcile(job: &Job) -> Result {
    let original = job.original().await?;
    let value = original.as_ref().map(|original| original.value()).transpose()?.unwrap_or_default();
    if let Some(original) =
        original.as_ref().filter(|original| original.deleting && !claim::has_finalizer(&value, IN_USE))
    {
        return release(job, original, &value).await;
    }
    match (job.slot(&job.key, original.is_some(), Haste::CanWait).await?, original) {
        (Slot::Ours(copy), Some(original)) if copy.of == *original.uid => {
            follow(job, Pair { original, value, copy: Some(copy) }).await
        }
        (Slot::Ours(copy), _) if copy.object.deleting => Ok(()),
        (Slot::Ours(copy), original) => report_kept(job, &copy, original.as_deref()).await,
        (Slot::Foreign, Some(original)) => {
            job.report_blocked(&original).await;
            Ok(())
        }
        (Slot::Empty, Some(original)) if !original.deleting => create(job).await,
        (Slot::Empty | Slot::Foreign, _) => Ok(()),
    }
}

async fn create(job: &Job) -> Result {
    // A cache that is behind could show a claim as new that has had data since.
    let Some(original) = job.originals(Kind::CLAIM).live(&job.key.namespace, &job.key.name).await? else {
        return Ok(());
    };
    let value = original.value()?;
    let stand_in = live_volume(job, &value).await?.filter(|volume| Marks::of(volume).belong_to(&job.rules.tenant));
    if original.deleting {
        return Ok(());
    }
    if claim::was_bound(&value) || stand_in.as_ref().is_some_and(|volume| stands_for(volume, &value)) {
        return report_lost(job, &original, &value, stand_in).await;
    }
    if let Err(refusal) = claim::admit(&value) {
        job.report(&original, Reason::PolicyRefused, &refusal.0).await;
        return Ok(());
    }
    job.ready_namespace()?;
    require_own_source(job, &original, &value).await?;
    let value = set_finalizer(job, &value, true).await?;
    let wish = claim::wish(&job.rules, &value);
    job.send(&Pair { original: Arc::new(original), value, copy: None }, &wish).await.map(drop)
}

async fn follow(job: &Job, mut pair: Pair) -> Result {
    if !pair.original.deleting {
        pair.value = set_finalizer(job, &pair.value, true).await?;
    }
    let sent = job.send(&pair, &claim::wish(&job.rules, &pair.value)).await;
    let copy = match (&sent, &pair.copy) {
        (Ok(copy), _) => copy.clone(),
        (Err(_), copy) => copy.as_ref().map(|copy| copy.object.value()).transpose()?.unwrap_or_default(),
    };
    let up = if copy["status"]["phase"] == "Bound" { show_bound(job, &pair.value, &copy).await } else { Ok(()) };
    error::both(sent.map(drop), up)
}

/// Gives the tenant's binder a volume to bind the claim to, and then keeps both at the copy's size.
async fn show_bound(job: &Job, claim: &Value, copy: &Value) -> Result {
    let (volumes, wish) = (job.originals(Kind::VOLUME), claim::stand_in(&job.rules, claim, copy));
    let Some(volume) = volumes.current("", &claim::stand_in_name(claim)).await? else {
        return job::create(volumes, &wish).await.map(drop);
    };
    let live = volume.value()?;
    let same_claim =
        ["namespace", "name"].iter().all(|field| live["spec"]["claimRef"][field] == claim["metadata"][field]);
    if !Marks::of(&volume).belong_to(&job.rules.tenant) || !same_claim {
        return Ok(());
    }
    let changing =
        json!({"spec": {"capacity": wish["spec"]["capacity"], "claimRef": {"uid": claim["metadata"]["uid"]}}});
    let plan = |live: &Value| {
        let mut next = live.clone();
        json::overlay(&mut next, &changing);
        next
    };
    job.converge(volumes, Part::Body, &live, plan).await?;
    if claim["status"]["phase"] == "Bound" {
        job.converge(job.originals(Kind::CLAIM), Part::Status, claim, |claim| claim::with_status(claim, copy)).await?;
    }
    Ok(())
}

/// The claim is being deleted and no pod uses it.
async fn release(job: &Job, original: &Object, value: &Value) -> Result {
    if !claim::has_finalizer(value, FINALIZER) {
        return Ok(());
    }
    if let Some(copy) = job.live_copy(&original.uid).await?.filter(|copy| !copy.deleting) {
        // Whatever its marks: the tenant has asked to keep this claim's data.
        let volume = live_volume(job, value).await?.map(|volume| volume.value()).transpose()?;
        if volume.is_some_and(|volume| volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain") {
            let message = "The volume's reclaim policy is Retain, so the data is kept; the operator can hand it to a new claim of this name";
            job.report(original, Reason::ClaimKept, message).await;
        } else {
            job.host.delete(Kind::CLAIM, &copy, None).await?;
        }
    }
    set_finalizer(job, value, false).await.map(drop)
}

async fn set_finalizer(job: &Job, claim: &Value, held: bool) -> Result<Value> {
    if claim::has_finalizer(claim, FINALIZER) == held {
        return Ok(claim.clone());
    }
    let mut next = claim.clone();
    match held {
        true => array(at(&mut next, "metadata/finalizers")).push(FINALIZER.into()),
        false => retain(at(&mut next, "metadata"), "finalizers", |finalizer| finalizer != FINALIZER),
    }
    Ok(job.originals(Kind::CLAIM).write(&job.key.namespace, &job.key.name, Write::Replace(&next)).await?.value()?)
}

async fn live_volume(job: &Job, claim: &Value) -> Result<Option<Object>> {
    Ok(job.tenant.get(Kind::VOLUME, "", &claim::stand_in_name(claim)).await?)
}

/// A claim that has never had a copy may have named a retained stand-in, and been bound to it.
fn stands_for(stand_in: &Object, claim: &Value) -> bool {
    let is_picked = !text(&claim["spec"]["volumeName"]).is_empty() && !claim::has_finalizer(claim, FINALIZER);
    !is_picked && stand_in.value().is_ok_and(|volume| volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"])
}

/// The live claim that this job's object names, and what is in its copy's place. A change to either wakes the job.
pub async fn look_up(job: &Job, claim: &Key) -> Result<(Option<Object>, Slot)> {
    // Before the reads, so that a change during them is not missed.
    job.wake_on_verdict(claim);
    let original = job.tenant.get(Kind::CLAIM, &claim.namespace, &claim.name).await?;
    Ok((original, job.slot(claim, true, Haste::Now).await?))
}

/// A clone would read kept data just as a pod would.
async fn require_own_source(job: &Job, original: &Object, value: &Value) -> Result {
    let Some(name) = claim::cloned(value) else { return Ok(()) };
    let (source, Slot::Ours(copy)) = look_up(job, &job.key.sibling(Kind::CLAIM, name)).await? else { return Ok(()) };
    if source.is_some_and(|source| *source.uid == copy.of) {
        return Ok(());
    }
    let message = format!("The claim waits for its source {name}, whose name holds an earlier claim's data");
    job.report(original, Reason::ClaimKept, &message).await;
    Err(Error::Waiting)
}

/// A new copy would be empty. Without its volume the tenant's binder marks the claim `Lost`.
async fn report_lost(job: &Job, original: &Object, value: &Value, stand_in: Option<Object>) -> Result {
    if job.live_copy(&original.uid).await?.is_some() {
        return Err(Error::Behind("the cache of copies"));
    }
    job.report(
        original,
        Reason::ClaimLost,
        "The claim's volume is gone from the super cluster; a new claim gets a new, empty one",
    )
    .await;
    // Until the claim is bound, the stand-in is the only record that it has had a volume.
    if let Some(stand_in) = stand_in.filter(|_| !text(&value["spec"]["volumeName"]).is_empty()) {
        job.tenant.delete(Kind::VOLUME, &stand_in, None).await?;
        let unprotected = json!({"metadata": {"uid": stand_in.uid, "finalizers": null}});
        job.tenant.write(Kind::VOLUME, "", &stand_in.name, Write::Patch(&unprotected)).await?;
    }
    Ok(())
}

/// Tells the operator, on the copy, and the tenant, on any new claim of the same name.
async fn report_kept(job: &Job, copy: &Copy, successor: Option<&Object>) -> Result {
    job.confirm_gone(Kind::CLAIM, &job.key.name, &copy.of).await?;
    let adopt = format!("`syncer adopt --claim {}/{}`", job.key.namespace, job.key.name);
    if let Some(successor) = successor {
        let message = format!(
            "The data of an earlier claim of this name is kept. The operator can hand it over with {adopt}, or delete it"
        );
        job.report(successor, Reason::ClaimKept, &message).await;
    }
    let message = format!(
        "The tenant's claim is gone and its data is kept. Delete this claim, or give it to a new one with {adopt}"
    );
    let event =
        event::report(&job.rules.tenant, Kind::CLAIM, &copy.object, Reason::ClaimKept, &message, Timestamp::now());
    let (namespace, name) = (&copy.object.namespace, text(&event["metadata"]["name"]));
    if job.host.get(Kind::EVENT, namespace, name).await?.is_none() {
        tracing::warn!(object = %job.key, "{message}");
        job.host.write(Kind::EVENT, namespace, name, Write::Create(&event)).await?;
    }
    Ok(())
}

/// Deletes a stand-in whose claim has gone, as its provisioner would.
pub async fn reconcile_stand_in(job: &Job) -> Result {
    let volume =
        job.original().await?.filter(|volume| !volume.deleting && Marks::of(volume).belong_to(&job.rules.tenant));
    let Some(volume) = volume else { return Ok(()) };
    let value = volume.value()?;
    if value["status"]["phase"] == "Released" && value["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
        job.originals(Kind::VOLUME).delete(&volume, None).await?;
    }
    Ok(())
}
