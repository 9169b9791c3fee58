//! One run of one key, and the reads and writes that every kind shares.

use super::echo::Channel;
use super::watches::listed_topic;
use super::{Error, Result, Syncer};
use crate::api::{Kind, Object, Write};
use crate::engine::{Cache, Key, Priority};
use crate::translate::json::text;
use crate::translate::{marks, names};
use serde_json::Value;
use std::ops::Deref;
use std::sync::Arc;

pub struct Job {
    pub syncer: Arc<Syncer>,
    pub key: Key,
    pub priority: Priority,
}

impl Deref for Job {
    type Target = Syncer;

    fn deref(&self) -> &Syncer {
        &self.syncer
    }
}

/// What is at the place of a copy.
pub enum Slot {
    Empty,
    /// An object without our marks. It is never changed.
    Foreign,
    Ours(Copy),
}

/// An object that the syncer has made in the super cluster.
pub struct Copy {
    pub object: Arc<Object>,
    /// The UID of the original that it was made from.
    pub of: String,
    pub cache: Arc<Cache>,
}

/// Which part of an object a write is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Body,
    Status,
}

/// Whether a read may wait for its cache's list, which is cheaper than asking the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Haste {
    CanWait,
    Now,
}

impl Job {
    pub fn super_namespace(&self) -> String {
        self.rules.tenant.namespace(&self.key.namespace)
    }

    /// Has `topic` wake this job. Return the result, if there is nothing else to do until then.
    pub fn wait_for(&self, topic: &Key) -> Error {
        self.queue.add_on(&self.key, topic, self.priority);
        Error::Waiting
    }

    /// This key's object in the tenant.
    pub async fn original(&self) -> Result<Option<Arc<Object>>> {
        let cache = self.originals(self.key.kind);
        if !cache.is_listed() {
            return Err(self.wait_for(&listed_topic(self.key.kind, "")));
        }
        Ok(cache.current(&self.key.namespace, &self.key.name).await?)
    }

    /// The cache of a kind's copies in this namespace. Its watch is started only if a copy is `wanted`.
    pub fn copy_cache(&self, kind: Kind, wanted: bool, haste: Haste) -> Result<Option<Arc<Cache>>> {
        let namespace = &self.key.namespace;
        match if wanted { self.syncer.follow(kind, namespace) } else { self.copies.get(kind, namespace) } {
            Some(cache) if haste == Haste::CanWait && !cache.is_trusted() => {
                Err(self.wait_for(&listed_topic(kind, namespace)))
            }
            cache => Ok(cache),
        }
    }

    /// What is in the super cluster at the place of this key's copy, or of a sibling's.
    pub async fn slot(&self, key: &Key, wanted: bool, haste: Haste) -> Result<Slot> {
        let Some(cache) = self.copy_cache(key.kind, wanted, haste)? else { return Ok(Slot::Empty) };
        let Some(object) = cache.current(&cache.scope.namespace, &names::copy_name(key.kind, &key.name)).await? else {
            return Ok(Slot::Empty);
        };
        Ok(match marks::origin(&self.rules.tenant, key.kind, &object) {
            Some(origin) if origin.name == *key.name => Slot::Ours(Copy { object, of: origin.uid, cache }),
            _ => Slot::Foreign,
        })
    }

    /// The cache through which a new copy is written, once the super namespace is ready for it.
    pub fn destination(&self, kind: Kind) -> Result<Arc<Cache>> {
        self.ready_namespace()?;
        self.syncer.follow(kind, &self.key.namespace).ok_or(Error::Behind("the super namespace"))
    }

    /// The one proof that allows a copy to go without a seen deletion: the same tenant has no object of that UID.
    pub async fn confirm_gone(&self, kind: Kind, name: &str, uid: &str) -> Result {
        if self.tenant.get(kind, &self.key.namespace, name).await?.is_some_and(|live| *live.uid == *uid) {
            return Err(Error::Behind("the tenant's cache"));
        }
        self.confirm_identity().await
    }

    /// A consistent read of the copy of the original with this UID. Needs no watch and no super namespace.
    pub async fn live_copy(&self, uid: &str) -> Result<Option<Object>> {
        let (kind, namespace) = (self.key.kind, self.super_namespace());
        let live = match self.host.get(kind, &namespace, &self.key.name).await {
            // The syncer's rights in a namespace end with it.
            Err(error) if error.is_unauthorized() && !self.has_usable_namespace().await? => None,
            other => other?,
        };
        Ok(live.filter(|live| marks::origin(&self.rules.tenant, kind, live).is_some_and(|origin| origin.uid == uid)))
    }

    /// Writes what `plan` makes of `live`, if that is worth a write. Returns what the server then holds.
    pub async fn converge(
        &self,
        cache: &Cache,
        part: Part,
        live: &Value,
        plan: impl Fn(&Value) -> Value,
    ) -> Result<Option<Value>> {
        let (next, channel) = (plan(live), channel(cache, part));
        if !self.echoes.is_due(&self.key, channel, live, &next) {
            return Ok(None);
        }
        let write = if part == Part::Status { Write::ReplacePart("status", &next) } else { Write::Replace(&next) };
        let stored =
            cache.write(text(&live["metadata"]["namespace"]), text(&live["metadata"]["name"]), write).await?.value()?;
        self.echoes.record(&self.key, channel, &stored, &plan(&stored));
        Ok(Some(stored))
    }
}

pub fn channel(cache: &Cache, part: Part) -> Channel {
    Channel { side: cache.cluster.side, kind: cache.scope.kind, status: part == Part::Status }
}

/// Creates `object` where its metadata says.
pub async fn create(cache: &Cache, object: &Value) -> Result<Object> {
    let metadata = &object["metadata"];
    Ok(cache.write(text(&metadata["namespace"]), text(&metadata["name"]), Write::Create(object)).await?)
}
