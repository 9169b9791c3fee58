//! A mirror's life.

use super::presence::{IdleSince, Presence, change_topic, presence};
use super::state::Nodes;
use super::{access, allocatable, eviction_guard, heartbeat, translate, usage};
use crate::api::Kind;
use crate::engine::Priority;
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, report, up};
use crate::translate::event::Reason;
use crate::translate::marks::Marks;
use crate::translate::rules::MirrorNodes;
use crate::translate::status::has_finished;
use serde_json::Value;
use tokio::time::Instant;

pub async fn reconcile(job: &Job, nodes: &Nodes) -> Result {
    let result = converge(job, nodes).await;
    if presence(&job.cx, &job.key.name) != Presence::Retiring {
        job.cx.queue.announce(change_topic(&job.key.name));
    }
    result
}

async fn converge(job: &Job, nodes: &Nodes) -> Result {
    let (name, mirrors) = (&job.key.name, job.originals(Kind::NODE));
    let (mirror, awaited) = (job.original().await?, job.cx.queue.is_awaited(&job.key));
    if let Some(own) = mirror.as_ref().filter(|node| !Marks::of(node).belong_to(&job.cx.rules.tenant)) {
        if awaited {
            report::event(
                job,
                own,
                Reason::CopyBlocked,
                "Pods wait for this name, which belongs to one of the super cluster's nodes",
            )
            .await;
        }
        return Ok(());
    }
    let is_always_shown = job.cx.rules.nodes.mirrored == MirrorNodes::All && access::admitted(&job.cx, name).is_some();
    let used = is_always_shown || awaited || usage::is_kept(&job.cx, name);
    if used || mirror.is_none() {
        job.cx.memory::<IdleSince>().0.borrow_mut().remove(name);
    }
    if mirror.is_none() && !used {
        return Ok(());
    }
    let Some(source) = job.cx.caches.in_super(Kind::NODE).peek("", name) else {
        // The tenant deletes all the pods of a Node that has gone.
        return if let Some(mirror) = mirror { up::delete_if_source_is_gone(job, &mirror).await } else { Ok(()) };
    };
    eviction_guard::wake(&job.cx);
    let source = source.value()?;
    let Some(mirror) = mirror else {
        if awaited || may_see(job, &source)? {
            let desired = desired(job, nodes, &source).await;
            heartbeat::renew_lease(&job.cx.tenant, &write::create(mirrors, &desired).await?).await?;
        }
        return Ok(());
    };
    if !used && retire(job).await? {
        return Ok(mirrors.delete(&mirror, None).await?);
    }
    let (live, tenant_schedules) = (mirror.value()?, job.cx.rules.nodes.tenant_schedules);
    if !may_see(job, &source)? {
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
    let taken =
        if cx.rules.nodes.tenant_schedules { allocatable::taken_on(cx, name).await } else { Default::default() };
    translate::mirror(&cx.rules, source, &translate::Surroundings { own_port: nodes.ports.assign(cx, name), taken })
}

/// Neither a preset `nodeName` nor a forged mirror may reveal a node that the tenant has no business on.
fn may_see(job: &Job, node: &Value) -> Result<bool> {
    // A node's labels can change under the pods on it.
    if job.cx.rules.policy.admits_node(&node["metadata"]["labels"]) || usage::has_copies(&job.cx, &job.key.name) {
        return Ok(true);
    }
    job.require_all_current(Kind::POD).map(|()| false)
}

/// Ends the DaemonSet pods of a mirror that has been idle for long enough, each within its grace period: the tenant
/// would force out those of a Node that has gone. Returns whether the mirror may go now.
async fn retire(job: &Job) -> Result<bool> {
    let end = *job.cx.memory::<IdleSince>().0.borrow_mut().entry(job.key.name.clone()).or_insert_with(Instant::now)
        + job.cx.settings.mirror_idle_timeout;
    if Instant::now() < end {
        job.cx.queue.add_at(job.key.clone(), end, Priority::Background);
        return Ok(false);
    }
    let pods =
        job.cx.tenant.list(Kind::POD, "", &[("fieldSelector", &format!("spec.nodeName={}", job.key.name))]).await?;
    if pods.iter().any(|pod| usage::kept_node(pod).is_some())
        || job.cx.memory::<IdleSince>().0.borrow().get(&job.key.name).is_none()
    {
        return Err(Error::Behind("the tenant's cache"));
    }
    for pod in pods.iter().filter(|pod| !pod.deleting) {
        job.originals(Kind::POD).delete(pod, None).await?;
    }
    Ok(pods.iter().all(|pod| pod.deleting && has_finished(pod)))
}
