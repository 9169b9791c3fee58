//! Which kinds the flag takes over, and what wakes them.

use super::{grant, mirror, route, translate};
use crate::api::Kind;
use crate::engine::Key;
use crate::kinds::{custom, guard, ingress};
use crate::sync::{Context, Declaration, Offers, Place, Seen};

pub use super::translate::GROUP;
pub const GRANTS: &str = "referencegrants";

pub fn is_route(kind: Kind) -> bool {
    kind.0.group == GROUP && kind.0.plural.ends_with("routes")
}

pub fn declare(offers: &Offers) -> Vec<Declaration> {
    let Some(gateways) = offers.gateway_kind else { return Vec::new() };
    let mut declarations =
        vec![mirror::declare(gateways, &offers.gateways).wakes(Place::Tenant, gateways, wake_routes)];
    for offered in offers.synced.iter().filter(|offered| offered.kind.0.group == GROUP) {
        if offered.kind.0.plural == GRANTS {
            declarations.push(grant::declare(offered));
        } else if is_route(offered.kind) {
            let routes = custom::declare_with(offered, route::reconcile, route::Routes).guarded_by(super::guard::rules);
            let has_hosts = translate::has_hosts(offered.kind);
            declarations.push(if has_hosts { routes.objects_to(ingress::lacks_domains) } else { routes });
        }
    }
    declarations
}

/// A Gateway of the tenant's own keeps its routes, also under the name of one of the operator's.
fn wake_routes(cx: &Context, seen: &Seen<'_>) {
    let gateway = (seen.namespace.to_string(), seen.object.name.to_string());
    if cx.settings.offers.gateways.contains(&gateway) {
        guard::wake(cx);
    }
    for kind in cx.settings.offers.synced.iter().map(|offered| offered.kind).filter(|kind| is_route(*kind)) {
        for route in cx.caches.originals(kind).all() {
            if route.value().is_ok_and(|route| translate::gateways(&route).any(|named| named == gateway)) {
                cx.queue.add(Key::down(kind, route.namespace.clone(), route.name.clone()), seen.priority);
            }
        }
    }
}
