//! Secrets and ConfigMaps. The caches hold digests, so each write starts with a consistent read of the original.
//! That, and one worker per key, is why a copy never goes backwards.

use super::job::{self, Copy, Haste, Job, Part, Slot};
use super::order::Verdict;
use super::{CopyMode, Error, Result, index};
use crate::api::{self, Kind, Object, Write};
use crate::engine::Cache;
use crate::translate::content::{self, Fix};
use crate::translate::json::text;
use crate::translate::references;
use serde_json::Value;
use std::sync::Arc;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// A worker holds an object several times over, so only this many bytes of large ones are under way at once.
const BULK_BYTES: usize = 2 << 20;
const LARGE_BYTES: usize = 32 << 10;

/// Keeps the syncer's memory from following the size of its Secrets.
pub struct Bulk(Semaphore);

impl Default for Bulk {
    fn default() -> Self {
        Self(Semaphore::new(BULK_BYTES))
    }
}

impl Bulk {
    async fn room_for(&self, original: Option<Arc<Object>>) -> Option<SemaphorePermit<'_>> {
        let bytes = original.map(|original| original.size).filter(|size| *size > LARGE_BYTES)?;
        self.0.acquire_many(bytes.min(BULK_BYTES) as u32).await.ok()
    }
}

pub async fn reconcile(job: &Job) -> Result {
    let (started, owed) = (Instant::now(), job.owes_verdict());
    let needed = owed || job.settings.copy == CopyMode::All || job.index.referenced.contains(&job.key);
    if !owed && is_settled(job, needed).await? {
        return Ok(());
    }
    let _room = job.bulk.room_for(job.originals(job.key.kind).peek(&job.key.namespace, &job.key.name)).await;
    let mut is_token = None;
    let result = refresh(job, &mut is_token).await;
    job.give_verdict(started, &result, is_token);
    result.map(drop)
}

/// Does what the caches alone can decide. Returns whether that was all.
async fn is_settled(job: &Job, needed: bool) -> Result<bool> {
    let original = job.originals(job.key.kind).peek(&job.key.namespace, &job.key.name);
    let slot = job.slot(&job.key, needed && original.is_some(), Haste::CanWait).await?;
    Ok(match (original, slot) {
        (None, slot) => !matches!(slot, Slot::Ours(_)),
        (Some(_), Slot::Ours(copy)) if !needed => {
            delete_unreferenced(job, &copy).await?;
            true
        }
        (Some(_), _) if !needed => true,
        (Some(original), Slot::Foreign) => {
            job.report_blocked(&original).await;
            true
        }
        (Some(original), Slot::Empty) => {
            job.ready_namespace()?;
            content::is_unfilled_token(&original.value()?)
        }
        (Some(original), Slot::Ours(copy)) => {
            let wish = content::wish(&job.rules, job.key.kind, &original.value()?);
            fix(job, &copy, &copy.object.value()?, &wish) == Fix::Nothing
        }
    })
}

/// Reads the original and makes the copy agree with what was read.
async fn refresh(job: &Job, is_token: &mut Option<bool>) -> Result<Verdict> {
    let original = job.originals(job.key.kind).live(&job.key.namespace, &job.key.name).await?;
    let value = original.as_ref().map(Object::value).transpose()?;
    *is_token = value.as_ref().map(content::is_token);
    // A watch that has not started says nothing about a leftover copy.
    let slot = job.slot(&job.key, true, Haste::Now).await?;

    let (Some(original), Some(value)) = (&original, value.as_ref().filter(|value| !content::is_unfilled_token(value)))
    else {
        if let Slot::Ours(copy) = slot
            && original.as_ref().is_none_or(|original| *original.uid != copy.of)
        {
            job.confirm_identity().await?;
            job.order.withdraw(&job.key);
            copy.cache.delete(&copy.object, None).await?;
        }
        return Ok(if original.is_some() { Verdict::Unfilled } else { Verdict::Absent });
    };
    let wish = content::wish(&job.rules, job.key.kind, value);
    let written = match slot {
        Slot::Empty => write(&*job.destination(job.key.kind)?, &wish, Write::Create(&wish)).await.map(drop),
        Slot::Ours(copy) => update(job, original, &copy, &wish).await,
        Slot::Foreign => {
            job.report_blocked(original).await;
            let cause = "an object that is not this cluster's has its name".into();
            return Ok(Verdict::Failed { is_token: *is_token, is_final: true, cause });
        }
    };
    job.reported(original, written).await.map(|()| Verdict::Copied)
}

async fn update(job: &Job, original: &Object, copy: &Copy, wish: &Value) -> Result {
    let (live, mut slim_wish) = (copy.object.value()?, wish.clone());
    content::slimmer(job.key.kind)(&mut slim_wish);
    let fix = fix(job, copy, &live, &slim_wish);
    if fix != Fix::Nothing && *original.uid != copy.of {
        job.confirm_identity().await?;
    }
    let stored = match fix {
        Fix::Nothing => return Ok(()),
        Fix::Update(_) => {
            let next = content::merge(&live, wish);
            write(&copy.cache, &next, Write::Replace(&next)).await?
        }
        Fix::Replace => {
            job.order.withdraw(&job.key);
            copy.cache.delete(&copy.object, None).await?;
            write(&copy.cache, wish, Write::Create(wish)).await?
        }
    };
    let stored = stored.value()?;
    job.echoes.record(&job.key, job::channel(&copy.cache, Part::Body), &stored, &content::merge(&stored, &slim_wish));
    Ok(())
}

/// On slim objects.
fn fix(job: &Job, copy: &Copy, live: &Value, wish: &Value) -> Fix {
    let due = job.echoes.is_due(&job.key, job::channel(&copy.cache, Part::Body), live, &content::merge(live, wish));
    if due { content::fix(live, wish) } else { Fix::Nothing }
}

/// Every write of a Secret passes here, so that no answer that quotes it goes any further.
pub async fn write(cache: &Cache, body: &Value, write: Write<'_>) -> Result<Object> {
    let mut result = cache.write(&cache.scope.namespace, text(&body["metadata"]["name"]), write).await;
    if let Err(api::Error::Answer(answer)) = &mut result
        && cache.scope.kind == Kind::SECRET
    {
        answer.message = content::redact(&answer.message, body);
    }
    Ok(result?)
}

/// The index comes from caches, so the tenant itself must confirm that nothing names the object.
async fn delete_unreferenced(job: &Job, copy: &Copy) -> Result {
    for kind in [Kind::POD].into_iter().chain(job.settings.extra(Kind::INGRESS).map(|extra| extra.kind)) {
        for referrer in job.tenant.list(kind, &job.key.namespace, &[]).await? {
            // An Ingress's class is known from a cache only, so one that still has its copy counts.
            let references = match job.copies.peek(kind, &job.key.namespace, &referrer.name) {
                Some(_) => references::of(kind, &referrer.value()?),
                None => index::references_of(job, kind, &referrer.value()?),
            };
            if references.iter().any(|reference| reference.kind == job.key.kind && reference.name == *job.key.name) {
                return Err(Error::Behind("the index of references"));
            }
        }
    }
    job.confirm_identity().await?;
    job.order.withdraw(&job.key);
    Ok(copy.cache.delete(&copy.object, None).await?)
}
