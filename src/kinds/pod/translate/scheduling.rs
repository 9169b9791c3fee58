//! Makes the super cluster's scheduler choose as the tenant's would, unless the tenant's has chosen already.

use crate::translate::Rules;
use crate::translate::json::{array, at, each_mut, fields, find, is_blank, items, object, put, retain, take, text};
use crate::translate::marks::TENANT;
use crate::translate::marks::label_key;
use serde_json::{Value, json};

const AFFINITY_TERMS: [&str; 4] = [
    "affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution/*",
    "affinity/podAffinity/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
    "affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/*",
    "affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
];
pub(super) const NODE_TERMS: &str =
    "affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

/// Whether the tenant's own scheduler has had the last word on this pod's node.
pub(super) fn is_placed(rules: &Rules, pod: &Value) -> bool {
    rules.nodes.tenant_schedules && !text(&pod["spec"]["nodeName"]).is_empty()
}

pub(super) fn apply(rules: &Rules, spec: &mut Value) {
    // The super cluster's admission computes these, and refuses other values.
    for computed in ["priority", "preemptionPolicy", "overhead"] {
        take(spec, computed);
    }
    if rules.nodes.tenant_schedules && !text(&spec["nodeName"]).is_empty() {
        return keep_node(rules, spec);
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

/// The kubelet would check the pod's wishes again, against a node that lacks the tenant's labels.
fn keep_node(rules: &Rules, spec: &mut Value) {
    for settled in ["affinity", "nodeSelector", "schedulerName", "topologySpreadConstraints"] {
        take(spec, settled);
    }
    for (key, value) in &rules.policy.node_selector {
        put(at(spec, "nodeSelector"), key, value.as_str().into());
    }
}

fn confine_to_tenant(rules: &Rules, term: &mut Value) {
    each_mut(term, "namespaces/*", &mut |namespace| *namespace = rules.tenant.namespace(text(namespace)).into());
    let Some(selector) = term.get_mut("namespaceSelector").filter(|selector| !selector.is_null()) else { return };
    each_mut(selector, "matchExpressions/*/key", &mut |key| *key = label_key(text(key)).into());
    if !matches_unlabelled(selector) {
        let mut labels: Value =
            fields(&selector["matchLabels"]).map(|(key, value)| (label_key(key), value.clone())).collect();
        object(&mut labels).insert(TENANT.into(), rules.tenant.as_str().into());
        put(selector, "matchLabels", labels);
    } else if let Some(pods) = term.get_mut("labelSelector").filter(|pods| !pods.is_null()) {
        // The scheduler decides whom a pod's coming or going wakes as if no namespace had labels. A mark in this
        // selector would leave the pod asleep for five minutes, so the mark is asked of the pods.
        let ours = json!({"key": TENANT, "operator": "In", "values": [rules.tenant.as_str()]});
        array(at(pods, "matchExpressions")).push(ours);
    }
}

fn matches_unlabelled(selector: &Value) -> bool {
    let is_negative = |requirement: &Value| matches!(text(&requirement["operator"]), "NotIn" | "DoesNotExist");
    is_blank(&selector["matchLabels"]) && items(&selector["matchExpressions"]).iter().all(is_negative)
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
    let (terms, this_node) =
        (at(spec, NODE_TERMS), json!({"key": "metadata.name", "operator": "In", "values": [node]}));
    if items(terms).is_empty() {
        *terms = json!([{"matchFields": [this_node]}]);
        return;
    }
    // An empty term matches no node, and must not come to match this one.
    for term in array(terms).iter_mut().filter(|term| fields(term).any(|(_, list)| !is_blank(list))) {
        array(at(term, "matchFields")).push(this_node.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(mut spec: Value) -> Value {
        apply(&Rules::example(), &mut spec);
        spec
    }

    fn nest(path: &str, leaf: Value) -> Value {
        path.rsplit('/').fold(leaf, |inner, step| if step == "*" { json!([inner]) } else { json!({step: inner}) })
    }

    #[test]
    fn every_kind_of_term_is_confined_to_the_tenant() {
        let selector = |key: &str| json!({"matchLabels": {key: "a"}, "matchExpressions": [{"key": key}]});
        let mut confined = selector(&label_key(TENANT));
        confined["matchLabels"][TENANT] = "acme".into();
        let [ours, theirs] = ["acme", "other"].map(|name| json!({"key": TENANT, "operator": "In", "values": [name]}));
        let without = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
        for (term, expected) in [
            (json!({"topologyKey": "zone"}), json!({"topologyKey": "zone"})),
            (
                json!({"namespaces": ["shop", "other--shop"]}),
                json!({"namespaces": ["acme--shop", "acme--other--shop"]}),
            ),
            (
                json!({"namespaceSelector": {}, "labelSelector": {}}),
                json!({"namespaceSelector": {}, "labelSelector": {"matchExpressions": [ours]}}),
            ),
            (
                json!({"namespaceSelector": without("a"), "labelSelector": {"matchExpressions": [theirs]}}),
                json!({"namespaceSelector": without(&label_key("a")), "labelSelector": {"matchExpressions": [theirs, ours]}}),
            ),
            // Without a label selector, a term selects no pod.
            (json!({"namespaceSelector": {}}), json!({"namespaceSelector": {}})),
            (json!({"namespaceSelector": selector(TENANT)}), json!({"namespaceSelector": confined})),
        ] {
            for path in AFFINITY_TERMS {
                assert_eq!(applied(nest(path, term.clone())), nest(path, expected.clone()), "{path}");
            }
        }
    }

    #[test]
    fn only_keys_that_the_tenant_has_not_merged_are_left_to_merge() {
        let selector = json!({"matchExpressions": [{"key": "merged"}]});
        let term =
            json!({"labelSelector": selector, "matchLabelKeys": ["merged", "open"], "mismatchLabelKeys": ["merged"]});
        let expected = json!({"labelSelector": selector, "matchLabelKeys": ["open"]});
        for path in [AFFINITY_TERMS[0], "topologySpreadConstraints/*"] {
            assert_eq!(applied(nest(path, term.clone())), nest(path, expected.clone()));
        }
    }

    #[test]
    fn a_node_name_narrows_each_alternative() {
        let (pinned, zone) =
            (json!([{"key": "metadata.name", "operator": "In", "values": ["n"]}]), json!([{"key": "z"}]));
        assert_eq!(applied(json!({"nodeName": "n"})), nest(NODE_TERMS, json!([{"matchFields": pinned}])));
        let mut spec = nest(NODE_TERMS, json!([{"matchExpressions": zone}, {}]));
        spec["nodeName"] = "n".into();
        assert_eq!(applied(spec), nest(NODE_TERMS, json!([{"matchExpressions": zone, "matchFields": pinned}, {}])));
    }

    #[test]
    fn what_admission_computes_stays_behind() {
        let spec =
            json!({"priority": 5, "preemptionPolicy": "Never", "overhead": {"cpu": "1"}, "runtimeClassName": "r"});
        assert_eq!(applied(spec), json!({"runtimeClassName": "r"}));
    }
}
