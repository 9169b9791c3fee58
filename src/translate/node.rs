//! A super cluster's Node as the tenant sees it.

use super::json::{self, at, each_mut, fields, items, object, put, take, text};
use super::marks::{self, TENANT};
use super::{Rules, sent};
use crate::api::Kind;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The tenant's node controller sets these taints from the mirror's conditions and `unschedulable`.
const CONTROLLER_TAINTS: &str = "node.kubernetes.io/";
/// With every node silent, a node controller evicts nothing. Nodes with this label do not count toward that.
const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";
const LEASE_SECONDS: u32 = 40;
/// The name of both objects of [`eviction_guard`].
pub const EVICTION_GUARD: &str = "syncer.internal.mirrors";

/// For the cache: only what a mirror shows, and nothing that changes with each heartbeat.
pub fn slim(node: &mut Value) {
    each_mut(node, "metadata", &mut |metadata| drop(take(metadata, "annotations")));
    let status = at(node, "status");
    object(status).retain(|name, _| matches!(name.as_str(), "capacity" | "allocatable" | "conditions" | "nodeInfo"));
    each_mut(status, "conditions/*", &mut |condition| drop(take(condition, "lastHeartbeatTime")));
}

/// The mirror of a [`slim`] Node.
pub fn mirror(rules: &Rules, node: &Value) -> Value {
    let mut labels = marks::unmarked(&node["metadata"]["labels"]);
    labels.remove(EXCLUDE_DISRUPTION);
    labels.insert(TENANT.into(), rules.tenant.as_str().into());
    let taints: Vec<Value> =
        items(&node["spec"]["taints"]).iter().filter(|taint| !is_controllers(taint)).map(soften).collect();
    let mut mirror = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node["metadata"]["name"], "labels": labels},
        "spec": {"taints": distinct(taints), "unschedulable": rules.cordon_mirrors || node["spec"]["unschedulable"] == true},
        "status": node["status"],
    });
    let status = at(&mut mirror, "status");
    for field in ["machineID", "systemUUID", "bootID"] {
        each_mut(status, "nodeInfo", &mut |info| drop(take(info, field)));
    }
    *at(status, "addresses") =
        rules.kubelet_address.iter().map(|(ip, _)| json!({"type": "InternalIP", "address": ip})).collect();
    *at(status, "daemonEndpoints/kubeletEndpoint/Port") = rules.kubelet_address.map_or(0, |(_, port)| port).into();
    sent::seal(&mut mirror, BTreeMap::new());
    mirror
}

fn is_controllers(taint: &Value) -> bool {
    text(&taint["key"]).starts_with(CONTROLLER_TAINTS)
}

/// Only the super cluster evicts.
fn soften(taint: &Value) -> Value {
    let mut taint = taint.clone();
    if taint["effect"] == "NoExecute" {
        put(&mut taint, "effect", "NoSchedule".into());
    }
    take(&mut taint, "timeAdded");
    taint
}

/// A Node may have one taint for each key and effect.
fn distinct(mut taints: Vec<Value>) -> Vec<Value> {
    taints.sort_by_key(|taint| (taint["key"].to_string(), taint["effect"].to_string()));
    taints.dedup_by(|a, b| a["key"] == b["key"] && a["effect"] == b["effect"]);
    taints
}

/// `live` with the labels and spec of `mirror`.
pub fn merge(live: &Value, mirror: &Value) -> Value {
    let mut next = sent::merge_metadata(live, mirror);
    let (theirs, ours): (Vec<Value>, Vec<Value>) =
        items(&live["spec"]["taints"]).iter().cloned().partition(is_controllers);
    let spec = at(&mut next, "spec");
    if distinct(ours) != items(&mirror["spec"]["taints"]) {
        put(spec, "taints", [&theirs, items(&mirror["spec"]["taints"])].concat().into());
    }
    put(spec, "unschedulable", if mirror["spec"]["unschedulable"] == true { true.into() } else { Value::Null });
    next
}

/// `live` with the status of `mirror`.
pub fn merge_status(live: &Value, mirror: &Value) -> Value {
    let mut next = live.clone();
    for (name, wished) in
        fields(&mirror["status"]).filter(|(name, wished)| !json::satisfies(&live["status"][name], wished))
    {
        put(at(&mut next, "status"), name, wished.clone());
    }
    next
}

/// The Lease that tells the tenant's node controller that a mirror is alive. It goes when the mirror does.
pub fn lease(name: &str, uid: &str, now: jiff::Timestamp) -> Value {
    json!({
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": format!("{now:.6}")},
    })
}

/// The tenant's admission policy, and its binding, that let no mirror gain a `NoExecute` taint.
pub fn eviction_guard(rules: &Rules) -> [(Kind, Value); 2] {
    let evicting = |node: &str| {
        format!("(has({node}.spec.taints) ? {node}.spec.taints : []).filter(t, t.effect == 'NoExecute').map(t, t.key)")
    };
    let metadata = json!({"name": EVICTION_GUARD, "labels": {TENANT: rules.tenant.as_str()}});
    let policy = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {
            "objectSelector": {"matchExpressions": [{"key": TENANT, "operator": "Exists"}]},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}],
        },
        "validations": [{
            "expression": format!("{}.all(key, key in {})", evicting("object"), evicting("oldObject")),
            "message": "this Node mirrors one of the super cluster's, and only the super cluster evicts its pods",
        }],
    });
    let binding = json!({"policyName": EVICTION_GUARD, "validationActions": ["Deny"]});
    [(Kind::ADMISSION_POLICY, policy), (Kind::ADMISSION_BINDING, binding)]
        .map(|(kind, spec)| (kind, json!({"metadata": metadata, "spec": spec})))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Value {
        let mut node = json!({
            "metadata": {"name": "n", "labels": {"zone": "a", EXCLUDE_DISRUPTION: ""}, "annotations": {"a": "b"}},
            "spec": {"providerID": "cloud://1", "taints": [
                {"key": "gpu", "effect": "NoExecute", "timeAdded": "t"},
                {"key": "gpu", "effect": "NoSchedule"},
                {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"},
            ]},
            "status": {"addresses": [{"address": "real"}], "images": [{}], "capacity": {"cpu": "2"}},
        });
        slim(&mut node);
        node
    }

    #[test]
    fn a_mirror_evicts_nothing_and_leads_to_the_syncer() {
        let mirror = mirror(&Rules::example(), &node());
        assert_eq!(mirror["metadata"]["labels"], json!({"zone": "a", TENANT: "acme"}));
        assert_eq!(mirror["spec"], json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}], "unschedulable": false}));
        let expected = json!({
            "capacity": {"cpu": "2"},
            "addresses": [{"type": "InternalIP", "address": "10.0.0.53"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10550}},
        });
        assert_eq!(mirror["status"], expected);
    }

    #[test]
    fn the_tenants_controller_keeps_its_taints() {
        let mirror = mirror(&Rules::example(), &node());
        let theirs = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
        let next = merge(&json!({"spec": {"taints": [{"key": "old"}, theirs], "unschedulable": true}}), &mirror);
        assert_eq!(next["spec"], json!({"taints": [theirs, {"key": "gpu", "effect": "NoSchedule"}]}));
        assert_eq!(merge(&next, &mirror), next);
    }
}
