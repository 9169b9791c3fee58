//! What the super cluster's controllers leave behind when a Service's copy loses its selector.
//!
//! They never touch those Endpoints and slices again, and the tenant cannot. The addresses in them would go on
//! getting traffic after they had passed to a neighbour's pods. They are known by the label that they inherit
//! from the copy.

use super::job::Job;
use super::{Result, Syncer};
use crate::api::{Kind, Object};
use crate::engine::{Change, Key, Priority};
use crate::translate::endpoints::Labels;
use crate::translate::marks::Marks;
use crate::translate::service;
use serde_json::Value;
use std::sync::Arc;

/// Whether a controller made this for a copy's selector. Slices that mirror copied Endpoints inherit their kind.
fn is_derived(syncer: &Syncer, object: &Object) -> bool {
    let marks = Marks::of(object);
    marks.belong_to(&syncer.rules.tenant) && marks.annotations.kind.is_empty()
}

/// A controller's last write can come after the selector has gone.
pub fn copy_changed(syncer: &Syncer, kind: Kind, namespace: &Arc<str>, change: &Change<'_>) {
    let Some(slice) = change.new.filter(|slice| kind == Kind::ENDPOINT_SLICE && is_derived(syncer, slice)) else {
        return;
    };
    let name = Labels::of(slice).service;
    let copy = syncer.copies.peek(Kind::SERVICE, namespace, &name);
    if copy.and_then(|copy| copy.value().ok()).is_some_and(|copy| !service::selects_pods(&copy)) {
        syncer.queue.add(Key::new(Kind::SERVICE, namespace.clone(), name), Priority::Fresh);
    }
}

/// Whether a controller's Endpoints of this key's name are known to be there.
pub fn has_endpoints(job: &Job) -> bool {
    job.copies.peek(Kind::ENDPOINTS, &job.key.namespace, &job.key.name).is_some_and(|found| is_derived(job, &found))
}

/// Deletes the leftovers of this Service's `copy`.
pub async fn remove(job: &Job, copy: &Value) -> Result {
    if service::selects_pods(copy) {
        return Ok(());
    }
    let mut slices = job.directory.slices(&job.key.namespace, &job.key.name);
    slices.retain(|slice| is_derived(job, slice) && Labels::of(slice).is_managed());
    if slices.is_empty() && !has_endpoints(job) {
        return Ok(());
    }
    // The slices go last, as they are what brings a failed run back here. Mirrored ones go with their Endpoints.
    let endpoints = job.host.get(Kind::ENDPOINTS, &job.super_namespace(), &job.key.name).await?;
    if let Some(endpoints) = endpoints.filter(|endpoints| is_derived(job, endpoints)) {
        job.host.delete(Kind::ENDPOINTS, &endpoints, None).await?;
    }
    for slice in slices.iter().filter(|slice| Labels::of(slice).is_selected()) {
        job.host.delete(Kind::ENDPOINT_SLICE, slice, None).await?;
    }
    Ok(())
}
