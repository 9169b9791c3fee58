//! Mirrors of the Nodes that the tenant's pods run on, and their heartbeat.

use super::job::{self, Job, Part};
use super::{Error, Result, Syncer, eviction_guard, index};
use crate::api::{self, Kind, Object, Write};
use crate::engine::{Key, Priority};
use crate::translate::event::Reason;
use crate::translate::marks::Marks;
use crate::translate::node;
use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior};

/// A kubelet's own.
const HEARTBEAT: Duration = Duration::from_secs(10);
const HEARTBEATS_AT_ONCE: usize = 16;
const LEASE_NAMESPACE: &str = "kube-node-lease";

/// Since when each mirror has had only DaemonSet pods, or none.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<Arc<str>, Instant>>);

impl Job {
    /// Waits until the tenant has a mirror of this node, or it would take a pod there for an orphan.
    pub fn require_mirror(&self, name: &str) -> Result {
        if self.originals(Kind::NODE).peek("", name).is_some_and(|node| Marks::of(&node).belong_to(&self.rules.tenant))
        {
            return Ok(());
        }
        let key = Key::new(Kind::NODE, "", name);
        self.queue.add(key.clone(), Priority::Urgent);
        Err(self.wait_for(&key))
    }
}

pub async fn reconcile(job: &Job) -> Result {
    let (name, mirrors) = (&job.key.name, job.originals(Kind::NODE));
    let (mirror, awaited) = (job.original().await?, job.queue.is_awaited(&job.key));
    if let Some(own) = mirror.as_ref().filter(|node| !Marks::of(node).belong_to(&job.rules.tenant)) {
        if awaited {
            job.report(
                own,
                Reason::CopyBlocked,
                "Pods wait for this name, which belongs to one of the super cluster's nodes",
            )
            .await;
        }
        return Ok(());
    }
    let used = awaited || job.index.nodes.contains(&name.to_string());
    if used || mirror.is_none() {
        job.nodes.0.lock().remove(name);
    }
    if mirror.is_none() && !used {
        return Ok(());
    }
    let Some(source) = job.shared(Kind::NODE).peek("", name) else {
        return match mirror {
            Some(mirror) if job.shared(Kind::NODE).live("", name).await?.is_none() => {
                Ok(mirrors.delete(&mirror, None).await?)
            }
            _ => Ok(()),
        };
    };
    eviction_guard::wake(job);
    let source = source.value()?;
    let wish = node::mirror(&job.rules, &source);
    let Some(mirror) = mirror else {
        if awaited || may_see(job, &source)? {
            renew_lease(job, &job::create(mirrors, &wish).await?).await?;
        }
        return Ok(());
    };
    if !used && has_been_idle(job).await? {
        return Ok(mirrors.delete(&mirror, None).await?);
    }
    if !may_see(job, &source)? {
        return Ok(());
    }
    let live = mirror.value()?;
    let live = job.converge(mirrors, Part::Body, &live, |live| node::merge(live, &wish)).await?.unwrap_or(live);
    job.converge(mirrors, Part::Status, &live, |live| node::merge_status(live, &wish)).await.map(drop)
}

/// Neither a preset `nodeName` nor a forged mirror may reveal a node that the tenant has no business on.
fn may_see(job: &Job, node: &Value) -> Result<bool> {
    // A node's labels can change under the pods on it.
    if job.rules.policy.admits_node(&node["metadata"]["labels"]) || job.index.hosts.contains(&job.key.name.to_string())
    {
        return Ok(true);
    }
    if job.copies.are_listed(Kind::POD) { Ok(false) } else { Err(job.wait_for(&index::address_topic(None))) }
}

/// The tenant deletes the pods of a Node that has gone, so its own list must agree that none matters.
async fn has_been_idle(job: &Job) -> Result<bool> {
    let end =
        *job.nodes.0.lock().entry(job.key.name.clone()).or_insert_with(Instant::now) + job.settings.mirror_idle_timeout;
    if Instant::now() < end {
        job.queue.add_at(job.key.clone(), end, Priority::Background);
        return Ok(false);
    }
    let pods = job.tenant.list(Kind::POD, "", &[("fieldSelector", &format!("spec.nodeName={}", job.key.name))]).await?;
    if pods.iter().any(|pod| index::kept_node(pod).is_some()) || job.nodes.0.lock().get(&job.key.name).is_none() {
        return Err(Error::Behind("the tenant's cache"));
    }
    Ok(true)
}

/// Keeps a mirror for a pod that is about to be bound to it.
pub fn touch(syncer: &Syncer, name: &str) {
    if syncer.nodes.0.lock().remove(name).is_some() {
        syncer.queue.add(Key::new(Kind::NODE, "", name), Priority::Background);
    }
}

/// Renews every mirror's Lease, as a kubelet would.
pub async fn beat(syncer: &Syncer) {
    let mut ticks = tokio::time::interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let mut mirrors = syncer.originals(Kind::NODE).all();
        mirrors.retain(|node| Marks::of(node).belong_to(&syncer.rules.tenant));
        let renew = |mirror: Arc<Object>| async move {
            if let Err(error) = renew_lease(syncer, &mirror).await {
                tracing::warn!(node = ?mirror.name, error = ?error.to_string(), "a heartbeat failed");
            }
        };
        // One that hangs must not hold up the next round.
        let _ = tokio::time::timeout(
            HEARTBEAT,
            futures::stream::iter(mirrors).for_each_concurrent(HEARTBEATS_AT_ONCE, renew),
        )
        .await;
    }
}

async fn renew_lease(syncer: &Syncer, mirror: &Object) -> std::result::Result<(), api::Error> {
    let lease = node::lease(&mirror.name, &mirror.uid, Timestamp::now());
    let write = |write| syncer.tenant.write(Kind::LEASE, LEASE_NAMESPACE, &mirror.name, write);
    match write(Write::Patch(&lease)).await {
        Err(error) if error.is_not_found(&mirror.name) => write(Write::Create(&lease)).await.map(drop),
        other => other.map(drop),
    }
}
