//! What wakes a node's key.

use super::presence::key;
use super::reconcile::reconcile;
use super::state::Nodes;
use super::{heartbeat, translate, usage};
use crate::api::Kind;
use crate::engine::{Change, Flow, Priority};
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Feature, Job, Place, Urgency, Watch};

pub fn declare(nodes: &'static Nodes) -> Declaration {
    let counting = "leaving what others use out of a mirror's allocatable";
    Declaration::up(Kind::NODE, async move |job: &Job| reconcile(job, nodes).await)
        .watches(Watch { slim: Some(translate::slim), urgency: Urgency::Early, ..Watch::of(Place::Super, Kind::NODE) })
        // Pods wait for a mirror itself.
        .wakes(Place::Tenant, Kind::NODE, |cx, seen| cx.queue.announce(&seen.key(Flow::Up)))
        .on_change(Place::Tenant, Kind::POD, move |cx, _, change| pod_changed(cx, nodes, change))
        .on_change(Place::Copies, Kind::POD, move |_, _, change| nodes.usage.copy_changed(change))
        .on_change(Place::Super, Kind::NODE, move |cx, _, change| nodes.source_changed(cx, change))
        .on_change(Place::Tenant, Kind::NODE, move |cx, _, change| nodes.ports.mirror_changed(cx, change))
        .during_term(async move |cx: &Context| {
            tokio::join!(heartbeat::run(cx), nodes.measurements.keep_measuring(cx));
        })
        .needs(Right::to(Place::Super, "list", "pods").only_for(counting).with(Feature::TenantScheduler))
        .needs(Right::to(Place::Tenant, "update", "nodes/status"))
        .needs(Right::to(Place::Tenant, "create patch", Kind::LEASE.resource()).within(heartbeat::LEASE_NAMESPACE))
}

fn pod_changed(cx: &Context, nodes: &Nodes, change: &Change<'_>) {
    // A retiring mirror may have waited for just this pod.
    if change.new.is_none_or(|pod| pod.deleting)
        && let Some(node) = usage::node_of(change.object).filter(|node| nodes.is_retiring(cx, node))
    {
        cx.queue.add(key(&node), Priority::Background);
    }
    nodes.usage.pod_changed(change).iter().for_each(|node| cx.queue.add(key(node), Priority::Fresh));
}
