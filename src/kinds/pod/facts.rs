//! What the decisions need to know of a pod, read from its JSON.

use super::decide::Facts;
use super::translate::status;
use crate::api::Object;
use crate::translate::json::{find, items, text};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Longer than a restart or a change of leader takes.
const NEW_FOR: SignedDuration = SignedDuration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Birth {
    creation_timestamp: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    status: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Option<IgnoredAny>,
}

/// Just created, and with nothing reported yet. This rests on two clocks, so only speed may depend on it.
pub fn is_new(pod: &Object, now: Timestamp) -> bool {
    let born = pod.metadata::<Birth>().creation_timestamp.parse();
    born.is_ok_and(|born| now.duration_since(born) < NEW_FOR) && pod.view::<Progress>().status.conditions.is_none()
}

/// The node that a DaemonSet has made this pod for.
pub fn daemon_node(pod: &Value) -> Option<&str> {
    find(&pod["metadata"]["ownerReferences"], "kind", &"DaemonSet".into())?;
    let affinity = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    find(&affinity["nodeSelectorTerms"][0]["matchFields"], "key", &"metadata.name".into())?["values"][0].as_str()
}

impl<'a> Facts<'a> {
    pub fn of(pod: &'a Value) -> Self {
        let metadata = &pod["metadata"];
        Self {
            grace: metadata["deletionTimestamp"]
                .as_str()
                .map(|_| metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0)),
            node: Some(text(&pod["spec"]["nodeName"])).filter(|node| !node.is_empty()),
            started: status::has_started(pod),
            finished: status::is_finished(pod),
            has_finalizers: !items(&metadata["finalizers"]).is_empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_new_until_it_has_a_condition_or_has_waited() {
        let new = |created: &str, status: Value| {
            let pod = serde_json::json!({"metadata": {"creationTimestamp": created}, "status": status});
            is_new(&Object::parse(&pod.to_string()).unwrap(), "2026-01-01T00:01:00Z".parse().unwrap())
        };
        let [pending, scheduled] =
            [r#"{"phase":"Pending"}"#, r#"{"conditions":[{}]}"#].map(|it| it.parse::<Value>().unwrap());
        assert!(new("2026-01-01T00:00:55Z", pending.clone()));
        assert!(!new("2026-01-01T00:00:55Z", scheduled));
        for created in ["2026-01-01T00:00:00Z", "-009999-01-03T00:00:00Z", "soon"] {
            assert!(!new(created, pending.clone()), "{created}");
        }
    }
}
