//! A load balancer is never more open for what the operator's policy has taken off it.

use crate::translate::json::{at, items, put, take, text};
use crate::translate::policy::limits::{self, Entrance};
use crate::translate::policy::{Policy, is_listed};
use serde_json::Value;

const RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const RANGES: &str = "loadBalancerSourceRanges";
/// A Service of type `ClusterIP` may not have these, or has no use for them.
const OWN_FIELDS: [&str; 5] =
    [RANGES, "allocateLoadBalancerNodePorts", "externalTrafficPolicy", "loadBalancerClass", "loadBalancerIP"];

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

/// The annotations, and the field, that limit who reaches this Service.
pub fn limits(service: &Value) -> Vec<String> {
    let mut limits = Entrance::LoadBalancer.limits(service);
    limits.extend((!items(&service["spec"][RANGES]).is_empty()).then(|| RANGES.into()));
    limits
}

/// Screens the annotations of a load balancer's `copy`, and says what it goes without.
pub fn screen(policy: &Policy, copy: &mut Value, live: Option<&Value>) -> Vec<String> {
    if !is_listed(&policy.annotations, RANGES_ANNOTATION) {
        move_ranges_into_spec(copy);
    }
    let (asked, withheld) = (copy.clone(), Entrance::LoadBalancer.withheld(policy, copy));
    withheld.iter().for_each(|key| drop(take(at(copy, "metadata/annotations"), key)));
    let mut removed = Vec::from_iter(policy.screen_annotations(copy, |_| true));
    if withheld.is_empty() {
        return removed;
    }
    let Some(live) = live.filter(|live| is_balancer(live)) else {
        let spec = at(copy, "spec");
        OWN_FIELDS.iter().for_each(|field| drop(take(spec, field)));
        put(spec, "type", "ClusterIP".into());
        let why = limits::not_allowed(&withheld);
        removed.push(format!("{why}: this Service gets no load balancer or node port, and works at its ClusterIP"));
        return removed;
    };
    // Its address could never be had again, so it stays. So do the limits that the withheld ones may replace.
    Entrance::LoadBalancer.keep_limits(live, copy);
    if items(&copy["spec"][RANGES]).is_empty() {
        put(at(copy, "spec"), RANGES, live["spec"][RANGES].clone());
    }
    removed.push(match limits::missing(&withheld, &asked, copy).as_slice() {
        [] => format!("{}: the load balancer keeps the value that it has", limits::not_allowed(&withheld)),
        missing => format!(
            "{}: the load balancer keeps its address, and is NOT limited by it. Set spec.{RANGES}, or another type",
            limits::not_allowed(missing)
        ),
    });
    removed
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
    use crate::kinds::service::translate::{desired, desired_over};
    use crate::translate::{Rules, sent};
    use serde_json::json;

    const INTERNAL: &str = "networking.gke.io/load-balancer-type";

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
            let desired = desired(&Rules::example(), &balancer(annotations.clone(), field));
            assert_eq!((&desired.copy["spec"][RANGES], desired.removed.len()), (&expected, 0));
        }
    }

    #[test]
    fn a_withheld_limit_makes_no_load_balancer() {
        let desired = desired(&Rules::example(), &balancer(json!({INTERNAL: "Internal"}), json!(["10.0.0.0/8"])));
        assert_eq!(desired.copy["spec"], json!({"type": "ClusterIP"}));
        assert!(matches!(&desired.removed[..], [only] if only.contains(INTERNAL) && only.contains("no load balancer")));
    }

    #[test]
    fn a_load_balancer_keeps_its_limits_while_one_is_withheld() {
        let (strict, mut lenient) = (Rules::example(), Rules::example());
        lenient.policy.annotations = vec![INTERNAL.into()];
        let live = desired(&lenient, &balancer(json!({INTERNAL: "Internal"}), json!(["10.0.0.0/8"]))).copy;
        for (key, is_in_force) in [(INTERNAL, true), ("cloud.google.com/load-balancer-type", false)] {
            let desired = desired_over(&strict, &balancer(json!({key: "Internal"}), Value::Null), Some(&live));
            assert_eq!(sent::merge(&live, &desired.copy), live);
            assert!(matches!(&desired.removed[..], [only] if only.contains("NOT limited") != is_in_force));
        }
        let opened = sent::merge(&live, &desired_over(&strict, &balancer(json!({}), Value::Null), Some(&live)).copy);
        assert!(opened["spec"][RANGES].is_null() && opened["metadata"]["annotations"][INTERNAL].is_null());
    }
}
