//! The super cluster's StorageClasses and IngressClasses, mirrored read-only.

use super::Result;
use super::job::{self, Job, Part};
use crate::translate::marks::Marks;
use crate::translate::{class, sent};

pub async fn reconcile(job: &Job) -> Result {
    let (kind, name) = (job.key.kind, &job.key.name);
    let (mirrors, mirror) = (job.originals(kind), job.original().await?);
    if mirror.as_ref().is_some_and(|mirror| mirror.deleting || !Marks::of(mirror).belong_to(&job.rules.tenant)) {
        return Ok(());
    }
    let wish = match job.shared(kind).peek("", name) {
        Some(source) => Some(class::mirror(&job.rules, kind, &source.value()?)),
        None => None,
    };
    match (wish, mirror) {
        (Some(wish), None) => job::create(mirrors, &wish).await.map(drop),
        (Some(wish), Some(mirror)) => {
            match job.converge(mirrors, Part::Body, &mirror.value()?, |live| sent::merge(live, &wish)).await {
                // Most of a class is immutable: the super cluster's was replaced, and so is its mirror.
                Err(error) if error.api().is_some_and(|error| error.code() == Some(422)) => {
                    Ok(mirrors.delete(&mirror, None).await?)
                }
                other => other.map(drop),
            }
        }
        (None, Some(mirror)) if job.shared(kind).live("", name).await?.is_none() => {
            Ok(mirrors.delete(&mirror, None).await?)
        }
        (None, _) => Ok(()),
    }
}
