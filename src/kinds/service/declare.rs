//! What wakes a Service's key.

use super::api_server::is_api;
use super::reconcile::reconcile;
use super::{dependency, directory, guard, leftovers, released, reservation, translate};
use crate::api::Kind;
use crate::engine::Flow;
use crate::sync::inspect::Inspect;
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Demand, Dependency, Feature, Place, Seen, Urgency, Watch};
use crate::translate::{Rules, sent};
use serde_json::Value;

pub fn declare() -> Declaration {
    // A refused Service leaves its reservation where there may be no other.
    let demand = Demand::OriginalsOrAllFor(Feature::ReserveAddresses);
    Declaration::down(Kind::SERVICE, reconcile, Services)
        .watches(Watch { urgency: Urgency::Dns, demand, ..Watch::of(Place::Copies, Kind::SERVICE) })
        .guarded_by(guard::rules)
        .before_pods(Dependency::new(dependency::check))
        .on_change(Place::Tenant, Kind::SERVICE, released::changed)
        .on_change(Place::Copies, Kind::SERVICE, released::changed)
        .on_change(Place::Tenant, Kind::SERVICE, dependency::changed)
        .on_change(Place::Copies, Kind::SERVICE, dependency::changed)
        .on_change(Place::Copies, Kind::SERVICE, directory::service_changed)
        .on_change(Place::Copies, Kind::ENDPOINT_SLICE, directory::slice_changed)
        .wakes(Place::Copies, Kind::ENDPOINT_SLICE, leftovers::wake_service)
        .wakes(Place::Tenant, Kind::SERVICE, announce_api)
        .wakes(Place::Copies, Kind::SERVICE, announce_api)
        .wakes(Place::Copies, Kind::SERVICE, reservation::wake_holder)
        .needs(Right::to(Place::Tenant, "update", "services services/status"))
}

/// Pods wait for this Service itself, and for any other's verdict.
fn announce_api(cx: &Context, seen: &Seen<'_>) {
    let key = seen.key(Flow::Down);
    if is_api(&key) {
        cx.queue.announce(&key);
    }
}

struct Services;

impl Inspect for Services {
    fn is_outdated(&self, rules: &Rules, _: Kind, original: &Value, copy: &Value) -> bool {
        sent::is_outdated(copy, &translate::desired_over(rules, original, Some(copy)).copy)
    }

    fn shortfall(&self, rules: &Rules, original: &Value, copy: &Value) -> Option<String> {
        translate::desired_over(rules, original, Some(copy))
            .removed
            .into_iter()
            .find(|it| it.starts_with(translate::CLOSED))
    }
}
