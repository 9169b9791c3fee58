//! The addresses of pods, as far as Nodes tell. To Calico and others, an `ipBlock` would let those in too.

use crate::api::Object;
use crate::translate::json::{fields, items, text};
use ipnet::IpNet;
use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNetwork {
    pub pods: Vec<IpNet>,
    /// The nodes' own addresses among those. What a node masquerades on its way to a pod comes from one of them.
    pub nodes: Vec<IpNet>,
}

/// Whether this annotation of a Node has an address that Calico has given to a tunnel, such as `IPv4VXLANTunnelAddr`.
pub fn is_tunnel_address(key: &str) -> bool {
    key.starts_with("projectcalico.org/IPv") && key.ends_with("Addr")
}

impl PodNetwork {
    pub fn of(node: &Object) -> Self {
        let node = node.value().unwrap_or_default();
        let (metadata, spec) = (&node["metadata"], &node["spec"]);
        let pods = Vec::from_iter(items(&spec["podCIDRs"]).iter().filter_map(|it| text(it).parse::<IpNet>().ok()));
        // Bridges and the tunnels of other plugins have the first two.
        let first = pods.iter().filter_map(|range| IpNet::new(range.network(), range.max_prefix_len() - 1).ok());
        let tunnels = fields(&metadata["annotations"]).filter(|(key, _)| is_tunnel_address(key));
        let tunnels = tunnels.filter_map(|(_, address)| text(address).parse::<IpAddr>().ok()).map(IpNet::from);
        Self { nodes: first.chain(tunnels).collect(), pods }
    }

    /// In as few ranges as can be, and in one order.
    pub fn joined<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let join = |part: fn(&Self) -> &Vec<IpNet>| IpNet::aggregate(&all.clone().flat_map(part).copied().collect());
        Self { pods: join(|it| &it.pods), nodes: join(|it| &it.nodes) }
    }
}
