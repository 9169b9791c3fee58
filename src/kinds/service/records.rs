//! What the DNS server needs to know of Services and EndpointSlices.

use std::{net::IpAddr, rc::Rc};

use serde::{Deserialize, Deserializer};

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
    /// A Service for the name server at `address`, with the ports that a plain cluster's has.
    pub fn name_server(address: IpAddr) -> Self {
        let port = |(name, protocol): (&str, &str)| Port {
            name: Some(name.into()),
            protocol: Some(protocol.into()),
            port: Some(53),
        };
        let ports = [("dns", "UDP"), ("dns-tcp", "TCP")].map(port).into();
        Self { spec: ServiceSpec { cluster_ips: vec![address], ports, ..ServiceSpec::default() } }
    }

    /// A Service with the same ports, at these addresses.
    pub fn at(self, cluster_ips: Vec<IpAddr>) -> Self {
        Self { spec: ServiceSpec { cluster_ips, ports: self.spec.ports, ..ServiceSpec::default() } }
    }

    /// The ClusterIPs: none for a headless Service.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.spec.cluster_ips
    }

    pub fn external_name(&self) -> Option<&str> {
        (self.spec.r#type == "ExternalName").then_some(&self.spec.external_name)
    }

    pub fn ports(&self) -> &[Port] {
        &self.spec.ports
    }
}

/// An EndpointSlice, read from its JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "SliceFields")]
pub struct Slice {
    /// By label.
    ready: Vec<Ready>,
    ports: Vec<Port>,
}

/// An address of a ready endpoint. `publishNotReadyAddresses` makes all of them ready.
#[derive(Clone, Debug)]
pub struct Ready {
    /// Below its Service's name: its host name, or else its address with dashes.
    pub label: Rc<str>,
    pub address: IpAddr,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SliceFields {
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

impl From<SliceFields> for Slice {
    fn from(SliceFields { endpoints, ports }: SliceFields) -> Self {
        let mut ready = Vec::with_capacity(endpoints.len());
        for Endpoint { addresses, hostname, .. } in endpoints.iter().filter(|it| it.conditions.ready != Some(false)) {
            let label = |ip: &IpAddr| hostname.clone().unwrap_or_else(|| ip.to_string().replace(['.', ':'], "-"));
            ready.extend(addresses.iter().map(|address| Ready { label: label(address).into(), address: *address }));
        }
        ready.sort_by(|one, other| one.label.cmp(&other.label));
        Self { ready, ports }
    }
}

impl Slice {
    pub fn ready(&self) -> &[Ready] {
        &self.ready
    }

    pub fn labelled(&self, label: &str) -> &[Ready] {
        let rest = &self.ready[self.ready.partition_point(|ready| *ready.label < *label)..];
        &rest[..rest.partition_point(|ready| *ready.label == *label)]
    }

    pub fn ports(&self) -> &[Port] {
        &self.ports
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Port {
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
