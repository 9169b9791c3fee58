//! What is in the super cluster at the place of a copy.

use super::occupant::Occupant;
use crate::api::{Kind, Object};
use crate::engine::{Cache, Key};
use crate::sync::context::job::Job;
use crate::sync::context::super_namespace;
use crate::sync::error::{Error, Result};
use crate::sync::watch::copies;
use crate::translate::{marks, names};
use std::rc::Rc;

pub enum Slot {
    Empty,
    /// An object without our marks. It is never changed.
    Foreign(Rc<Object>),
    Ours(OurCopy),
}

/// An object that the syncer has made in the super cluster.
pub struct OurCopy {
    pub object: Rc<Object>,
    /// The UID of the original that it was made from.
    pub of: String,
    pub cache: Rc<Cache>,
}

impl Slot {
    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Empty => None,
            Self::Foreign(object) | Self::Ours(OurCopy { object, .. }) => Some(object),
        }
    }

    pub fn occupant(&self) -> Occupant<'_> {
        match self {
            Self::Empty => Occupant::Nothing,
            Self::Foreign(_) => Occupant::Foreign,
            Self::Ours(copy) => Occupant::Ours { of: &copy.of, deleting: copy.object.deleting },
        }
    }
}

/// The cache of a kind's copies in this namespace, current or not. Its watch is started only if a copy is `wanted`.
pub fn any_cache(job: &Job, kind: Kind, wanted: bool) -> Option<Rc<Cache>> {
    let namespace = &job.key.namespace;
    if wanted { copies::watch(&job.cx, kind, namespace) } else { job.cx.caches.copies(kind, namespace) }
}

/// As [`any_cache`], once it is current.
pub fn cache(job: &Job, kind: Kind, wanted: bool) -> Result<Option<Rc<Cache>>> {
    any_cache(job, kind, wanted).map(|cache| job.require_current(&cache).map(|()| cache)).transpose()
}

/// The slot of this key's copy, or of a sibling's, once its cache is current.
pub async fn find(job: &Job, key: &Key, wanted: bool) -> Result<Slot> {
    cache(job, key.kind, wanted)?;
    find_now(job, key, wanted).await
}

/// As [`find`], for what a pod waits for: it asks the server rather than wait for a list.
pub async fn find_now(job: &Job, key: &Key, wanted: bool) -> Result<Slot> {
    let Some(cache) = any_cache(job, key.kind, wanted) else { return Ok(Slot::Empty) };
    let Some(object) = cache.get(&cache.scope.namespace, &names::copy_name(key.kind, &key.name)).await? else {
        return Ok(Slot::Empty);
    };
    Ok(match marks::origin(&job.cx.rules.tenant, key.kind, &object) {
        Some(origin) if origin.name == *key.name => Slot::Ours(OurCopy { object, of: origin.uid, cache }),
        _ => Slot::Foreign(object),
    })
}

/// The cache through which a new copy is written, once the super namespace is ready for it.
pub fn destination(job: &Job, kind: Kind) -> Result<Rc<Cache>> {
    super_namespace::ready(job)?;
    any_cache(job, kind, true).ok_or(Error::Behind("the super namespace"))
}

/// Fails unless a consistent read finds what the cache has `shown`, and returns that whole. Even a current cache is a
/// moment behind, so this comes before each step that cannot be undone and has no precondition of its own.
pub async fn confirm(cache: &Cache, namespace: &str, name: &str, shown: Option<&Object>) -> Result<Option<Object>> {
    let live = cache.live(namespace, name).await?;
    let is_as_shown = live.as_ref().map(|live| live.version) == shown.map(|shown| shown.version);
    if is_as_shown { Ok(live) } else { Err(Error::Behind("a cache")) }
}

/// [`confirm`] of an object that exists.
pub async fn confirm_object(cache: &Cache, shown: &Object) -> Result<Object> {
    confirm(cache, &shown.namespace, &shown.name, Some(shown)).await?.ok_or(Error::Behind("a cache"))
}

/// A consistent read of the copy of the original with this UID. Needs no watch and no super namespace.
pub async fn live_copy(job: &Job, uid: &str) -> Result<Option<Object>> {
    let (kind, tenant) = (job.key.kind, &job.cx.rules.tenant);
    let live = match job.cx.super_.get(kind, &job.super_namespace(), &job.key.name).await {
        // The syncer's rights in a namespace end with it.
        Err(error) if error.is_unauthorized() && !super_namespace::is_usable(job).await? => None,
        other => other?,
    };
    Ok(live.filter(|live| marks::origin(tenant, kind, live).is_some_and(|origin| origin.uid == uid)))
}

/// Fails unless [`live_copy`] finds none.
pub async fn require_no_copy(job: &Job, uid: &str) -> Result {
    live_copy(job, uid).await?.map_or(Ok(()), |_| Err(Error::Behind("the cache of copies")))
}
