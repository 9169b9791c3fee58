//! Makes the super cluster's scheduler choose as the tenant's would.

use crate::translate::Rules;
use crate::translate::json::{array, at, each_mut, fields, find, items, object, put, retain, take, text};
use crate::translate::marks::TENANT;
use crate::translate::namespace::label_key;
use serde_json::{Value, json};

const AFFINITY_TERMS: [&str; 4] = [
    "affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution/*",
    "affinity/podAffinity/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
    "affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/*",
    "affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
];
const NODE_TERMS: &str = "affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

pub(super) fn apply(rules: &Rules, spec: &mut Value) {
    // The super cluster's admission computes these, and refuses other values.
    for computed in ["priority", "preemptionPolicy", "overhead"] {
        take(spec, computed);
    }
    for path in AFFINITY_TERMS {
        each_mut(spec, path, &mut |term| {
            confine_to_tenant(rules, term);
            drop_merged_keys(term);
        });
    }
    each_mut(spec, "topologySpreadConstraints/*", &mut drop_merged_keys);
    if let Some(node) = take(spec, "nodeName").as_str().filter(|node| !node.is_empty()) {
        pin(spec, node);
    }
}

fn confine_to_tenant(rules: &Rules, term: &mut Value) {
    each_mut(term, "namespaces/*", &mut |namespace| *namespace = rules.tenant.namespace(text(namespace)).into());
    if let Some(selector) = term.get_mut("namespaceSelector").filter(|selector| !selector.is_null()) {
        each_mut(selector, "matchExpressions/*/key", &mut |key| *key = label_key(text(key)).into());
        let mut labels: Value =
            fields(&selector["matchLabels"]).map(|(key, value)| (label_key(key), value.clone())).collect();
        object(&mut labels).insert(TENANT.into(), rules.tenant.as_str().into());
        put(selector, "matchLabels", labels);
    }
}

/// The tenant's API server has merged these keys into the selector, and a second one refuses to do it again.
fn drop_merged_keys(term: &mut Value) {
    let merged = term["labelSelector"]["matchExpressions"].clone();
    for list in ["matchLabelKeys", "mismatchLabelKeys"] {
        retain(term, list, |key| find(&merged, "key", key).is_none());
    }
}

/// Through the scheduler, so that the operator's taints and the node's capacity still count.
fn pin(spec: &mut Value, node: &str) {
    let terms = at(spec, NODE_TERMS);
    if items(terms).is_empty() {
        *terms = json!([{}]);
    }
    each_mut(terms, "*", &mut |term| {
        array(at(term, "matchFields")).push(json!({"key": "metadata.name", "operator": "In", "values": [node]}));
    });
}
