//! A mirror's life.

use super::presence::{Presence, change_topic};
use super::state::Nodes;
use super::{eviction_guard, heartbeat, translate, usage};
use crate::api::Kind;
use crate::engine::Priority;
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, report, up};
use crate::translate::event::Reason;
use crate::translate::rules::MirrorNodes;
use crate::translate::status::has_finished;
use serde_json::Value;
use tokio::time::Instant;

pub async fn reconcile(job: &Job, nodes: &Nodes) -> Result {
    let result = converge(job, nodes).await;
    if nodes.presence(job, &job.key.name).is_ok_and(|presence| presence != Presence::Retiring) {
        job.cx.queue.announce(change_topic(&job.key.name));
    }
    result
}

async fn converge(job: &Job, nodes: &Nodes) -> Result {
    let (rules, name, mirrors) = (&job.cx.rules, &job.key.name, job.originals(Kind::NODE));
    let (mirror, awaited) = (job.original().await?, job.cx.queue.is_awaited(&job.key));
    if let Some(own) = mirror.as_ref().filter(|node| !up::has_our_label(rules, node)) {
        if awaited {
            let message = "Pods wait for this name, which belongs to one of the super cluster's nodes";
            report::event(job, own, Reason::CopyBlocked, message).await;
        }
        return Ok(());
    }
    let source = job.cx.caches.in_super(Kind::NODE).peek("", name).map(|source| source.value()).transpose()?;
    let is_always_shown = rules.nodes.mirrored == MirrorNodes::All
        && source.as_ref().is_some_and(|source| rules.policy.admits_node(&source["metadata"]["labels"]));
    let used = is_always_shown || awaited || nodes.usage.is_kept(name);
    if used || mirror.is_none() {
        nodes.idle_since.borrow_mut().remove(name);
    }
    if mirror.is_none() && !used {
        return Ok(());
    }
    let Some(source) = source else {
        // The tenant deletes all the pods of a Node that has gone.
        return if let Some(mirror) = mirror { up::delete_if_source_is_gone(job, &mirror).await } else { Ok(()) };
    };
    eviction_guard::wake(&job.cx);
    let Some(mirror) = mirror else {
        if awaited || may_see(job, nodes, &source)? {
            let desired = desired(job, nodes, &source).await;
            heartbeat::renew_lease(&job.cx.tenant, &write::create(mirrors, &desired).await?).await?;
        }
        return Ok(());
    };
    if !used && retire(job, nodes).await? {
        return Ok(mirrors.delete(&mirror, None).await?);
    }
    let (live, tenant_schedules) = (mirror.value()?, rules.nodes.tenant_schedules);
    if !may_see(job, nodes, &source)? {
        // The tenant's scheduler would go on binding pods to it, which could never run.
        let close = |live: &Value| if tenant_schedules { translate::closed(live) } else { live.clone() };
        return write::converge(job, mirrors, Part::Body, &live, close).await.map(drop);
    }
    let mut desired = desired(job, nodes, &source).await;
    if tenant_schedules {
        translate::keep_tenants_resources(&live, &mut desired);
    }
    let live = write::converge(job, mirrors, Part::Body, &live, |live| translate::merge(live, &desired))
        .await?
        .unwrap_or(live);
    write::converge(job, mirrors, Part::Status, &live, |live| translate::merge_status(live, &desired)).await.map(drop)
}

async fn desired(job: &Job, nodes: &Nodes, source: &Value) -> Value {
    let (cx, name) = (&*job.cx, &job.key.name);
    let taken = if cx.rules.nodes.tenant_schedules {
        nodes.measurements.taken_on(cx, &nodes.usage, name).await
    } else {
        Default::default()
    };
    translate::mirror(&cx.rules, source, &translate::Surroundings { own_port: nodes.ports.assign(cx, name), taken })
}

/// Neither a preset `nodeName` nor a forged mirror may reveal a node that the tenant has no business on.
fn may_see(job: &Job, nodes: &Nodes, node: &Value) -> Result<bool> {
    if nodes.may_see(&job.cx, node) {
        return Ok(true);
    }
    job.require_all_current(Kind::POD).map(|()| false)
}

/// Ends the DaemonSet pods of a mirror that has been idle for long enough, each within its grace period: the tenant
/// would force out those of a Node that has gone. Returns whether the mirror may go now.
async fn retire(job: &Job, nodes: &Nodes) -> Result<bool> {
    let end = *nodes.idle_since.borrow_mut().entry(job.key.name.clone()).or_insert_with(Instant::now)
        + job.cx.settings.mirror_idle_timeout;
    if Instant::now() < end {
        job.cx.queue.add_at(job.key.clone(), end, Priority::Background);
        return Ok(false);
    }
    job.require_current(job.cx.caches.in_super(Kind::NODE))?;
    let pods =
        job.cx.tenant.list(Kind::POD, "", &[("fieldSelector", &format!("spec.nodeName={}", job.key.name))]).await?;
    if pods.iter().any(|pod| usage::kept_node(pod).is_some()) || !nodes.is_retiring(&job.cx, &job.key.name) {
        return Err(Error::Behind("the tenant's cache"));
    }
    for pod in pods.iter().filter(|pod| !pod.deleting) {
        job.originals(Kind::POD).delete(pod, None).await?;
    }
    Ok(pods.iter().all(|pod| pod.deleting && has_finished(pod)))
}
