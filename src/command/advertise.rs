//! The address at which pods and the tenant's API server reach the syncer.

use super::Error;
use super::connect::patiently;
use super::flags::Network;
use crate::api::{Cluster, Kind};
use crate::translate::json::text;
use std::net::IpAddr;

/// `--advertise-address`, or the ClusterIP of `--advertise-service`.
pub async fn address(flags: &Network, host: &Cluster) -> Result<Option<IpAddr>, Error> {
    let Some((namespace, name)) = &flags.advertise_service else { return Ok(flags.advertise_address) };
    let refuse = |problem: &str| Error::Flag {
        flag: format!("--advertise-service {namespace}/{name}"),
        problem: problem.into(),
    };
    let service = patiently(host, || host.get(Kind::SERVICE, namespace, name)).await?;
    let service = service.ok_or_else(|| refuse("the super cluster has no such Service. Create it first"))?;
    let address = text(&service.value().unwrap_or_default()["spec"]["clusterIP"]).parse();
    address.map(Some).map_err(|_| refuse("this Service has no ClusterIP. Name one that is not headless or external"))
}

/// Reads `NAMESPACE/NAME`.
pub fn service_name(text: &str) -> Result<(String, String), &'static str> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let names = text.split_once('/').filter(|(namespace, name)| is_label(namespace) && is_label(name));
    names.map(|(namespace, name)| (namespace.into(), name.into())).ok_or("expected NAMESPACE/NAME")
}
