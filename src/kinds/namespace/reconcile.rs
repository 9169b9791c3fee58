//! A super namespace's life.

use super::state::Namespaces;
use super::{leftovers, record, set_up, translate};
use crate::api::{Kind, Object};
use crate::engine::{Priority, Topic};
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, copies, data, piecemeal, proof, report, super_namespace};
use crate::translate::event::Reason;
use crate::translate::json::{at, object};
use crate::translate::marks::{self, READY};
use crate::translate::sent;
use serde_json::Value;

/// In the place of the set-up's fingerprint, while an object of it cannot be put back. No new copy goes in meanwhile.
const INCOMPLETE: &str = "incomplete";

/// Announced when a super namespace has gone, which makes room for another.
pub fn room() -> Topic {
    Topic::Named("room for a namespace", "".into())
}

pub async fn reconcile(job: &Job, namespaces: &Namespaces) -> Result {
    let (tenant, name) = (&job.cx.rules.tenant, job.cx.rules.tenant.namespace(&job.key.name));
    let original = job.original().await?;
    let copy = job.cx.caches.in_super(Kind::NAMESPACE).get("", &name).await?;
    let origin = copy.as_ref().and_then(|copy| marks::origin(tenant, Kind::NAMESPACE, copy));
    let origin = origin.filter(|origin| origin.identity == job.cx.rules.identity);
    match (original, copy, origin) {
        (original, Some(copy), Some(_)) if copy.deleting => {
            if let Some(original) = original.filter(|original| !original.deleting) {
                let message = "The super cluster is still deleting the last copy of this namespace";
                report::event(job, &original, Reason::WaitingForDependency, message).await;
            }
            Ok(())
        }
        (Some(original), Some(copy), Some(origin)) => {
            if origin.uid != *original.uid {
                // The same name again. Each copy in it has its own original to answer to, so the namespace can stay.
                proof::gone(job, Kind::NAMESPACE, &job.key.name, &origin.uid).await?;
            }
            report::refusal(job, &original, update(job, namespaces, &original, &copy, &origin.ready).await).await
        }
        (Some(original), Some(_), None) => {
            report::blocked(job, &original).await;
            // It lacks our label, so no watch will tell when it goes.
            Err(Error::Behind("a namespace that is in the way"))
        }
        (Some(original), None, _) if !original.deleting => {
            report::refusal(job, &original, create(job, namespaces, &original).await).await
        }
        (None, Some(copy), Some(origin)) => delete(job, &copy, !origin.ready.is_empty()).await,
        _ => Ok(()),
    }
}

async fn create(job: &Job, namespaces: &Namespaces, original: &Object) -> Result {
    let _creating = namespaces.creating.lock().await;
    let (copies, most) = (job.cx.caches.in_super(Kind::NAMESPACE), job.cx.settings.max_namespaces);
    job.require_current(copies)?;
    // Every pod needs the API server's Service in `default`.
    if copies.all().len() >= most && &*original.name != "default" {
        job.cx.queue.add_on(&job.key, room(), Priority::Background);
        let message =
            format!("Nothing in this namespace will run: the operator allows {most} namespaces (--max-namespaces)");
        report::event(job, original, Reason::PolicyRefused, &message).await;
        return Ok(());
    }
    let mut desired = translate::desired(&job.cx.rules, &original.value()?);
    record::extend(&job.cx, &job.key.name, &Value::Null, &mut desired);
    write::create(copies, &desired).await.map(drop)
}

async fn update(job: &Job, namespaces: &Namespaces, original: &Object, copy: &Object, ready: &str) -> Result {
    let (cx, namespace, fingerprint) = (&*job.cx, &job.key.name, &*job.cx.settings.set_up.fingerprint);
    let copies = cx.caches.in_super(Kind::NAMESPACE);
    // Before any object of a new kind, so that none is ever without a record.
    let with_records = |live: &Value| {
        let mut next = live.clone();
        record::extend(cx, namespace, live, &mut next);
        next
    };
    let live = copy.value()?;
    let live = write::converge(job, copies, Part::Body, &live, with_records).await?.unwrap_or(live);

    let suspect = super_namespace::set_suspect(cx, namespace, false);
    let set_up = match ready == fingerprint && !suspect {
        true => set_up::repair(job, namespaces, &copy.name).await,
        false => set_up::apply(job, namespaces, &copy.name, ready.is_empty()).await,
    };
    if set_up.is_err() && suspect {
        super_namespace::set_suspect(cx, namespace, true);
    }
    let ready = match &set_up {
        Ok(()) => fingerprint,
        Err(error) if error.is_refusal() && ready == fingerprint => INCOMPLETE,
        Err(_) => ready,
    };
    if set_up.is_ok() {
        leftovers::wake_if_any(cx, namespace);
    }
    let mut desired = translate::desired(&cx.rules, &original.value()?);
    if !ready.is_empty() {
        object(at(&mut desired, "metadata/annotations")).insert(READY.into(), ready.into());
    }
    record::extend(cx, namespace, &live, &mut desired);
    let plan = |live: &Value| sent::merge_metadata(live, &desired);
    let written = write::converge(job, copies, Part::Body, &live, plan).await;
    if written.as_ref().is_err_and(Error::is_refusal) {
        piecemeal::send(copies, Part::Body, translate::SPLITTING, &live, &plan(&live), |body| body).await?;
    }
    written?;
    set_up
}

async fn delete(job: &Job, copy: &Object, was_ready: bool) -> Result {
    if job.originals(Kind::NAMESPACE).live("", &job.key.name).await?.is_some() {
        return Err(Error::Behind("the tenant's cache"));
    }
    job.cx.pairing.confirm_tenant().await?;
    if was_ready {
        set_up::bind(job, &copy.name, false).await?;
        let held = data::held_in(&job.cx.super_, &job.cx.catalog, &copy.name).await;
        let held = held.inspect_err(|_| super_namespace::recheck(&job.cx, &job.key.name))?;
        let is_ours = |(kind, _, it): &&data::DataObject| marks::origin(&job.cx.rules.tenant, *kind, it).is_some();
        if let Some((kind, _, kept)) = held.iter().find(is_ours) {
            tracing::warn!(
                copy = &*copy.name,
                name = &*kept.name,
                "keeping a deleted namespace's copy for the data of a {kind}"
            );
            // The end of that copy wakes this key.
            copies::watch(&job.cx, *kind, &job.key.name);
            leftovers::wake_if_any(&job.cx, &job.key.name);
            return Ok(());
        }
    }
    super_namespace::set_suspect(&job.cx, &job.key.name, false);
    Ok(job.cx.caches.in_super(Kind::NAMESPACE).delete(copy, None).await?)
}
