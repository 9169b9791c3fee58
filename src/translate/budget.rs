//! PodDisruptionBudgets. The super cluster cannot see a copy's owner, so it gets the count that the tenant worked out.

use super::json::{at, put, take};
use super::{Rules, Wish, marks, sent};
use crate::api::Kind;
use serde_json::Value;

/// `None` until the tenant's controller has counted for this version of the budget.
pub fn wish(rules: &Rules, original: &Value) -> Option<Wish> {
    let (status, asked) = (&original["status"], &original["spec"]["minAvailable"]);
    let counted = status["observedGeneration"] == original["metadata"]["generation"];
    let healthy = asked.as_u64().or(status["desiredHealthy"].as_u64().filter(|_| counted))?;
    let mut copy = marks::draft(rules, Kind::BUDGET, original);
    let spec = at(&mut copy, "spec");
    take(spec, "maxUnavailable");
    put(spec, "minAvailable", healthy.into());
    sent::seal_all(&mut copy);
    Some(Wish { copy, removed: Vec::new() })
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
