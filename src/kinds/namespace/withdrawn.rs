//! Takes out of the tenant what a flag has put there, once that flag is gone: mirrors, shares, what came up, and the
//! finalizers on originals. Each of them comes back with its flag.

use super::record::{self, ANY, MIRRORED_KINDS};
use crate::api::{self, Kind, Object, Write};
use crate::engine::Flow;
use crate::sync::{Context, Declaration, Job, Place, Result, both, share, up};
use crate::translate::json::{at, retain, text};
use crate::translate::marks::{self, PREFIX};

const WITHDRAWN: Flow = Flow::Task("Withdrawn");

/// These kinds are always watched, so they need no record.
pub fn declare() -> [Declaration; 3] {
    [Kind::SECRET, Kind::CONFIG_MAP, Kind::SERVICE].map(|kind| {
        Declaration::new(WITHDRAWN, kind, remove_brought).wakes(Place::Tenant, kind, |cx, seen| {
            if is_withdrawn(cx, seen.kind, seen.object) {
                cx.queue.add(seen.key(WITHDRAWN), seen.priority);
            }
        })
    })
}

fn is_withdrawn(cx: &Context, kind: Kind, object: &Object) -> bool {
    let offers = &cx.settings.offers;
    up::has_our_label(&cx.rules, object)
        && !object.deleting
        && (share::is_shared(object) && offers.share(kind, &object.namespace, &object.name).is_none()
            || marks::has_come_up(object) && !offers.coming_up.contains(&kind))
}

async fn remove_brought(job: &Job) -> Result {
    let (cx, kind) = (&*job.cx, job.key.kind);
    let Some(object) = job.original().await?.filter(|object| is_withdrawn(cx, kind, object)) else { return Ok(()) };
    if marks::has_come_up(&object) {
        // An earlier release took it for the tenant's own, and pods may mount its copy.
        let source = cx.super_.get(kind, &job.super_namespace(), &job.key.name).await?;
        if source.is_some_and(|source| marks::origin(&cx.rules.tenant, kind, &source).is_some()) {
            return Ok(());
        }
    }
    cx.pairing.confirm_both().await?;
    Ok(job.originals(kind).delete_unchanged(&object).await?)
}

/// The tenant's objects of a kind, or none if its definition has just gone.
async fn list(cx: &Context, kind: Kind, query: &[(&str, &str)]) -> std::result::Result<Vec<Object>, api::Error> {
    match cx.tenant.list(kind, "", query).await {
        Err(error) if error.answer().is_some_and(|it| it.code == 404 && it.is_status) => Ok(Vec::new()),
        other => other,
    }
}

/// `name` is from the record of mirrored kinds.
pub async fn remove_mirrors(cx: &Context, name: &str) -> Result {
    let (current, selector) = (record::current(cx, MIRRORED_KINDS), marks::selector(&cx.rules.tenant));
    let kinds = record::kinds_named(&cx.tenant, name).await?;
    let kinds = kinds.iter().filter(|it| !it.namespaced || it.kind.0.plural == "gateways").map(|it| it.kind);
    // By name, since a server may offer one object in two groups.
    for kind in kinds.filter(|kind| name != ANY || current.iter().all(|on| on.name() != kind.name())) {
        let objects = match list(cx, kind, &[("labelSelector", &selector)]).await {
            Err(error) if name == ANY && error.is_unauthorized() => continue,
            other => other?,
        };
        for mirror in objects.iter().filter(|it| marks::has_come_up(it) || kind == Kind::INGRESS_CLASS) {
            cx.tenant.delete_unchanged(kind, mirror).await?;
        }
    }
    Ok(())
}

/// Takes the syncer's finalizers off the originals of a kind that is not synced any more, so that they can be deleted.
pub async fn release_originals(cx: &Context, name: &str) -> Result {
    let mut result = Ok(());
    for offered in record::kinds_named(&cx.tenant, name).await? {
        for original in list(cx, offered.kind, &[]).await? {
            result = both(result, release(cx, offered.kind, &original).await);
        }
    }
    result
}

async fn release(cx: &Context, kind: Kind, original: &Object) -> Result {
    // One that cannot be read has never been given a finalizer.
    let Ok(live) = original.value() else { return Ok(()) };
    let mut next = live.clone();
    retain(at(&mut next, "metadata"), "finalizers", |finalizer| !text(finalizer).starts_with(PREFIX));
    if next == live {
        return Ok(());
    }
    if original.deleting {
        // The tenant has asked for that, also of a copy that holds data.
        let copy = cx.super_.get(kind, &cx.rules.tenant.namespace(&original.namespace), &original.name).await;
        let is_its_own =
            |it: &Object| marks::origin(&cx.rules.tenant, kind, it).is_some_and(|of| of.uid == *original.uid);
        match copy {
            Ok(Some(copy)) if is_its_own(&copy) => cx.super_.delete(kind, &copy, None).await?,
            Err(error) if !error.is_unauthorized() && error.code() != Some(404) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(cx.tenant.write(kind, &original.namespace, &original.name, Write::Replace(&next)).await.map(drop)?)
}
