//! What the DNS server needs to know of Services and EndpointSlices.

use crate::translate::json::{items, text};
use serde::Deserialize;
use serde_json::Value;
use std::net::IpAddr;
use std::rc::Rc;

/// The copies of a tenant's Services, and their slices, under the tenant's names.
pub trait Records {
    /// False until the first lists are in, when a missing name proves nothing.
    fn ready(&self) -> bool;
    /// Whether this Service exists, and the first list of its copy or slices is still to come.
    fn is_loading(&self, namespace: &str, name: &str) -> bool;
    /// Whether the tenant has this namespace.
    fn has_namespace(&self, namespace: &str) -> bool;
    /// The copy of one Service.
    fn service(&self, namespace: &str, name: &str) -> Option<Rc<Service>>;
    /// The slices of one Service's copy.
    fn slices(&self, namespace: &str, service: &str) -> Vec<Rc<Slice>>;
    /// Namespace and name of the Services that may have `address` as a ClusterIP or an endpoint.
    /// `None` if it is too early to say that there are none.
    fn services_at(&self, address: IpAddr) -> Option<Vec<(String, String)>>;
}

/// A Service, read from its JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Service {
    /// The ClusterIPs: none for a headless Service.
    pub addresses: Vec<IpAddr>,
    pub external_name: Option<String>,
    pub ports: Vec<Port>,
}

impl From<Value> for Service {
    fn from(service: Value) -> Self {
        let spec = &service["spec"];
        let external_name = (spec["type"] == "ExternalName").then(|| text(&spec["externalName"]).into());
        Self { addresses: addresses(&spec["clusterIPs"]).collect(), external_name, ports: ports(spec) }
    }
}

/// An EndpointSlice, read from its JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Slice {
    /// Sorted by label.
    pub ready: Vec<Ready>,
    pub ports: Vec<Port>,
}

/// An address of a ready endpoint. `publishNotReadyAddresses` makes all of them ready.
#[derive(Clone, Debug)]
pub struct Ready {
    /// Below its Service's name: its host name, or else its address with dashes.
    pub label: Rc<str>,
    pub address: IpAddr,
}

impl From<Value> for Slice {
    fn from(slice: Value) -> Self {
        let (endpoints, dashed) = (items(&slice["endpoints"]), |ip: IpAddr| ip.to_string().replace(['.', ':'], "-"));
        let mut ready = Vec::with_capacity(endpoints.len());
        for endpoint in endpoints.iter().filter(|endpoint| endpoint["conditions"]["ready"] != false) {
            let label = |address| endpoint["hostname"].as_str().map_or_else(|| dashed(address).into(), Rc::from);
            ready.extend(addresses(&endpoint["addresses"]).map(|address| Ready { label: label(address), address }));
        }
        ready.sort_by(|one, other| one.label.cmp(&other.label));
        Self { ready, ports: ports(&slice) }
    }
}

impl Slice {
    pub fn labelled(&self, label: &str) -> &[Ready] {
        let rest = &self.ready[self.ready.partition_point(|ready| *ready.label < *label)..];
        &rest[..rest.partition_point(|ready| *ready.label == *label)]
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Port {
    pub name: Option<String>,
    pub protocol: Option<String>,
    pub port: Option<i32>,
}

fn ports(holder: &Value) -> Vec<Port> {
    Vec::deserialize(&holder["ports"]).unwrap_or_default()
}

/// Skips what is no address: `None`, and the names in an FQDN slice.
fn addresses(list: &Value) -> impl Iterator<Item = IpAddr> {
    items(list).iter().filter_map(|address| text(address).parse().ok())
}
