//! Tells the super cluster's autoscalers what a copy's owner and volumes no longer can: whether its node may go.

use crate::translate::json::{at, find, items, object, text};
use serde_json::Value;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const DAEMON: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const DESCHEDULE: &str = "descheduler.alpha.kubernetes.io/evict";
const DO_NOT_DESCHEDULE: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
/// The controllers that Cluster Autoscaler trusts to replace a pod.
const REPLICATING: [&str; 4] = ["Job", "ReplicaSet", "ReplicationController", "StatefulSet"];

/// Comes after the last volume has been added. The pod's own annotations stand.
pub(super) fn apply(pod: &Value, copy: &mut Value) {
    let controller = find(&pod["metadata"]["ownerReferences"], "controller", &true.into());
    let controller = controller.map_or("", |owner| text(&owner["kind"]));
    let annotations = &pod["metadata"]["annotations"];
    let declared_safe = Vec::from_iter(text(&annotations[SAFE_VOLUMES]).split_terminator(','));
    let is_own = |volume: &&Value| find(&pod["spec"]["volumes"], "name", &volume["name"]).is_some();
    let is_local = |volume: &&Value| volume["emptyDir"].is_object() || volume["hostPath"].is_object();
    let (own, added): (Vec<&Value>, Vec<&Value>) =
        items(&copy["spec"]["volumes"]).iter().filter(is_local).partition(is_own);
    let pins_node =
        |volume: &&Value| volume["emptyDir"]["medium"] != "Memory" && !declared_safe.contains(&text(&volume["name"]));

    let is_daemon = controller == "DaemonSet";
    // The descheduler takes any owner for a controller, so only the syncer's volume would hold it back.
    let is_held_by_us = !added.is_empty() && own.is_empty() && annotations[DO_NOT_DESCHEDULE].is_null();
    let hints = [
        (SAFE_TO_EVICT, REPLICATING.contains(&controller) && !own.iter().any(pins_node)),
        (DAEMON, is_daemon),
        (DO_NOT_DESCHEDULE, is_daemon),
        (DESCHEDULE, is_held_by_us && !controller.is_empty() && !is_daemon),
    ];
    let safe = declared_safe.iter().copied().chain(added.iter().map(|volume| text(&volume["name"])));
    let safe = (!added.is_empty() && !controller.is_empty()).then(|| Vec::from_iter(safe).join(","));
    let annotations = object(at(copy, "metadata/annotations"));
    for (key, _) in hints.into_iter().filter(|(_, holds)| *holds) {
        annotations.entry(key).or_insert("true".into());
    }
    annotations.extend(safe.map(|safe| (SAFE_VOLUMES.into(), safe.into())));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::pod::translate::{Surroundings, desired};
    use crate::translate::{Rules, marks};
    use serde_json::json;

    #[test]
    fn a_copy_is_as_evictable_as_its_original() {
        let (none, scratch) = (json!({}), json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}));
        let in_memory = json!({"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]});
        let named = json!({"subdomain": "db"});
        let both = json!({"subdomain": "db", "volumes": scratch["volumes"]});
        let (safe, refuses) = (json!({SAFE_TO_EVICT: "true"}), json!({SAFE_TO_EVICT: "false"}));
        for (controller, annotations, spec, expected) in [
            (None, &none, &named, &none),
            (Some("ReplicaSet"), &none, &none, &safe),
            (Some("Job"), &none, &in_memory, &safe),
            (Some("ReplicaSet"), &none, &scratch, &none),
            (Some("ReplicaSet"), &refuses, &none, &refuses),
            (Some("Workflow"), &none, &none, &none),
            (Some("DaemonSet"), &none, &scratch, &json!({DAEMON: "true", DO_NOT_DESCHEDULE: "true"})),
            (
                Some("StatefulSet"),
                &none,
                &named,
                &json!({SAFE_TO_EVICT: "true", SAFE_VOLUMES: "syncer-hosts", DESCHEDULE: "true"}),
            ),
            (
                Some("StatefulSet"),
                &json!({SAFE_VOLUMES: "tmp"}),
                &both,
                &json!({SAFE_TO_EVICT: "true", SAFE_VOLUMES: "tmp,syncer-hosts"}),
            ),
        ] {
            let owners = Vec::from_iter(controller.map(|kind| json!({"kind": kind, "controller": true})));
            let pod = json!({"metadata": {"ownerReferences": owners, "annotations": annotations}, "spec": spec});
            let copy = desired(&Rules::example(), &pod, Surroundings::default()).copy;
            assert_eq!(&Value::from(marks::unmarked(&copy["metadata"]["annotations"])), expected, "{pod}");
        }
    }
}
