//! Services. A copy asks for the tenant's addresses, and takes others where it must.

use super::json::{at, each_mut, is_blank, items, put, take, text};
use super::sent::Sent;
use super::{Rules, Wish, marks, sent};
use crate::api::Kind;
use serde_json::Value;
use std::collections::BTreeSet;

/// On the tenant's Service: the ClusterIP that works, where it is not the Service's own.
pub const CLUSTER_IP: &str = "syncer.internal/cluster-ip";
/// On the tenant's Service: `OWN=WORKING,...` for each node port that differs.
pub const NODE_PORTS: &str = "syncer.internal/node-ports";

/// The copy without the addresses that a cluster allocates. [`Request::apply`] adds those.
pub fn wish(rules: &Rules, original: &Value) -> Wish {
    let mut copy = marks::draft(rules, Kind::SERVICE, original);
    let mut removed = Vec::from_iter(rules.policy.screen_annotations(&mut copy, |_| true));
    let spec = at(&mut copy, "spec");
    if !items(&take(spec, "externalIPs")).is_empty() {
        removed.push("spec.externalIPs has no effect: it would capture other tenants' traffic".into());
        // They were all that made the Service external, and no other may have this field.
        if spec["type"] == "ClusterIP" {
            take(spec, "externalTrafficPolicy");
        }
    }
    let headless = is_headless(original);
    for field in ["clusterIP", "clusterIPs", "ipFamilies", "healthCheckNodePort"] {
        take(spec, field);
    }
    if headless {
        put(spec, "clusterIP", "None".into());
    }
    // Sealed with its node ports, so that a change of theirs counts, and compared without them.
    sent::seal_all(&mut copy);
    each_mut(&mut copy, "spec/ports/*", &mut |port| drop(take(port, "nodePort")));
    Wish { copy, removed }
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

/// The ClusterIP, if the Service has one.
pub fn cluster_ip(service: &Value) -> Option<&str> {
    Some(text(&service["spec"]["clusterIP"])).filter(|ip| !matches!(*ip, "" | "None"))
}

/// The address at which the copy worked when the syncer last looked.
pub fn working_ip(original: &Value) -> Option<&str> {
    cluster_ip(original).map(|own| original["metadata"]["annotations"][CLUSTER_IP].as_str().unwrap_or(own))
}

/// Whether only a new copy can match the original, which got there through changes of type that the syncer
/// did not see. No single update turns a ClusterIP on or off, or gives a load balancer another class.
pub fn needs_new_copy(original: &Value, wish: &Value, copy: &Value) -> bool {
    let balances = |service: &Value| service["spec"]["type"] == "LoadBalancer";
    // As sent, since a webhook may have chosen the copy's.
    let class = |service| Sent::of(service).parts.remove("/spec/loadBalancerClass");
    is_headless(original) && cluster_ip(copy).is_some()
        || is_headless(copy) && cluster_ip(original).is_some()
        || balances(original) && balances(copy) && class(wish) != class(copy)
}

/// Whether Kubernetes' controllers keep this Service's endpoints.
pub fn selects_pods(service: &Value) -> bool {
    !is_blank(&service["spec"]["selector"]) && service["spec"]["type"] != "ExternalName"
}

/// The port at which one of the original's node ports worked when the syncer last looked.
fn working_port(original: &Value, own: u64) -> u64 {
    let mut pairs = text(&original["metadata"]["annotations"][NODE_PORTS]).split(',');
    pairs.find_map(|pair| pair.strip_prefix(&format!("{own}="))?.parse().ok()).unwrap_or(own)
}

/// The ClusterIP and node ports that a copy holds, or that an original's copy should.
pub fn working_addresses(service: &Value) -> BTreeSet<String> {
    let spec = &service["spec"];
    let ports = items(&spec["ports"]).iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    let ports = ports.filter_map(Value::as_u64).map(|own| working_port(service, own).to_string());
    ports.chain(working_ip(service).map(str::to_owned)).collect()
}

/// Which addresses a write asks for: those that worked before, else the tenant's own, less the refused ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    refused_ip: bool,
    /// By the tenant's numbers.
    refused_ports: BTreeSet<u64>,
}

impl Request {
    pub fn asks_for_ip(&self) -> bool {
        !self.refused_ip
    }

    /// Fills in the addresses that `body` does not have yet.
    pub fn apply(&self, body: &Value, original: &Value) -> Value {
        let (mut body, wanted) = (body.clone(), &original["spec"]);
        let spec = at(&mut body, "spec");
        if let Some(ip) = working_ip(original).filter(|_| !self.refused_ip && text(&spec["clusterIP"]).is_empty()) {
            put(spec, "clusterIP", ip.into());
            if Some(ip) == cluster_ip(original) {
                put(spec, "clusterIPs", wanted["clusterIPs"].clone());
            }
        }
        let fill = |holder: &mut Value, field: &str, wanted: &Value| {
            let own = wanted[field].as_u64().filter(|own| !self.refused_ports.contains(own));
            if let Some(own) = own.filter(|_| holder[field].is_null()) {
                put(holder, field, working_port(original, own).into());
            }
        };
        let mut ports = items(&wanted["ports"]).iter();
        each_mut(spec, "ports/*", &mut |port| fill(port, "nodePort", ports.next().unwrap_or(&Value::Null)));
        fill(spec, "healthCheckNodePort", wanted);
        body
    }

