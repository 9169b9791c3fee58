//! What wakes a node's key.

use super::reconcile::reconcile;
use super::state::Nodes;
use super::{access, allocatable, heartbeat, translate, usage};
use crate::api::Kind;
use crate::engine::Flow;
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Feature, Job, Place, Urgency, Watch};

pub fn declare(nodes: &'static Nodes) -> Declaration {
    let counting = "leaving what others use out of a mirror's allocatable";
    Declaration::up(Kind::NODE, async move |job: &Job| reconcile(job, nodes).await)
        .watches(Watch { slim: Some(translate::slim), urgency: Urgency::Early, ..Watch::of(Place::Super, Kind::NODE) })
        // Pods wait for a mirror itself.
        .wakes(Place::Tenant, Kind::NODE, |cx, seen| cx.queue.announce(&seen.key(Flow::Up)))
        .on_change(Place::Tenant, Kind::POD, usage::pod_changed)
        .on_change(Place::Copies, Kind::POD, usage::copy_changed)
        .on_change(Place::Copies, Kind::POD, allocatable::copy_changed)
        .on_change(Place::Super, Kind::NODE, access::source_changed)
        .on_change(Place::Tenant, Kind::NODE, move |cx, _, change| nodes.ports.mirror_changed(cx, change))
        .during_term(async |cx: &Context| {
            tokio::join!(heartbeat::run(cx), allocatable::keep_measuring(cx));
        })
        .needs(Right::to(Place::Super, "list", "pods").only_for(counting).with(Feature::TenantScheduler))
        .needs(Right::to(Place::Tenant, "update", "nodes/status"))
        .needs(Right::to(Place::Tenant, "create patch", Kind::LEASE.resource()).within(heartbeat::LEASE_NAMESPACE))
}
