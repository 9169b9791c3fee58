//! The addresses of this tenant's running copies.

use crate::api::{Kind, Object};
use crate::engine::{Change, Counts, Topic};
use crate::sync::Context;
use crate::translate::marks;
use serde::Deserialize;
use std::net::IpAddr;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodView {
    spec: Network,
    status: Progress,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

/// Announced when the address becomes or stops being a copy's.
pub fn topic(address: IpAddr) -> Topic {
    Topic::Named("a pod's address", address.to_string().into())
}

pub fn copy_changed(held: &Counts<IpAddr>, cx: &Context, change: &Change<'_>) {
    let [old, new] = [change.old, change.new].map(|copy| copy.map(|copy| held_by(cx, copy)).unwrap_or_default());
    for address in held.replace(old, new) {
        cx.queue.announce(topic(address));
    }
}

fn held_by(cx: &Context, copy: &Object) -> Vec<IpAddr> {
    let PodView { spec, status } = copy.view();
    // A finished pod's address may be another tenant's by now.
    let owns_them = !status.pod_ips.is_empty()
        && !spec.host_network
        && !matches!(status.phase.as_str(), "Succeeded" | "Failed")
        && marks::origin(&cx.rules.tenant, Kind::POD, copy).is_some();
    status.pod_ips.iter().filter(|_| owns_them).filter_map(|address| address.ip.parse().ok()).collect()
}
