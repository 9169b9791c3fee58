//! What policies add to a namespace's set-up. That depends on the two clusters, so it is not known at the start.

use super::opening;
use super::rule::Direction;
use super::services::Services;
use super::state::Policies;
use super::template::{self, FOR_ISOLATED, Template};
use super::translate;
use crate::api::Kind;
use crate::kinds::name_server::NameServers;
use crate::kinds::service;
use crate::sync::{Context, Result, copies};
use crate::translate::json::{each, items, text};
use crate::translate::marks::{self, CLUSTER_IP};
use serde_json::Value;
use std::net::IpAddr;

const KIND: Kind = Kind::NETWORK_POLICY;
const MOST_API_ENDPOINTS: usize = 16;

impl Policies {
    /// All the objects that a namespace is to have now.
    pub async fn objects_for(&self, cx: &Context, namespace: &str) -> Result<Template> {
        if limits_egress(cx) {
            return Ok(with_cluster_ips(cx, &services(cx, self.name_servers).await?));
        }
        let mut objects = cx.settings.set_up.objects.clone();
        if isolates_on_demand(cx) && cx.caches.originals(KIND).has_any_in(namespace) {
            objects.extend(template::for_isolated(&[]));
        }
        Ok(objects)
    }
}

/// Whether [`Policies::objects_for`] adds this object once a namespace has a policy, or it is an opening.
pub fn is_added_on_demand(cx: &Context, kind: Kind, name: &str) -> bool {
    kind == KIND && isolates_on_demand(cx) && name.strip_prefix(FOR_ISOLATED).is_some_and(|rest| !rest.contains('.'))
        || opening::is_opening(cx, kind, name)
}

/// Where the operator has no policy, a pod loses none by its label. So a tenant without policies needs none either.
pub(super) fn isolates_on_demand(cx: &Context) -> bool {
    cx.settings.offers.syncs(KIND) && template::operators(&cx.settings.set_up.objects).next().is_none()
}

pub(super) fn limits_egress(cx: &Context) -> bool {
    template::operators(&cx.settings.set_up.objects).any(|policy| Direction::Egress.is_in(&policy["spec"]))
}

pub(super) fn with_cluster_ips(cx: &Context, services: &Services) -> Template {
    let mut objects = cx.settings.set_up.objects.clone();
    for (_, policy) in objects.iter_mut().filter(|(kind, _)| *kind == KIND) {
        translate::allow_cluster_ips(policy, &cx.rules.tenant, services);
    }
    objects
}

pub(super) async fn services(cx: &Context, name_servers: &NameServers) -> Result<Services> {
    let (copy, api) = (api_copy(cx).await?, service::api_key());
    let name_servers = cx.rules.cluster_dns.into_iter().chain(name_servers.former_addresses(cx).await?);
    let cached = |kind, namespace: &str, name: &str| {
        cx.caches.originals(kind).peek(namespace, name).and_then(|it| it.value().ok()).unwrap_or_default()
    };
    let [front, endpoints] = [Kind::SERVICE, Kind::ENDPOINTS].map(|kind| cached(kind, &api.namespace, &api.name));
    let sockets = |addresses: &[&Value], ports: &Value| -> Vec<(IpAddr, u64)> {
        let on_port = |port: &Value| {
            Vec::from_iter(addresses.iter().filter_map(|it| text(it).parse().ok().zip(port["port"].as_u64())))
        };
        items(ports).iter().flat_map(on_port).collect()
    };
    let mut api_endpoints = Vec::new();
    each(&endpoints, "subsets/*", &mut |subset| {
        api_endpoints
            .extend(sockets(&Vec::from_iter(items(&subset["addresses"]).iter().map(|it| &it["ip"])), &subset["ports"]));
    });
    api_endpoints
        .extend(cx.rules.api_address.iter().filter_map(|(host, port)| Some((host.parse().ok()?, u64::from(*port)))));
    let mut api_cluster_ips = sockets(&Vec::from_iter(items(&copy["spec"]["clusterIPs"])), &copy["spec"]["ports"]);
    // Every policy may repeat them, and the tenant can write any number.
    api_endpoints.truncate(MOST_API_ENDPOINTS);
    api_cluster_ips.truncate(MOST_API_ENDPOINTS);
    Ok(Services {
        system_labels: cached(Kind::NAMESPACE, "", "kube-system")["metadata"]["labels"].take(),
        dns: name_servers.map(|address| (address, cx.settings.dns_port)).filter(|(_, port)| *port != 0).collect(),
        api_fronts: sockets(
            &[&front["spec"]["clusterIP"], &front["metadata"]["annotations"][CLUSTER_IP]],
            &front["spec"]["ports"],
        ),
        api_endpoints,
        api_cluster_ips,
    })
}

/// The copy of `default/kubernetes`, or null. Before its cache is listed the server is asked, or each start would take
/// its address out of the policies for a moment.
async fn api_copy(cx: &Context) -> Result<Value> {
    let api = service::api_key();
    let Some(cache) = copies::watch(cx, api.kind, &api.namespace) else { return Ok(Value::Null) };
    let copy = match cache.get(&cache.scope.namespace, &api.name).await {
        // Its namespace is going, or has lost its binding, and must hold up no other.
        Err(error) if error.is_unauthorized() => cache.peek(&cache.scope.namespace, &api.name),
        other => other?,
    };
    let copy = copy.filter(|copy| marks::origin(&cx.rules.tenant, api.kind, copy).is_some());
    Ok(copy.map(|copy| copy.value()).transpose()?.unwrap_or_default())
}
