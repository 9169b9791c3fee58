//! Pure functions between the tenant's objects and their copies. Each edits the paths it knows and leaves the rest.

pub mod budget;
pub mod claim;
pub mod class;
pub mod content;
pub mod endpoints;
pub mod event;
pub mod ingress;
pub mod json;
pub mod marks;
pub mod names;
pub mod namespace;
pub mod node;
pub mod pod;
pub mod policy;
pub mod references;
pub mod sent;
pub mod service;
pub mod status;
pub mod token;

use crate::api::Kind;
use names::TenantName;
use policy::Policy;
use serde_json::Value;
use std::net::IpAddr;

/// Everything that a translation depends on besides the object.
#[derive(Clone, Debug)]
pub struct Rules {
    pub tenant: TenantName,
    /// The UID of the tenant's `kube-system`.
    pub identity: String,
    pub policy: Policy,
    pub cluster_domain: String,
    /// The name server for pods, if there is one.
    pub cluster_dns: Option<IpAddr>,
    /// Where pods reach the tenant's API server, if not through the copy of `default/kubernetes`.
    pub api_address: Option<(String, u16)>,
    /// Where the tenant's API server reaches the syncer's kubelet API.
    pub kubelet_address: Option<(IpAddr, u16)>,
    pub cordon_mirrors: bool,
    pub helper_image: String,
}

/// The copy that an original asks for.
#[derive(Debug, PartialEq)]
pub struct Wish {
    pub copy: Value,
    /// What the copy goes without, each as a sentence for the tenant.
    pub removed: Vec<String>,
}

/// Why the operator's policy allows no copy, as a sentence for the tenant.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The copy of an object whose kind needs no translation.
pub fn plain(rules: &Rules, kind: Kind, original: &Value) -> Wish {
    let mut copy = marks::draft(rules, kind, original);
    sent::seal_all(&mut copy);
    Wish { copy, removed: Vec::new() }
}

#[cfg(test)]
impl Rules {
    pub fn example() -> Self {
        Self {
            tenant: "acme".parse().unwrap(),
            identity: "identity".into(),
            policy: Policy::default(),
            cluster_domain: "cluster.local".into(),
            cluster_dns: Some([10, 0, 0, 53].into()),
            api_address: None,
            kubelet_address: Some(([10, 0, 0, 53].into(), 10550)),
            cordon_mirrors: false,
            helper_image: "busybox:1".into(),
        }
    }
}
