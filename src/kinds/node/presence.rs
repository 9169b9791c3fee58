//! What pods need to know of a node's mirror.

use crate::api::Kind;
use crate::engine::{Key, Priority, Topic};
use crate::sync::{Context, Error, Job, Result};
use crate::translate::marks::Marks;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::time::Instant;

/// What the tenant has under a node's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Mirror,
    /// A mirror that goes once its DaemonSet pods have ended.
    Retiring,
    /// A Node that this syncer has not made.
    Foreign,
    Missing,
}

/// Since when each mirror has had only DaemonSet pods, or none.
#[derive(Default)]
pub(super) struct IdleSince(pub RefCell<HashMap<Arc<str>, Instant>>);

pub(super) fn key(name: &str) -> Key {
    Key::up(Kind::NODE, "", name)
}

pub(super) fn change_topic(name: &str) -> Topic {
    Topic::Named("a node's presence", name.into())
}

pub fn presence(cx: &Context, name: &str) -> Presence {
    let is_overdue = |since: &Instant| since.elapsed() >= cx.settings.mirror_idle_timeout;
    match cx.caches.originals(Kind::NODE).peek("", name) {
        None => Presence::Missing,
        Some(node) if !Marks::of(&node).belong_to(&cx.rules.tenant) => Presence::Foreign,
        Some(_) if cx.memory::<IdleSince>().0.borrow().get(name).is_some_and(is_overdue) => Presence::Retiring,
        Some(_) => Presence::Mirror,
    }
}

/// Has a change of the node's [`Presence`] wake the job. Unlike [`require_mirror`], it asks for no mirror.
pub fn wait_for_change(job: &Job, name: &str) -> Error {
    job.wait_for(change_topic(name))
}

/// Waits until the tenant has a mirror of this node, or it would take a pod there for an orphan.
pub fn require_mirror(job: &Job, name: &str) -> Result {
    if matches!(presence(&job.cx, name), Presence::Mirror | Presence::Retiring) {
        return Ok(());
    }
    job.cx.queue.add(key(name), Priority::Urgent);
    Err(job.wait_for(&key(name)))
}

/// Keeps a mirror for a pod that is about to be bound to it.
pub fn touch(cx: &Context, name: &str) {
    if cx.memory::<IdleSince>().0.borrow_mut().remove(name).is_some() {
        cx.queue.add(key(name), Priority::Background);
    }
}
