//! Services. A copy asks for the tenant's addresses, and takes others where it must.

use super::json::{at, each_mut, items, put, take, text};
use super::{Rules, Wish, marks, sent};
use crate::api::Kind;
use serde_json::Value;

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

/// Whether only a new copy can match the original, as no update turns a ClusterIP on or off.
pub fn needs_new_copy(original: &Value, copy: &Value) -> bool {
    is_headless(original) && cluster_ip(copy).is_some() || is_headless(copy) && cluster_ip(original).is_some()
}

/// Which of the tenant's addresses a write still asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub cluster_ip: bool,
    pub node_ports: bool,
}

impl Request {
    pub const ALL: Self = Self { cluster_ip: true, node_ports: true };

    /// Fills in the addresses that `body` does not have yet.
    pub fn apply(self, body: &Value, original: &Value) -> Value {
        let (mut body, wanted) = (body.clone(), &original["spec"]);
        let spec = at(&mut body, "spec");
        if let Some(ip) = working_ip(original).filter(|_| self.cluster_ip && text(&spec["clusterIP"]).is_empty()) {
            put(spec, "clusterIP", ip.into());
            if Some(ip) == cluster_ip(original) {
                put(spec, "clusterIPs", wanted["clusterIPs"].clone());
            }
        }
        if self.node_ports {
            let fill = |holder: &mut Value, field: &str, wanted: &Value| {
                if holder[field].is_null() {
                    put(holder, field, wanted[field].clone());
                }
            };
            let mut ports = items(&wanted["ports"]).iter();
            each_mut(spec, "ports/*", &mut |port| fill(port, "nodePort", ports.next().unwrap_or(&Value::Null)));
            fill(spec, "healthCheckNodePort", wanted);
        }
        body
    }

    /// What to ask for after this refusal, if it was about an address.
    pub fn after(self, refusal: &str) -> Option<Self> {
        let about = |fields: &[&str]| fields.iter().any(|field| refusal.contains(field));
        let next = Self {
            cluster_ip: self.cluster_ip && !about(&["spec.clusterIP", "spec.ipFamilies"]),
            node_ports: self.node_ports && !about(&["].nodePort", "spec.healthCheckNodePort", "HealthCheck NodePort"]),
        };
        (next != self).then_some(next)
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
        assert_eq!(Request::ALL.apply(&copy, &original)["spec"], original["spec"]);
        let second = Request::ALL.after("spec.clusterIPs: Invalid value").unwrap();
        assert_eq!(second.apply(&copy, &original)["spec"], json!({"ports": [{"port": 80, "nodePort": 30001}]}));
        assert_eq!(second.after("spec.clusterIPs: Invalid value"), None);
        assert_eq!(Request::ALL.after("exceeded quota"), None);
    }

    #[test]
    fn other_addresses_are_no_reason_to_write_but_a_changed_node_port_is() {
        let original = service("10.0.0.1", 30001);
        let wished = wish(&Rules::example(), &original).copy;
        let live = Request::ALL.apply(&wished, &service("10.9.9.9", 32000));
        assert_eq!(sent::merge(&live, &wished), live);
        assert_eq!(differences(&original, &live).map(|(_, value)| value.unwrap()), ["10.9.9.9", "30001=32000"]);

        let changed = service("10.0.0.1", 30002);
        let next = Request::ALL.apply(&sent::merge(&live, &wish(&Rules::example(), &changed).copy), &changed);
        assert_eq!(next["spec"], service("10.9.9.9", 30002)["spec"]);
    }
}
