//! Invariant 2 for NetworkPolicies: at the revision that creates a pod's copy, the earlier ones are in force.

use std::time::Duration;

use serde_json::Value;

use super::{Findings, Invariant};
use crate::chaos::history::{History, Id, Position, Side, Step, is_deleting, origin};
use crate::kinds::{NETWORK_POLICY, POD};
use crate::objects::{items, text, uid};

/// How long a policy holds the pods of other namespaces.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

pub fn check(history: &History, findings: &mut Findings) {
    for (copy_id, copy) in history.births(POD) {
        let horizon = history.horizon(copy);
        let Some(pod) = history.original_steps(copy_id, &copy.object, horizon).first().copied() else { continue };
        let birth = Birth { history, copy_id, copy, from: pod.position, horizon };
        for (policy, _) in history.of_kind(Side::Tenant, NETWORK_POLICY) {
            let is_own = history.tenant_namespace(copy_id) == Some(&policy.namespace);
            if is_own || copy.at < pod.at + LONGEST_HOLD {
                birth.check_copy(policy, findings);
                birth.check_labels(policy, findings);
            }
        }
    }
}

/// Whether the copy is of this policy, in this version. The workload's policies differ only in their port.
pub fn is_copy_of(copy: &Value, policy: &Value) -> bool {
    let port = "/spec/ingress/0/ports/0/port";
    origin(copy) == uid(policy) && copy.pointer(port) == policy.pointer(port)
}

/// Whether a pod's copy has the label for this policy. Each of the workload's selects all pods of its namespace.
pub fn is_isolated_by(copy: &Value, policy: &Value) -> bool {
    let label = text(&copy["metadata"]["labels"]["syncer.internal/isolated"]);
    label == "both" || items(&policy["spec"]["policyTypes"]).iter().all(|way| text(way).eq_ignore_ascii_case(label))
}

/// The creation of one pod's copy, and the pod's window.
struct Birth<'a> {
    history: &'a History,
    copy_id: &'a Id,
    copy: &'a Step,
    from: Position,
    horizon: Position,
}

impl Birth<'_> {
    fn window(&self, id: &Id) -> Vec<Option<&Value>> {
        self.history.states(id, self.from, self.horizon)
    }

    fn in_super(&self, id: &Id) -> Option<&Value> {
        self.history.until(id, self.copy.position).last()?.state()
    }

    fn check_copy(&self, policy: &Id, findings: &mut Findings) {
        findings.count("checked: policies before pods");
        let id = self.history.copy_id(policy);
        let agrees = |original: &Option<&Value>| match (self.in_super(&id), original) {
            (Some(copy), Some(original)) => is_copy_of(copy, original),
            (copy, original) => copy.is_none() && original.is_none(),
        };
        if !self.window(policy).iter().any(agrees) {
            findings.violate(Invariant::NoOvertaking, &[self.copy_id, &id], format!("it overtook {policy}"));
        }
    }

    /// A policy that stood throughout the window must isolate the new pod, and those that ran throughout.
    fn check_labels(&self, policy: &Id, findings: &mut Findings) {
        let Some(states) = self.window(policy).into_iter().collect::<Option<Vec<_>>>() else { return };
        let namespace = self.history.copy_id(policy).namespace;
        for (id, _) in self.history.of_kind(Side::Super, POD).filter(|(id, _)| id.namespace == namespace) {
            let Some(copy) = self.in_super(id).filter(|copy| id == self.copy_id || self.runs(id, copy)) else {
                continue;
            };
            findings.count("checked: isolation labels before pods");
            if !states.iter().any(|policy| is_isolated_by(copy, policy)) {
                let what = format!("it came while {id} was not under {policy}");
                findings.violate(Invariant::NoOvertaking, &[self.copy_id, id, policy], what);
            }
        }
    }

    fn runs(&self, id: &Id, copy: &Value) -> bool {
        let runs = |pod: &Value| {
            pod["status"]["phase"] == "Running"
                && !is_deleting(pod)
                && pod["spec"]["nodeName"] == copy["spec"]["nodeName"]
        };
        let originals = self.window(&self.history.original_id(id, copy));
        runs(copy) && originals.iter().all(|pod| pod.is_some_and(|pod| uid(pod) == origin(copy) && runs(pod)))
    }
}
