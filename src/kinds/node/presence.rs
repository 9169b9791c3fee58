//! What pods need to know of a node's mirror.

use super::state::Nodes;
use crate::api::Kind;
use crate::engine::{Key, Priority, Topic};
use crate::sync::{Context, Error, Job, Result, up};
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

pub(super) fn key(name: &str) -> Key {
    Key::up(Kind::NODE, "", name)
}

pub(super) fn change_topic(name: &str) -> Topic {
    Topic::Named("a node's presence", name.into())
}

/// Has a change of the node's [`Presence`] wake the job. Unlike [`Nodes::require_mirror`], it asks for no mirror.
pub fn wait_for_change(job: &Job, name: &str) -> Error {
    job.wait_for(change_topic(name))
}

impl Nodes {
    /// It waits for a current cache, since pods are bound and deleted on this answer.
    pub fn presence(&self, job: &Job, name: &str) -> Result<Presence> {
        let nodes = job.originals(Kind::NODE);
        job.require_current(nodes)?;
        Ok(match nodes.peek("", name) {
            None => Presence::Missing,
            Some(node) if !up::has_our_label(&job.cx.rules, &node) => Presence::Foreign,
            Some(_) if self.is_retiring(&job.cx, name) => Presence::Retiring,
            Some(_) => Presence::Mirror,
        })
    }

    pub(super) fn is_retiring(&self, cx: &Context, name: &str) -> bool {
        let is_overdue = |since: &Instant| since.elapsed() >= cx.settings.mirror_idle_timeout;
        self.idle_since.borrow().get(name).is_some_and(is_overdue)
    }

    /// Comes before a pod is bound to this node: the tenant takes a pod on a Node that it lacks for an orphan. Waits
    /// until there is a mirror, and keeps that from retiring.
    pub fn require_mirror(&self, job: &Job, name: &str) -> Result {
        if !matches!(self.presence(job, name)?, Presence::Mirror | Presence::Retiring) {
            job.cx.queue.add(key(name), Priority::Urgent);
            return Err(job.wait_for(&key(name)));
        }
        if self.idle_since.borrow_mut().remove(name).is_some() {
            job.cx.queue.add(key(name), Priority::Background);
        }
        Ok(())
    }
}
