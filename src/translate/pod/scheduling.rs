//! Makes the super cluster's scheduler choose as the tenant's would.

use crate::translate::Rules;
use crate::translate::json::{array, at, each_mut, fields, find, is_blank, items, object, put, retain, take, text};
use crate::translate::marks::TENANT;
use crate::translate::namespace::label_key;
use serde_json::{Value, json};

const AFFINITY_TERMS: [&str; 4] = [
    "affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution/*",
    "affinity/podAffinity/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
    "affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/*",
    "affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution/*/podAffinityTerm",
];
pub(super) const NODE_TERMS: &str =
    "affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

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
        for (term, expected) in [
            (json!({"topologyKey": "zone"}), json!({"topologyKey": "zone"})),
            (
                json!({"namespaces": ["shop", "other--shop"]}),
                json!({"namespaces": ["acme--shop", "acme--other--shop"]}),
            ),
            (json!({"namespaceSelector": {}}), json!({"namespaceSelector": {"matchLabels": {TENANT: "acme"}}})),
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
