//! One run of one key, and what a pod's run asks of the other kinds.

use super::obstacles::Obstacle;
use super::shared::Context;
use crate::api::{Basis, Kind, Object};
use crate::engine::{Cache, Key, Priority, Topic};
use crate::sync::error::{Error, Result};
use crate::sync::order::gate::Gate;
use futures::future::LocalBoxFuture;
use serde_json::Value;
use std::cell::RefCell;
use std::rc::Rc;
use tokio::time::Instant;

pub struct Job {
    pub cx: Rc<Context>,
    pub key: Key,
    pub priority: Priority,
    /// The epochs in which it started. None of its writes is sent in a later one.
    pub basis: Basis,
    pub(in crate::sync) started: Instant,
    /// When the first of the wakes came that this run serves.
    pub(in crate::sync) woken: Instant,
    pub(in crate::sync) obstacle: RefCell<Option<Obstacle>>,
    pub(in crate::sync) dependencies: Rc<[Dependency]>,
}

impl Job {
    pub fn super_namespace(&self) -> String {
        self.cx.rules.tenant.namespace(&self.key.namespace)
    }

    pub fn originals(&self, kind: Kind) -> &Cache {
        self.cx.caches.originals(kind)
    }

    /// This key's object in the tenant.
    pub async fn original(&self) -> Result<Option<Rc<Object>>> {
        let cache = self.originals(self.key.kind);
        self.require_current(cache)?;
        let object = cache.get(&self.key.namespace, &self.key.name).await?;
        Ok(object.filter(|object| !self.cx.catalog.is_fixture(self.key.kind, object)))
    }

    /// A consistent read of this key's object in the tenant.
    pub async fn live_original(&self) -> Result<Option<Object>> {
        Ok(self.originals(self.key.kind).live(&self.key.namespace, &self.key.name).await?)
    }

    /// Ends this run unless the cache is current. Its next list then wakes the job.
    pub fn require_current(&self, cache: &Cache) -> Result {
        if cache.is_current() {
            return Ok(());
        }
        if self.priority != Priority::Background {
            cache.want();
        }
        Err(self.wait_for(Topic::Listed(cache.scope.kind, cache.scope.namespace.clone())))
    }

    /// [`Self::require_current`] of this kind's copies in every namespace.
    pub fn require_all_current(&self, kind: Kind) -> Result {
        self.cx.caches.all_copies(kind).iter().try_for_each(|(_, cache)| self.require_current(cache))
    }

    /// Has `topic` wake this job. Return the result, if there is nothing else to do until then.
    pub fn wait_for(&self, topic: impl Into<Topic>) -> Error {
        self.cx.queue.add_on(&self.key, topic, self.priority);
        Error::Waiting
    }

    /// Has the next news of `needed` wake this job ahead of other work.
    pub fn wake_on(&self, needed: &Key) {
        self.cx.queue.add_on(&self.key, needed, Priority::Urgent);
    }

    /// What this run has reported to be in its object's way so far.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle.borrow().clone()
    }
}

/// A pod that has no copy yet, or a new ephemeral container of one that has.
pub struct Waiter<'a> {
    pub pod: &'a Object,
    /// The pod, or for a container, a pod with nothing but that.
    pub value: &'a Value,
    pub is_container: bool,
    /// The pod's status says that it has been waiting.
    pub has_waited: bool,
}

type Check = dyn for<'a> Fn(&'a Job, &'a Waiter<'_>, &'a mut Gate<'_>) -> LocalBoxFuture<'a, Result>;

/// What a pod needs of one kind before it gets its copy.
#[derive(Clone)]
pub struct Dependency {
    /// Runs in the pod's job, and closes the gate unless all is in place.
    pub check: Rc<Check>,
    /// Whether it concerns new ephemeral containers too.
    pub holds_containers: bool,
    /// Whether it looks after all others, to learn if they have closed the gate.
    pub is_last: bool,
}

impl Dependency {
    pub fn new(check: impl AsyncFn(&Job, &Waiter<'_>, &mut Gate<'_>) -> Result + Copy + 'static) -> Self {
        let check: Rc<Check> =
            Rc::new(move |job, waiter, gate| Box::pin(async move { check(job, waiter, gate).await }));
        Self { check, holds_containers: false, is_last: false }
    }
}
