//! A mirror's status: its node's, with the syncer as the kubelet.

use super::spec::is_off_limits;
use crate::translate::Rules;
use crate::translate::json::{self, at, each_mut, fields, items, object, put, take};
use crate::translate::quantity::{self, Amounts};
use crate::translate::rules::AddressType;
use crate::translate::sent::Sent;
use crate::translate::status::merge_conditions;
use serde_json::{Value, json};

const PORT: &str = "daemonEndpoints/kubeletEndpoint/Port";
/// No API server prefers this type of address, so none dials it.
const UNDIALLED: &str = "NodeIP";
/// The tenant's own controllers may write these.
const TENANTS_FIELDS: [&str; 3] = ["phase", "volumesAttached", "volumesInUse"];
/// The tenant's node controller writes most of these too, when it misses a heartbeat, and never takes that back.
const NODES_CONDITIONS: [&str; 5] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

/// What a mirror's status takes besides its node.
#[derive(Default)]
pub struct Surroundings {
    /// A port of the kubelet API that this mirror has to itself.
    pub own_port: Option<u16>,
    /// What the tenant's scheduler cannot see to be in use.
    pub taken: Amounts,
}

pub(super) fn of(rules: &Rules, node: &Value, surroundings: &Surroundings) -> Value {
    let mut status = node["status"].clone();
    for field in ["machineID", "systemUUID", "bootID"] {
        each_mut(&mut status, "nodeInfo", &mut |info| drop(take(info, field)));
    }
    *at(&mut status, "addresses") = addresses(rules, node).into();
    *at(&mut status, PORT) = rules.kubelet_address.map_or(0, |(_, port)| surroundings.own_port.unwrap_or(port)).into();
    for (name, whole) in quantity::amounts(&node["status"]["allocatable"]) {
        if let Some(taken) = surroundings.taken.get(&name).filter(|taken| **taken > 0) {
            put(at(&mut status, "allocatable"), &name, quantity::format((whole - taken).max(0)).into());
        }
    }
    // No toleration gets a pod past this, which a taint cannot promise.
    if rules.nodes.tenant_schedules && is_off_limits(&rules.policy, node) {
        put(at(&mut status, "allocatable"), "pods", "0".into());
    }
    status
}

/// An API server dials the first address of the type that it prefers.
fn addresses(rules: &Rules, node: &Value) -> Vec<Value> {
    let real = |kind: &'static str| items(&node["status"]["addresses"]).iter().filter(move |it| it["type"] == kind);
    let Some((syncer, _)) = rules.kubelet_address else {
        return real("InternalIP").map(|it| json!({"type": UNDIALLED, "address": it["address"]})).collect();
    };
    match rules.nodes.syncer_address_type {
        AddressType::InternalIp => {
            let first = json!({"type": "InternalIP", "address": syncer});
            [&first].into_iter().chain(real("InternalIP").filter(|it| **it != first)).cloned().collect()
        }
        AddressType::Hostname => {
            let last = json!({"type": "Hostname", "address": syncer});
            real("InternalIP").chain(real("ExternalIP")).cloned().chain([last]).collect()
        }
    }
}

/// The port of a Node's kubelet.
pub fn port_of(node: &Value) -> Option<u16> {
    node.pointer(&format!("/status/{PORT}"))?.as_u64()?.try_into().ok()
}

fn part(resource: &str) -> String {
    format!("resource/{resource}")
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}

pub(super) fn parts(mirror: &Value) -> impl Iterator<Item = String> {
    fields(&mirror["status"]["capacity"]).filter(|(name, _)| is_extended(name)).map(|(name, _)| part(name))
}

/// As a kubelet does, makes an extended resource that the tenant has added to the capacity allocatable.
pub fn keep_tenants_resources(live: &Value, mirror: &mut Value) {
    let sent = Sent::of(live).parts;
    for (name, amount) in fields(&live["status"]["capacity"]) {
        if is_extended(name) && !sent.contains_key(&part(name)) && mirror["status"]["capacity"][name].is_null() {
            ["status/capacity", "status/allocatable"]
                .iter()
                .for_each(|list| put(at(mirror, list), name, amount.clone()));
        }
    }
}

/// `live` with the status of `mirror`.
pub fn merge_status(live: &Value, mirror: &Value) -> Value {
    let (mut next, mut due) = (live.clone(), mirror["status"].clone());
    merge_conditions(&mut next, &mut due, &NODES_CONDITIONS);
    let status = at(&mut next, "status");
    object(status).retain(|name, _| due.get(name).is_some() || TENANTS_FIELDS.contains(&name.as_str()));
    for (name, target) in fields(&due) {
        let is_current = match name.as_str() {
            // A server has its own way to write each amount.
            "allocatable" => quantity::amounts(&status[name]) == quantity::amounts(target),
            _ => json::satisfies(&status[name], target),
        };
        if !is_current {
            put(status, name, target.clone());
        }
    }
    next
}
