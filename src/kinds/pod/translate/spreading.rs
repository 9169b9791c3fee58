//! A scheduler spreads the replicas of a ReplicaSet or StatefulSet unasked. The super cluster has neither object, so
//! the copy asks for the same in its own words.

use crate::translate::json::{find, items, put, text};
use crate::translate::marks::unmarked;
use serde_json::{Value, json};

const SPREAD_KINDS: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];
/// A StatefulSet's pods differ in these.
const OWN_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];
/// The scheduler's own defaults.
const HOST_SKEW: u32 = 3;
const ZONE_SKEW: u32 = 5;

/// A scheduler scores no node that lacks a label which the pod itself names, so zones count only if all have one.
pub(super) fn apply(pod: &Value, spec: &mut Value, zone_label: Option<&str>) {
    let controller = find(&pod["metadata"]["ownerReferences"], "controller", &true.into());
    let mut labels = unmarked(&pod["metadata"]["labels"]);
    labels.retain(|key, _| !OWN_LABELS.contains(&key.as_str()));
    if controller.is_none_or(|controller| !SPREAD_KINDS.contains(&text(&controller["kind"])))
        || labels.is_empty()
        || !items(&spec["topologySpreadConstraints"]).is_empty()
    {
        return;
    }
    let keys = [("kubernetes.io/hostname", HOST_SKEW)].into_iter().chain(zone_label.map(|key| (key, ZONE_SKEW)));
    let constraint = |(key, skew): (&str, u32)| {
        let selector = json!({"matchLabels": labels});
        json!({"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector})
    };
    put(spec, "topologySpreadConstraints", keys.map(constraint).collect());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn constraints(kind: &str, mut spec: Value, zone_label: Option<&str>) -> Vec<Value> {
        let labels = json!({"app": "db", "apps.kubernetes.io/pod-index": "1"});
        let pod = json!({"metadata": {"labels": labels, "ownerReferences": [{"kind": kind, "controller": true}]}});
        apply(&pod, &mut spec, zone_label);
        items(&spec["topologySpreadConstraints"]).to_vec()
    }

    #[test]
    fn replicas_that_ask_for_nothing_spread_among_their_like() {
        let spread = constraints("StatefulSet", json!({}), Some("zone"));
        assert_eq!(
            Vec::from_iter(spread.iter().map(|it| text(&it["topologyKey"]))),
            ["kubernetes.io/hostname", "zone"]
        );
        assert_eq!(spread[0]["labelSelector"], json!({"matchLabels": {"app": "db"}}));
        assert_eq!(constraints("ReplicaSet", json!({}), None), spread[..1]);
        assert!(constraints("Job", json!({}), None).is_empty());
        assert_eq!(constraints("ReplicaSet", json!({"topologySpreadConstraints": ["own"]}), None), ["own"]);
    }
}
