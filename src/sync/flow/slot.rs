//! What is in the super cluster at the place of a copy.

use super::occupant::Occupant;
use crate::api::{Kind, Object};
use crate::engine::{Cache, Key, Topic};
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

impl OurCopy {
    /// The whole copy, from a consistent read. Fails unless the cache has that very version.
    pub async fn confirm_current(&self) -> Result<Object> {
        let live = self.cache.live(&self.object.namespace, &self.object.name).await?;
        live.filter(|live| live.version == self.object.version).ok_or(Error::Behind("the cache of copies"))
    }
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

/// What a read does while its cache has not been listed.
#[derive(Clone, Copy, PartialEq)]
pub enum Unlisted {
    /// Has the list wake the job, which is cheaper.
    Wait,
    AskServer,
}

/// The cache of a kind's copies in this namespace. Its watch is started only if a copy is `wanted`.
pub fn cache(job: &Job, kind: Kind, wanted: bool, unlisted: Unlisted) -> Result<Option<Rc<Cache>>> {
    let namespace = &job.key.namespace;
    match if wanted { copies::watch(&job.cx, kind, namespace) } else { job.cx.caches.copies(kind, namespace) } {
        Some(cache) if unlisted == Unlisted::Wait && !cache.is_trusted() => {
            Err(job.wait_for(Topic::Listed(kind, namespace.clone())))
        }
        cache => Ok(cache),
    }
}

/// What has this name among the copies. Once its watch has failed, a cache may hold what a restore has undone.
pub async fn read(cache: &Cache, name: &str, unlisted: Unlisted) -> Result<Option<Rc<Object>>> {
    let namespace = &cache.scope.namespace;
    Ok(match unlisted {
        Unlisted::AskServer if !cache.is_watched() => cache.fetch(namespace, name).await?,
        _ => cache.current(namespace, name).await?,
    })
}

/// The slot of this key's copy, or of a sibling's.
pub async fn find(job: &Job, key: &Key, wanted: bool, unlisted: Unlisted) -> Result<Slot> {
    let Some(cache) = cache(job, key.kind, wanted, unlisted)? else { return Ok(Slot::Empty) };
    let Some(object) = read(&cache, &names::copy_name(key.kind, &key.name), unlisted).await? else {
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
    copies::watch(&job.cx, kind, &job.key.namespace).ok_or(Error::Behind("the super namespace"))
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

/// Fails unless a consistent read agrees with the cache that the original with this UID has no copy.
pub async fn confirm_no_copy(job: &Job, uid: &str) -> Result {
    live_copy(job, uid).await?.map_or(Ok(()), |_| Err(Error::Behind("the cache of copies")))
}
