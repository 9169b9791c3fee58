//! PodDisruptionBudgets. The super cluster cannot see a copy's owner, so it gets the count that the tenant worked out.

use super::json::{at, find, put, take};
use super::{Rules, Wish, marks, sent};
use crate::api::Kind;
use serde_json::Value;

const EVERY_POD: u64 = i32::MAX as u64;

/// `None` until the tenant's controller has counted for this version of the budget.
pub fn wish(rules: &Rules, original: &Value) -> Option<Wish> {
    let healthy = original["spec"]["minAvailable"].as_u64().or_else(|| desired_healthy(original))?;
    let mut copy = marks::draft(rules, Kind::BUDGET, original);
    let spec = at(&mut copy, "spec");
    take(spec, "maxUnavailable");
    put(spec, "minAvailable", healthy.into());
    sent::seal_all(&mut copy);
    Some(Wish { copy, removed: Vec::new() })
}

fn desired_healthy(budget: &Value) -> Option<u64> {
    let status = &budget["status"];
    let is_current = status["observedGeneration"] == budget["metadata"]["generation"];
    // Of bare pods, Jobs and DaemonSets the controller can take no share, and then it allows no disruption.
    let has_failed = find(&status["conditions"], "reason", &"SyncFailed".into()).is_some();
    if has_failed || is_current && status["expectedPods"] == 0 {
        return Some(EVERY_POD);
    }
    status["desiredHealthy"].as_u64().filter(|_| is_current)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_share_becomes_the_tenants_current_count() {
        let spec = |spec: Value, observed: u8| {
            let status = json!({"observedGeneration": observed, "desiredHealthy": 3});
            let budget = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            wish(&Rules::example(), &budget).map(|wish| wish.copy["spec"].clone())
        };
        assert_eq!(spec(json!({"maxUnavailable": 1}), 2), Some(json!({"minAvailable": 3})));
        assert_eq!(spec(json!({"minAvailable": "50%"}), 2), Some(json!({"minAvailable": 3})));
        assert_eq!(spec(json!({"minAvailable": "50%"}), 1), None);
        assert_eq!(spec(json!({"minAvailable": 5}), 1), Some(json!({"minAvailable": 5})));
    }
}
