//! What the DNS server needs to know of Services and EndpointSlices.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer};

/// The copies of a tenant's Services, and their slices, under the tenant's names.
pub trait Records: Send + Sync {
    /// False until the first lists are in, when a missing name proves nothing.
    fn ready(&self) -> bool;
    /// Whether this Service exists, and the first list of its copy or slices is still to come.
    fn is_loading(&self, namespace: &str, name: &str) -> bool;
    /// Whether the tenant has this namespace.
    fn has_namespace(&self, namespace: &str) -> bool;
    /// The copy of one Service.
    fn service(&self, namespace: &str, name: &str) -> Option<Service>;
    /// The slices of one Service's copy.
    fn slices(&self, namespace: &str, service: &str) -> Vec<Slice>;
    /// Namespace and name of the Services that may have `address` as a ClusterIP or an endpoint.
    /// `None` if it is too early to say that there are none.
    fn services_at(&self, address: IpAddr) -> Option<Vec<(String, String)>>;
}

/// A Service, read from its JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    r#type: String,
    external_name: String,
    #[serde(rename = "clusterIPs", deserialize_with = "addresses")]
    cluster_ips: Vec<IpAddr>,
    #[serde(deserialize_with = "or_empty")]
    ports: Vec<Port>,
}

impl Service {
    /// The ClusterIPs: none for a headless Service.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.spec.cluster_ips
    }

    pub(super) fn external_name(&self) -> Option<&str> {
        (self.spec.r#type == "ExternalName").then_some(&self.spec.external_name)
    }

    pub(super) fn ports(&self) -> &[Port] {
        &self.spec.ports
    }
}

/// An EndpointSlice, read from its JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Slice {
    #[serde(deserialize_with = "or_empty")]
    endpoints: Vec<Endpoint>,
    #[serde(deserialize_with = "or_empty")]
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    #[serde(deserialize_with = "addresses")]
    addresses: Vec<IpAddr>,
    hostname: Option<String>,
    conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
}

impl Slice {
    /// The ready addresses, each with its host name. `publishNotReadyAddresses` makes all of them ready.
    pub fn ready(&self) -> impl Iterator<Item = (IpAddr, Option<&str>)> {
        let ready = self.endpoints.iter().filter(|endpoint| endpoint.conditions.ready != Some(false));
        ready.flat_map(|endpoint| endpoint.addresses.iter().map(|address| (*address, endpoint.hostname.as_deref())))
    }

    pub(super) fn ports(&self) -> &[Port] {
        &self.ports
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Port {
    pub name: Option<String>,
    pub protocol: Option<String>,
    pub port: Option<i32>,
}

/// Kubernetes writes a slice's empty lists as `null`.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Skips what is no address: `None`, and the names in an FQDN slice.
fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpAddr>, D::Error> {
    Ok(or_empty::<D, String>(deserializer)?.iter().filter_map(|text| text.parse().ok()).collect())
}