    /// What to ask for after this refusal, if it was about an address.
    pub fn after(&self, refusal: &str, original: &Value) -> Option<Self> {
        let (mut next, spec) = (self.clone(), &original["spec"]);
        next.refused_ip |= refusal.contains("spec.clusterIP") || refusal.contains("spec.ipFamilies");
        for (index, port) in items(&spec["ports"]).iter().enumerate() {
            if refusal.contains(&format!("spec.ports[{index}].nodePort")) {
                next.refused_ports.extend(port["nodePort"].as_u64());
            }
        }
        if refusal.contains("spec.healthCheckNodePort") || refusal.contains("HealthCheck NodePort") {
            next.refused_ports.extend(spec["healthCheckNodePort"].as_u64());
        }
        (next != *self).then_some(next)
    }
}

/// The values of [`CLUSTER_IP`] and [`NODE_PORTS`] that the original should have.
pub fn differences(original: &Value, copy: &Value) -> [(&'static str, Option<String>); 2] {
    let ip = cluster_ip(copy).filter(|ip| Some(*ip) != cluster_ip(original)).map(str::to_owned);
    let (own, working) = (&original["spec"], &copy["spec"]);
    let ports = items(&own["ports"])
        .iter()
        .zip(items(&working["ports"]))
        .map(|(own, working)| (&own["nodePort"], &working["nodePort"]));
    let ports: Vec<String> = ports
        .chain([(&own["healthCheckNodePort"], &working["healthCheckNodePort"])])
        .filter(|(own, working)| own != working && own.is_number() && working.is_number())
        .map(|(own, working)| format!("{own}={working}"))
        .collect();
    [(CLUSTER_IP, ip), (NODE_PORTS, (!ports.is_empty()).then(|| ports.join(",")))]
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn service(ip: &str, node_port: u16) -> Value {
        json!({"spec": {"clusterIP": ip, "clusterIPs": [ip], "ports": [{"port": 80, "nodePort": node_port}]}})
    }

    #[test]
    fn each_refused_address_is_given_up_alone() {
        let original = service("10.0.0.1", 30001);
        let copy = wish(&Rules::example(), &original).copy;
        assert_eq!(Request::default().apply(&copy, &original)["spec"], original["spec"]);
        let second = Request::default().after("spec.clusterIPs: Invalid value", &original).unwrap();
        assert_eq!(second.apply(&copy, &original)["spec"], json!({"ports": [{"port": 80, "nodePort": 30001}]}));
        assert_eq!(second.after("spec.clusterIPs: Invalid value", &original), None);
        assert_eq!(Request::default().after("exceeded quota", &original), None);
    }

    #[test]
    fn a_node_port_that_worked_is_asked_for_again_and_a_refused_one_costs_no_other() {
        let ports = json!([{"nodePort": 30001}, {"nodePort": 3000}, {"nodePort": 30003}]);
        let original = json!({"metadata": {"annotations": {NODE_PORTS: "junk,30001=31000"}}, "spec": {"ports": ports}});
        let request = Request::default().after("spec.ports[2].nodePort: Invalid value", &original).unwrap();
        let body = request.apply(&wish(&Rules::example(), &original).copy, &original);
        assert_eq!(body["spec"]["ports"], json!([{"nodePort": 31000}, {"nodePort": 3000}, {}]));
    }

    #[test]
    fn only_the_tenants_change_of_class_replaces_a_load_balancer() {
        let balancer = |class: Value| json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": class}});
        let wished = |original: &Value| wish(&Rules::example(), original).copy;
        let (first, second) = (balancer("a".into()), balancer("b".into()));
        let mut copy = wished(&first);
        copy["spec"]["loadBalancerClass"] = "the webhook's".into();
        assert!(!needs_new_copy(&first, &wished(&first), &copy));
        assert!(needs_new_copy(&second, &wished(&second), &copy));
    }

    #[test]
    fn other_addresses_are_no_reason_to_write_but_a_changed_node_port_is() {
        let original = service("10.0.0.1", 30001);
        let wished = wish(&Rules::example(), &original).copy;
        let live = Request::default().apply(&wished, &service("10.9.9.9", 32000));
        assert_eq!(sent::merge(&live, &wished), live);
        assert_eq!(differences(&original, &live).map(|(_, value)| value.unwrap()), ["10.9.9.9", "30001=32000"]);

        let changed = service("10.0.0.1", 30002);
        let next = Request::default().apply(&sent::merge(&live, &wish(&Rules::example(), &changed).copy), &changed);
        assert_eq!(next["spec"], service("10.9.9.9", 30002)["spec"]);
    }
}
