//! What a pod's last run found, so that the next need not work it out again. Losing it costs only time.

use super::translate::update;
use crate::api::Object;
use crate::engine::Key;
use crate::sync::Job;
use crate::translate::json::text;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;

/// The run had nothing to send down, and nothing to say about that.
#[derive(Clone, Copy)]
pub struct Settled {
    basis: u64,
    /// The versions of the pod and the copy after a write of the status, which wakes the key once more.
    own_write: Option<[u64; 2]>,
}

impl Settled {
    pub fn on(pod: &Value, copy: &Value) -> Self {
        Self { basis: update::basis(pod, copy), own_write: None }
    }

    /// Whether the two have the same to send.
    pub fn has_basis_of(self, other: Self) -> bool {
        self.basis == other.basis
    }

    /// The status has been written as `stored`. A webhook may have changed more than that, or set a readiness gate.
    pub fn after_status(self, stored: &Value, copy: &Value) -> Self {
        let versions = [stored, copy].map(|pod| text(&pod["metadata"]["resourceVersion"]).parse().unwrap_or(0));
        let is_all = self.has_basis_of(Self::on(stored, copy)) && stored["spec"].get("readinessGates").is_none();
        Self { own_write: (is_all && !versions.contains(&0)).then_some(versions), ..self }
    }

    /// What to keep, if nothing has happened since but the last run's own write.
    pub fn past_own_write(self, pod: &Object, copy: &Object) -> Option<Self> {
        (self.own_write == Some([pod.version, copy.version])).then_some(Self { own_write: None, ..self })
    }
}

#[derive(Default)]
struct ByPod(RefCell<HashMap<Key, Settled>>);

pub fn take(job: &Job) -> Option<Settled> {
    job.cx.term_memory::<ByPod>().0.borrow_mut().remove(&job.key)
}

pub fn keep(job: &Job, settled: Settled) {
    job.cx.term_memory::<ByPod>().0.borrow_mut().insert(job.key.clone(), settled);
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_the_wake_by_our_own_status_is_skipped_and_only_once() {
        let pod =
            |version: &str, label: &str| json!({"metadata": {"resourceVersion": version, "labels": {"a": label}}});
        let object = |version: &str| Object::parse(&pod(version, "a").to_string()).unwrap();
        let after = |stored: Value| Settled::on(&pod("1", "a"), &pod("7", "a")).after_status(&stored, &pod("7", "a"));
        let skips = |settled: Settled, pod: &str, copy: &str| settled.past_own_write(&object(pod), &object(copy));

        let written = after(pod("2", "a"));
        assert!(skips(skips(written, "2", "7").unwrap(), "2", "7").is_none());
        assert!(skips(written, "3", "7").is_none() && skips(written, "2", "8").is_none());
        assert!(skips(after(pod("2", "a webhook's")), "2", "7").is_none());
        assert!(skips(after(pod("opaque", "a")), "opaque", "7").is_none());
        let gated = json!({"metadata": {"resourceVersion": "2"}, "spec": {"readinessGates": [{}]}});
        assert!(skips(Settled::on(&gated, &pod("7", "a")).after_status(&gated, &pod("7", "a")), "2", "7").is_none());
    }
}
