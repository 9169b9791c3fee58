//! What the decisions need to know of a pod, read from its JSON.

use super::decide::Facts;
use super::translate::status;
use crate::translate::json::{find, items, text};
use serde_json::Value;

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
