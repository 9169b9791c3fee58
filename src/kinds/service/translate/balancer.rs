//! A load balancer is made as it is asked for, or not at all.

use crate::translate::exposure::{self, IfRevoked};
use crate::translate::json::{at, items, put, take, text};
use crate::translate::policy::{Policy, is_listed};
use crate::translate::{Desired, sent};
use serde_json::Value;

pub const RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub const CLOSED: &str = "This Service gets no load balancer or node port, and works at its ClusterIP";
const RANGES: &str = "loadBalancerSourceRanges";
/// A Service of another type may not have these, or has no use for them.
const OWN_FIELDS: [&str; 4] = [RANGES, "allocateLoadBalancerNodePorts", "loadBalancerClass", "loadBalancerIP"];

pub fn is_balancer(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer"
}

/// Whether a controller of the tenant's own writes this Service's status. A class that the super cluster has given an
/// address is the super cluster's, listed or not.
pub fn is_served_by_tenant(policy: &Policy, original: &Value, copy: &Value) -> bool {
    let class = original["spec"]["loadBalancerClass"].as_str();
    class.is_some_and(|class| !is_listed(&policy.balancer_classes, class))
        && items(&copy["status"]["loadBalancer"]["ingress"]).is_empty()
}

/// The annotations, and the field, that may limit who reaches this Service.
pub fn limits(service: &Value) -> Vec<String> {
    let mut limits = if is_balancer(service) { exposure::possible_limits(service) } else { Vec::new() };
    limits.extend((!items(&service["spec"][RANGES]).is_empty()).then(|| RANGES.into()));
    limits
}

/// Seals a load balancer's `copy`, which is to replace `live`.
pub fn screen(policy: &Policy, mut copy: Value, live: Option<&Value>) -> Desired {
    if !is_listed(&policy.annotations, RANGES_ANNOTATION) {
        move_ranges_into_spec(&mut copy);
    }
    let serving = live.filter(|live| is_balancer(live));
    let is_own = is_served_by_tenant(policy, &copy, live.unwrap_or(&Value::Null));
    let refusal = match exposure::screen(policy, copy.clone(), serving, IfRevoked::KeepServing) {
        Ok(desired) => return desired,
        Err(refusal) => refusal,
    };
    // The super cluster may know a class that seems the tenant's own, so that gets no load balancer there either.
    // Its controller may need the node ports.
    policy.screen_annotations(&mut copy, |_| true);
    let spec = at(&mut copy, "spec");
    if is_own && spec["allocateLoadBalancerNodePorts"] != false {
        put(spec, "type", "NodePort".into());
    } else {
        put(spec, "type", "ClusterIP".into());
        take(spec, "externalTrafficPolicy");
    }
    OWN_FIELDS.iter().for_each(|field| drop(take(spec, field)));
    sent::seal_all(&mut copy);
    let message = format!("{CLOSED}. {refusal}");
    Desired { copy, removed: Vec::from_iter((!is_own).then_some(message)) }
}

/// The field means the same and steers nothing else. Where both are set, Kubernetes reads only the field.
fn move_ranges_into_spec(copy: &mut Value) {
    let annotation = take(at(copy, "metadata/annotations"), RANGES_ANNOTATION);
    let ranges = Vec::from_iter(text(&annotation).split(',').map(str::trim).filter(|range| !range.is_empty()));
    if !ranges.is_empty() && items(&copy["spec"][RANGES]).is_empty() {
        put(at(copy, "spec"), RANGES, ranges.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::service::translate::desired;
    use crate::translate::Rules;
    use serde_json::json;

    const POOL: &str = "metallb.io/address-pool";

    fn balancer(annotations: Value, ranges: Value) -> Value {
        let mut spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"});
        put(&mut spec, RANGES, ranges);
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }

    #[test]
    fn annotated_ranges_go_into_the_field_unless_that_is_set() {
        let annotations = json!({RANGES_ANNOTATION: " 10.0.0.0/8, 192.0.2.0/24"});
        for (field, expected) in
            [(Value::Null, json!(["10.0.0.0/8", "192.0.2.0/24"])), (json!(["10.1.0.0/16"]), json!(["10.1.0.0/16"]))]
        {
            let desired = desired(&Rules::example(), &balancer(annotations.clone(), field), None);
            assert_eq!((&desired.copy["spec"][RANGES], desired.removed.len()), (&expected, 0));
        }
    }

    #[test]
    fn an_unknown_annotation_leaves_no_load_balancer() {
        let serving = desired(&Rules::example(), &balancer(json!({}), Value::Null), None).copy;
        for live in [None, Some(&serving)] {
            let desired = desired(&Rules::example(), &balancer(json!({POOL: "office"}), json!(["10.0.0.0/8"])), live);
            assert_eq!(desired.copy["spec"], json!({"type": "ClusterIP"}));
            assert!(matches!(&desired.removed[..], [only] if only.contains(POOL) && only.contains("no load balancer")));
        }
    }

    #[test]
    fn the_tenants_own_controller_keeps_the_node_ports_and_hears_nothing() {
        let mut own = balancer(json!({POOL: "office"}), Value::Null);
        own["spec"]["loadBalancerClass"] = "own.example/lb".into();
        let desired = desired(&Rules::example(), &own, None);
        assert_eq!(desired.copy["spec"], json!({"type": "NodePort", "externalTrafficPolicy": "Local"}));
        assert_eq!(desired.removed, [""; 0]);
    }
}
