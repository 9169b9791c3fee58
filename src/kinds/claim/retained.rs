//! A new claim that names a retained stand-in gets the data, which an earlier claim's kept copy holds.
//!
//! Under the same name, that copy just gets the new claim's marks. Under another, the real volume moves: a new copy
//! names it, the volume is pointed at that copy, and the old one goes once the new one is bound. So the volume has a
//! claim at every moment, and its reclaim policy never strikes.

use super::translate;
use crate::api::{Kind, Object, Write};
use crate::engine::{Cache, Key, Topic};
use crate::sync::write::{self, Part};
use crate::sync::{Context, Error, Job, Result, Seen, following, pairing, report, slot, super_namespace};
use crate::translate::event::Reason;
use crate::translate::json::{at, put, take, text};
use crate::translate::marks::{self, Marks, Origin};
use crate::translate::sent;
use serde_json::{Value, json};
use std::rc::Rc;
use std::sync::Arc;

/// The copy of an earlier claim.
pub struct Kept {
    namespace: Arc<str>,
    origin: Origin,
    object: Rc<Object>,
    value: Value,
    cache: Rc<Cache>,
}

fn stand_in_of(origin: &Origin) -> String {
    if origin.volume.is_empty() { translate::stand_in_for(&origin.uid) } else { origin.volume.clone() }
}

/// The volume that a copy stands behind may have a new claim, which has been waiting for this copy to be listed.
pub fn wake_successor(cx: &Context, seen: &Seen<'_>) {
    let origin = marks::origin(&cx.rules.tenant, Kind::CLAIM, seen.object);
    let stand_in = origin.and_then(|origin| cx.caches.originals(Kind::VOLUME).peek("", &stand_in_of(&origin)));
    if let Some(key) = stand_in.and_then(|stand_in| translate::claim_of(&stand_in)) {
        cx.queue.add(key, seen.priority);
    }
}

/// The copies of other claims behind the stand-in that this one names, as far as they are watched.
fn others(cx: &Context, claim: &Value) -> Vec<Kept> {
    let mut found = Vec::new();
    for (namespace, cache) in cx.caches.all_copies(Kind::CLAIM) {
        for object in cache.all().into_iter().filter(|object| !object.deleting) {
            let origin = marks::origin(&cx.rules.tenant, Kind::CLAIM, &object)
                .filter(|it| claim["spec"]["volumeName"] == stand_in_of(it) && claim["metadata"]["uid"] != it.uid);
            if let Some((origin, value)) = origin.and_then(|origin| Some((origin, object.value().ok()?))) {
                found.push(Kept { namespace: namespace.clone(), origin, object, value, cache: cache.clone() });
            }
        }
    }
    found
}

/// The kept copy whose data is this claim's to take. The tenant's binder has to have given it the stand-in: a
/// released volume waits for an administrator there as on any cluster.
pub async fn find(job: &Job, original: &Object, claim: &Value) -> Result<Option<Kept>> {
    let cx = &*job.cx;
    let stand_in = cx.caches.originals(Kind::VOLUME).peek("", text(&claim["spec"]["volumeName"]));
    let stand_in = stand_in.filter(|it| translate::has_picked(claim) && Marks::of(it).belong_to(&cx.rules.tenant));
    let Some(stand_in) = stand_in else { return Ok(None) };
    if stand_in.value()?["spec"]["claimRef"]["uid"] != claim["metadata"]["uid"] {
        let message =
            "The claim waits to be bound to the volume that it names. If that is Released, remove its claimRef";
        report::event(job, original, Reason::WaitingForDependency, message).await;
        // A change to the stand-in wakes the claim that it then names.
        return Err(Error::Waiting);
    }
    // Not finding it would report the claim lost, so every namespace has to be heard.
    let namespaces = cx.caches.in_super(Kind::NAMESPACE).all().into_iter().filter(|copy| marks::is_in_use(copy));
    let namespaces = namespaces.filter_map(|copy| super_namespace::origin(cx, &copy));
    let caches = Vec::from_iter(namespaces.filter_map(|it| following::follow(cx, Kind::CLAIM, &it.name.into())));
    if !caches.iter().all(|cache| cache.is_listed()) {
        return Err(job.wait_for(Topic::Listed(Kind::CLAIM, "".into())));
    }
    for kept in others(cx, claim).into_iter().filter(|kept| kept.value["status"]["phase"] == "Bound") {
        if is_abandoned(cx, &kept).await? {
            return Ok(Some(kept));
        }
    }
    Ok(None)
}

async fn is_abandoned(cx: &Context, kept: &Kept) -> Result<bool> {
    let original = cx.tenant.get(Kind::CLAIM, &kept.namespace, &kept.origin.name).await?;
    pairing::confirm_tenant(cx).await?;
    Ok(original.is_none_or(|original| *original.uid != kept.origin.uid))
}

impl Kept {
    pub fn has_name_of(&self, key: &Key) -> bool {
        self.namespace == key.namespace && *self.origin.name == *key.name
    }

    /// Gives the claim its first copy. `desired` is what the claim asks for, and the volume is as it is.
    pub async fn hand_over(self, job: &Job, claim: &Object, mut desired: Value) -> Result {
        let written = if self.has_name_of(&job.key) {
            write::replace(&self.cache, Part::Body, &sent::merge_metadata(&self.value, &desired)).await
        } else {
            put(&mut desired, "spec", self.value["spec"].clone());
            ["dataSource", "dataSourceRef"].iter().for_each(|field| drop(take(at(&mut desired, "spec"), field)));
            write::create(&*slot::destination(job, Kind::CLAIM)?, &desired).await
        };
        report::refusal(job, claim, written).await.map(drop)
    }
}

/// Takes the next step of moving a volume to this `copy`, if one is on its way.
pub async fn finish_move(job: &Job, original: &Object, claim: &Value, copy: &Value) -> Result {
    let (cx, volume) = (&*job.cx, text(&copy["spec"]["volumeName"]));
    if !translate::has_picked(claim) || volume.is_empty() {
        return Ok(());
    }
    for kept in others(cx, claim).into_iter().filter(|kept| kept.value["spec"]["volumeName"] == volume) {
        // Pointed at a claim that has gone, the volume would be reclaimed.
        let live = slot::live_copy(job, &original.uid).await?;
        let is_alive = live.is_some_and(|live| !live.deleting && copy["metadata"]["uid"] == *live.uid);
        if !is_alive || !is_abandoned(cx, &kept).await? {
            continue;
        }
        // Only the volume itself knows for sure whose it is, so even a bound copy is pointed at again.
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| &copy["metadata"][field]);
        let change =
            json!({"spec": {"claimRef": {"namespace": namespace, "name": name, "uid": uid, "resourceVersion": null}}});
        if let Err(error) = cx.super_.write(Kind::VOLUME, "", volume, Write::Patch(&change)).await {
            if error.code() == Some(403) {
                let message = "The data is safe, but the syncer may not move its volume to a claim of another name. Use the earlier claim's name, or ask the operator to run `syncer check`";
                report::event(job, original, Reason::ClaimKept, message).await;
            }
            return Err(Error::Api(error));
        }
        if copy["status"]["phase"] == "Bound" {
            kept.cache.delete(&kept.object, None).await?;
        }
    }
    Ok(())
}
