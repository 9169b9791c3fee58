//! Secrets and ConfigMaps. The caches hold digests, so each write starts with a consistent read of the original.
//! That, and one worker per key, is why a copy never goes backwards.

use super::decide::{self, Original, Step};
use super::translate::{self, Fix};
use super::upward;
use crate::api::Object;
use crate::sync::slot::{self, OurCopy, Slot};
use crate::sync::write::{self, Part};
use crate::sync::{
    Error, Job, Result, Verdict, large, ordering, piecemeal, referenced, report, share, super_namespace,
};
use crate::translate::names;
use serde_json::Value;

pub async fn reconcile(job: &Job) -> Result {
    let owed = ordering::owes_verdict(job);
    let needed = owed || referenced::is_needed(&job.cx, &job.key);
    // A source that cannot be read must not keep what the tenant has from going down.
    let brought = upward::bring(job).await;
    if !owed && is_settled(job, needed).await? {
        return brought;
    }
    let _room = large::room(job).await;
    let mut is_token = None;
    let result = match (refresh(job, &mut is_token).await, brought) {
        (Ok(_) | Err(Error::Behind(_)), Err(error)) => Err(error),
        (result, _) => result,
    };
    ordering::give_verdict(job, &result, is_token);
    result.map(drop)
}

/// Does what the caches alone can decide. Returns whether that was all.
async fn is_settled(job: &Job, needed: bool) -> Result<bool> {
    job.require_current(job.originals(job.key.kind))?;
    let original = job.originals(job.key.kind).peek(&job.key.namespace, &job.key.name);
    let slot = slot::find(job, &job.key, needed && original.is_some()).await?;
    Ok(match (original, slot) {
        (None, slot) => !matches!(slot, Slot::Ours(_)),
        (Some(_), Slot::Ours(copy)) if !needed => {
            delete_unreferenced(job, &copy).await?;
            true
        }
        (Some(_), _) if !needed => true,
        (Some(original), Slot::Empty | Slot::Foreign(_)) if upward::has_come_up(&job.cx, job.key.kind, &original) => {
            true
        }
        (Some(original), Slot::Foreign(_)) => {
            report::blocked(job, &original).await;
            true
        }
        (Some(original), Slot::Empty) => {
            super_namespace::ready(job)?;
            translate::is_unfilled_token(&original.value()?)
        }
        (Some(original), Slot::Ours(copy)) => {
            let desired = translate::desired(&job.cx.rules, job.key.kind, &original.value()?);
            fix(job, &copy, &copy.object.value()?, &desired) == Fix::Nothing
        }
    })
}

/// Reads the original and makes the copy agree with what was read.
async fn refresh(job: &Job, is_token: &mut Option<bool>) -> Result<Verdict> {
    let original = job.live_original().await?;
    if original.is_none() && share::has_source(job).await? {
        // It is about to come back, and a pod that arrives meanwhile must find its copy.
        return Err(Error::Behind("the tenant's share"));
    }
    let value = original.as_ref().map(Object::value).transpose()?;
    *is_token = value.as_ref().map(translate::is_token);
    // A watch that has not started says nothing about a leftover copy.
    let slot = slot::find_now(job, &job.key, true).await?;

    let is_unfilled = value.as_ref().is_some_and(translate::is_unfilled_token);
    let (step, verdict) =
        decide::step(original.as_ref().map(|it| Original { uid: &it.uid, is_unfilled }), slot.occupant());
    if let (Step::Delete, Slot::Ours(copy)) = (step, &slot) {
        job.cx.pairing.confirm_tenant().await?;
        delete(job, copy).await?;
    }
    if (step, &verdict) == (Step::Nothing, &Verdict::Absent) {
        confirm(job, slot.object()).await?;
    }
    let Some((original, value)) = original.zip(value).filter(|_| !matches!(step, Step::Delete | Step::Nothing)) else {
        return Ok(verdict);
    };
    let desired = translate::desired(&job.cx.rules, job.key.kind, &value);
    let written = match (step, slot) {
        (_, Slot::Ours(copy)) => update(job, &original, &copy, &desired).await,
        _ if upward::has_come_up(&job.cx, job.key.kind, &original) => Ok(()),
        (Step::Blocked, _) => {
            report::blocked(job, &original).await;
            let cause = "an object that is not this cluster's has its name".into();
            return Ok(Verdict::Failed { is_token: *is_token, is_final: true, cause });
        }
        _ => write::create(&*slot::destination(job, job.key.kind)?, &desired).await.map(drop),
    };
    report::refusal(job, &original, written).await.map(|()| verdict)
}

async fn confirm(job: &Job, shown: Option<&Object>) -> Result {
    let Some(cache) = job.cx.caches.copies(job.key.kind, &job.key.namespace) else { return Ok(()) };
    ordering::confirm_once(job, &cache, &names::copy_name(job.key.kind, &job.key.name), shown).await
}

/// A copy is kept when its original is made anew, so a deletion that arrives late must fail on the changed version.
async fn delete(job: &Job, copy: &OurCopy) -> Result {
    ordering::withdraw_verdict(job);
    Ok(copy.cache.delete_unchanged(&copy.object).await?)
}

/// The cache has only digests, so this starts from the whole copy.
async fn send_rest(copy: &OurCopy, desired: &Value) -> Result {
    let live = slot::confirm_object(&copy.cache, &copy.object).await?.value()?;
    let next = translate::merge(&live, desired);
    piecemeal::send(&copy.cache, Part::Body, translate::SPLITTING, &live, &next, |body| body).await.map(drop)
}

async fn update(job: &Job, original: &Object, copy: &OurCopy, desired: &Value) -> Result {
    let (live, mut slim_desired) = (copy.object.value()?, desired.clone());
    translate::slimmer(job.key.kind)(&mut slim_desired);
    let fix = fix(job, copy, &live, &slim_desired);
    if fix != Fix::Nothing && *original.uid != copy.of {
        job.cx.pairing.confirm_tenant().await?;
    }
    let stored = match fix {
        Fix::Nothing => return confirm(job, Some(&copy.object)).await,
        Fix::Update(_) => {
            let next = translate::merge(&live, desired);
            let stored = write::replace(&copy.cache, Part::Body, &next).await;
            if stored.as_ref().is_err_and(Error::is_refusal) {
                send_rest(copy, desired).await?;
            }
            stored?
        }
        Fix::Replace => {
            delete(job, copy).await?;
            write::create(&copy.cache, desired).await?
        }
    };
    let stored = stored.value()?;
    write::remember(job, &copy.cache, Part::Body, &stored, &translate::merge(&stored, &slim_desired));
    Ok(())
}

/// On slim objects.
fn fix(job: &Job, copy: &OurCopy, live: &Value, desired: &Value) -> Fix {
    let due = write::is_due(job, &copy.cache, Part::Body, live, &translate::merge(live, desired));
    if due { translate::fix(live, desired) } else { Fix::Nothing }
}

async fn delete_unreferenced(job: &Job, copy: &OurCopy) -> Result {
    referenced::require_unneeded(job).await?;
    job.cx.pairing.confirm_tenant().await?;
    delete(job, copy).await
}
