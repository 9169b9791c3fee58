//! One run of one key.

use super::obstacles::Obstacle;
use super::shared::Context;
use crate::api::{Kind, Object};
use crate::engine::{Cache, Key, Priority, Topic};
use crate::sync::error::{Error, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use tokio::time::Instant;

/// What each key's last run has left for its next.
type Handovers<T> = RefCell<HashMap<Key, T>>;

pub struct Job {
    pub cx: Rc<Context>,
    pub key: Key,
    pub priority: Priority,
    /// When the first of the wakes came that this run serves.
    pub(in crate::sync) woken: Instant,
    pub(in crate::sync) obstacle: RefCell<Option<Obstacle>>,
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
        if !cache.is_listed() {
            return Err(self.wait_for(Topic::Listed(self.key.kind, "".into())));
        }
        let object = cache.current(&self.key.namespace, &self.key.name).await?;
        Ok(object.filter(|object| !self.cx.catalog.is_fixture(self.key.kind, object)))
    }

    /// A consistent read of this key's object in the tenant.
    pub async fn live_original(&self) -> Result<Option<Object>> {
        Ok(self.originals(self.key.kind).live(&self.key.namespace, &self.key.name).await?)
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

    /// Leaves `findings` for this key's next run in this term.
    pub fn hand_on<T: 'static>(&self, findings: T) {
        self.cx.term_memory::<Handovers<T>>().borrow_mut().insert(self.key.clone(), findings);
    }

    /// What the last run has [handed on](Self::hand_on). Every run must take it, so that it cannot outlive its object.
    pub fn take_over<T: 'static>(&self) -> Option<T> {
        self.cx.term_memory::<Handovers<T>>().borrow_mut().remove(&self.key)
    }

    /// What this run has reported to be in its object's way so far.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle.borrow().clone()
    }
}
