//! What the super cluster's controllers leave behind when a Service's copy loses its selector.
//!
//! They never touch those Endpoints and slices again, and the tenant cannot. The addresses in them would go on
//! getting traffic after they had passed to a neighbour's pods. They are known by the label that they inherit
//! from the copy.

use super::directory::Directory;
use super::slice_labels::Labels;
use super::translate::selects_pods;
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::sync::slot::{self, Slot};
use crate::sync::{Context, Job, Result, Seen};
use crate::translate::marks::Marks;
use std::sync::Arc;

/// Whether a controller made this for a copy's selector. Slices that mirror copied Endpoints inherit their kind.
pub fn is_derived(cx: &Context, object: &Object) -> bool {
    let marks = Marks::of(object);
    marks.belong_to(&cx.rules.tenant) && marks.annotations.kind.is_empty()
}

/// A controller's last write can come after the selector has gone.
pub fn wake_service(cx: &Context, Seen { namespace, object: slice, .. }: &Seen<'_>) {
    if !is_derived(cx, slice) {
        return;
    }
    let name = Labels::of(slice).service;
    let copy = cx.caches.peek_copy(Kind::SERVICE, namespace, &name);
    if copy.and_then(|copy| copy.value().ok()).is_some_and(|copy| !selects_pods(&copy)) {
        cx.queue.add(Key::down(Kind::SERVICE, Arc::clone(namespace), name), Priority::Fresh);
    }
}

/// Deletes the leftovers of this key's Service, if its copy has no selector.
pub async fn remove(directory: &Directory, job: &Job) -> Result {
    let Slot::Ours(copy) = slot::find(job, &job.key, false).await? else { return Ok(()) };
    if selects_pods(&copy.object.value()?) {
        return Ok(());
    }
    let mut slices = directory.slices(&job.key.namespace, &job.key.name);
    slices.retain(|slice| is_derived(&job.cx, slice) && Labels::of(slice).is_managed());
    let cached = job.cx.caches.peek_copy(Kind::ENDPOINTS, &job.key.namespace, &job.key.name);
    if slices.is_empty() && !cached.is_some_and(|endpoints| is_derived(&job.cx, &endpoints)) {
        return Ok(());
    }
    // The slices go last, as they are what brings a failed run back here. Mirrored ones go with their Endpoints.
    let endpoints = job.cx.super_.get(Kind::ENDPOINTS, &job.super_namespace(), &job.key.name).await?;
    if let Some(endpoints) = endpoints.filter(|endpoints| is_derived(&job.cx, endpoints)) {
        job.cx.super_.delete(Kind::ENDPOINTS, &endpoints, None).await?;
    }
    let Some(cache) = job.cx.caches.copies(Kind::ENDPOINT_SLICE, &job.key.namespace) else { return Ok(()) };
    for slice in slices.iter().filter(|slice| Labels::of(slice).is_selected()) {
        let deleted = cache.delete(slice, None).await;
        cache.forget_doubt(&slice.namespace, &slice.name);
        deleted?;
    }
    Ok(())
}
