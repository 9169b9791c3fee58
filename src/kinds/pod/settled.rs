//! What a pod's last run found, so that the next need not work it out again. Losing it costs only time.

use super::translate::{status, update};
use crate::api::Object;
use crate::translate::json::text;
use crate::translate::names::TenantName;
use crate::translate::{Desired, sent};
use serde_json::{Value, json};

/// The run had nothing to send down, and nothing to say about that.
#[derive(Clone, Copy)]
pub struct Settled {
    basis: u64,
    /// The versions of the pod and the copy after a write of our own, which wakes the key once more.
    own_write: Option<[u64; 2]>,
    /// The version of the pod that the copy was made from, which had no node and had not started.
    copied_at: Option<u64>,
}

impl Settled {
    pub fn on(pod: &Value, copy: &Value) -> Self {
        Self { basis: update::basis(pod, copy), own_write: None, copied_at: None }
    }

    /// For a copy that has just been made from `desired`, unless a run would find work in it.
    pub fn on_new(tenant: &TenantName, pod: &Value, desired: &Desired, copy: &Value) -> Option<Self> {
        let is_plain = |pod: &Value| {
            ["nodeName", "schedulingGates", "ephemeralContainers"].iter().all(|field| pod["spec"].get(field).is_none())
        };
        // An update goes by the record in the metadata, and not by the spec.
        let head = json!({"metadata": copy["metadata"]});
        let is_in_step = is_plain(pod)
            && is_plain(copy)
            && desired.removed.is_empty()
            && sent::merge_metadata(&head, &desired.copy) == head
            && status::due(tenant, pod, copy, true) == pod["status"];
        let settled = is_in_step.then(|| Self::on(pod, copy).after_own_write(pod, copy))?;
        Some(Self { copied_at: settled.own_write.map(|[pod, _]| pod), ..settled })
    }

    /// Whether the pod is still as it was when its copy was made.
    pub fn is_new(self, pod: &Object) -> bool {
        self.copied_at == Some(pod.version)
    }

    /// Whether the two have the same to send.
    pub fn has_basis_of(self, other: Self) -> bool {
        self.basis == other.basis
    }

    /// Our own write has left the two like this, with the status in step. A readiness gate may be yet to go down.
    fn after_own_write(self, pod: &Value, copy: &Value) -> Self {
        let versions = [pod, copy].map(|pod| text(&pod["metadata"]["resourceVersion"]).parse().unwrap_or(0));
        let is_all = pod["spec"].get("readinessGates").is_none() && !versions.contains(&0);
        Self { own_write: is_all.then_some(versions), ..self }
    }

    /// The status of `pod` has been written as `stored`. A webhook may have changed more than that.
    pub fn after_status(self, pod: &Value, stored: &Value, copy: &Value) -> Self {
        if update::has_same_basis(pod, stored) { self.after_own_write(stored, copy) } else { self }
    }

    /// What to keep, if nothing has happened since but the last run's own write.
    pub fn past_own_write(self, pod: &Object, copy: &Object) -> Option<Self> {
        (self.own_write == Some([pod.version, copy.version])).then_some(Self { own_write: None, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::pod::translate::{self, Surroundings};
    use crate::translate::Rules;
    use crate::translate::json::overlay;

    #[test]
    fn a_new_copy_is_settled_only_if_nothing_is_left_to_send_or_to_bring() {
        let rules = Rules::example();
        let on_new = |to_pod: Value, by_super_cluster: Value| {
            let mut pod = json!({
                "metadata": {"name": "p", "namespace": "shop", "resourceVersion": "1", "labels": {"a": "b"}},
                "spec": {"containers": [{"name": "app"}]}, "status": {"phase": "Pending"},
            });
            overlay(&mut pod, &to_pod);
            let desired = translate::desired(&rules, &pod, Surroundings::default());
            let mut copy = update::initial(desired.copy.clone());
            overlay(&mut copy, &json!({"metadata": {"resourceVersion": "7"}, "status": {"phase": "Pending"}}));
            overlay(&mut copy, &by_super_cluster);
            let settled = Settled::on_new(&rules.tenant, &pod, &desired, &copy);
            assert!(settled.is_none() || update::merge(&copy, &desired.copy, true) == copy);
            settled.map(|settled| settled.copied_at)
        };
        let none = || json!({});
        assert_eq!(on_new(none(), none()), Some(Some(1)));
        assert_eq!(on_new(none(), json!({"metadata": {"labels": {"mesh": "on"}}})), Some(Some(1)));
        assert_eq!(on_new(json!({"spec": {"readinessGates": [{}]}}), none()), Some(None));
        for (to_pod, by_super_cluster) in [
            (none(), json!({"metadata": {"labels": {"a": "a webhook's"}}})),
            (none(), json!({"spec": {"nodeName": "n"}})),
            (none(), json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}})),
            (json!({"spec": {"ephemeralContainers": [{"name": "debug"}]}}), none()),
            (
                json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "CopyRefused"}]}}),
                none(),
            ),
        ] {
            assert_eq!(on_new(to_pod.clone(), by_super_cluster.clone()), None, "{to_pod} {by_super_cluster}");
        }
    }

    #[test]
    fn only_the_wake_by_our_own_status_is_skipped_and_only_once() {
        let pod =
            |version: &str, label: &str| json!({"metadata": {"resourceVersion": version, "labels": {"a": label}}});
        let object = |version: &str| Object::parse(&pod(version, "a").to_string()).unwrap();
        let (before, copy) = (pod("1", "a"), pod("7", "a"));
        let after = |stored: Value| Settled::on(&before, &copy).after_status(&before, &stored, &copy);
        let skips = |settled: Settled, pod: &str, copy: &str| settled.past_own_write(&object(pod), &object(copy));

        let written = after(pod("2", "a"));
        assert!(skips(skips(written, "2", "7").unwrap(), "2", "7").is_none());
        assert!(skips(written, "3", "7").is_none() && skips(written, "2", "8").is_none());
        assert!(skips(after(pod("2", "a webhook's")), "2", "7").is_none());
        assert!(skips(after(pod("opaque", "a")), "opaque", "7").is_none());
        let gated = json!({"metadata": {"resourceVersion": "2"}, "spec": {"readinessGates": [{}]}});
        assert!(skips(Settled::on(&gated, &copy).after_status(&gated, &gated, &copy), "2", "7").is_none());
    }
}
