//! Which addresses a write of a Service newly needs, and how reserved ones go into it.

use crate::kinds::service::translate::cluster_ip;
use crate::translate::json::{array, at, find, items, put, retain, text};
use serde_json::{Value, json};

/// The reservation's port that stands for `healthCheckNodePort`.
const HEALTH_CHECK: &str = "syncer-health-check";

/// Where a reserved node port goes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Port(usize),
    HealthCheck,
}

#[derive(Debug, PartialEq)]
pub struct Wish {
    /// The reservation's.
    pub spec: Value,
    pub needs_ip: bool,
    /// Whether the tenant has named any of the addresses itself.
    pub is_explicit: bool,
    /// One for each port of the reservation: `None` if it holds no node port, and is there since a Service needs ports.
    targets: Vec<Option<Target>>,
}

fn node_port(holder: &Value, field: &str) -> Option<u64> {
    holder[field].as_u64().filter(|port| *port > 0)
}

/// `old` is null for a new Service.
pub fn of(service: &Value, old: &Value) -> Option<Wish> {
    let (spec, before) = (&service["spec"], &old["spec"]);
    // An update that leaves the field out keeps what it had.
    let is_headless = spec["clusterIP"] == "None" || before["clusterIP"] == "None";
    let needs_ip = spec["type"] != "ExternalName" && !is_headless && cluster_ip(old).is_none();
    let held = items(&before["ports"]).iter().map(|port| node_port(port, "nodePort"));
    let held = Vec::from_iter(held.chain([node_port(before, "healthCheckNodePort")]).flatten());
    let (is_balancer, ports) = (spec["type"] == "LoadBalancer", items(&spec["ports"]));
    let allocates = spec["type"] == "NodePort" || is_balancer && spec["allocateLoadBalancerNodePorts"] != false;
    // The server gives a port that names no node port the one that it had, unless another has taken that.
    let inherits = |port: &Value| {
        let earlier = find(&before["ports"], "name", &port["name"]).and_then(|port| node_port(port, "nodePort"));
        earlier.is_some() && ports.iter().all(|other| node_port(other, "nodePort") != earlier)
    };
    let is_new = |port: &Value| match node_port(port, "nodePort") {
        Some(named) => (is_balancer || spec["type"] == "NodePort") && !held.contains(&named),
        None => allocates && !inherits(port),
    };

    let (mut reserved, mut targets) = (Vec::new(), Vec::new());
    for (index, port) in ports.iter().enumerate().filter(|(_, port)| needs_ip || is_new(port)) {
        let mut plain: Value = ["name", "port", "protocol"].into_iter().map(|it| (it, port[it].clone())).collect();
        put(&mut plain, "nodePort", node_port(port, "nodePort").filter(|_| is_new(port)).into());
        reserved.push(plain);
        targets.push(is_new(port).then_some(Target::Port(index)));
    }
    let check = node_port(spec, "healthCheckNodePort");
    let is_new_check = check.map_or(node_port(before, "healthCheckNodePort").is_none(), |it| !held.contains(&it));
    if is_balancer && spec["externalTrafficPolicy"] == "Local" && is_new_check {
        let port = (1..=u16::MAX).find(|number| ports.iter().all(|port| port["port"] != *number));
        // Beside another port, each needs a name.
        reserved
            .iter_mut()
            .filter(|port| text(&port["name"]).is_empty())
            .for_each(|port| port["name"] = "first".into());
        reserved.push(json!({"name": HEALTH_CHECK, "port": port, "nodePort": check}));
        targets.push(Some(Target::HealthCheck));
    }

    let has_node_ports = targets.iter().any(Option::is_some);
    let is_explicit =
        needs_ip && cluster_ip(service).is_some() || reserved.iter().any(|port| port["nodePort"].is_u64());
    let mut reservation = json!({"type": if has_node_ports { "NodePort" } else { "ClusterIP" }, "ports": reserved});
    for field in ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"].into_iter().filter(|_| needs_ip) {
        put(&mut reservation, field, spec[field].clone());
    }
    (needs_ip || has_node_ports).then_some(Wish { spec: reservation, needs_ip, is_explicit, targets })
}

/// How much of a reservation a Service takes. The tenant's ranges need not hold all of it.
#[derive(Clone, Copy)]
pub struct Portion {
    pub ips: usize,
    pub node_ports: bool,
}

impl Portion {
    /// The best first.
    pub const ALL: [Self; 4] = [
        Self { ips: 2, node_ports: true },
        Self { ips: 1, node_ports: true },
        Self { ips: 0, node_ports: true },
        Self { ips: 1, node_ports: false },
    ];
}

impl Wish {
    /// The `spec` of the tenant's Service, with a portion of the addresses in the reservation's `held` spec.
    pub fn granted(&self, spec: &Value, held: &Value, portion: Portion) -> Value {
        let mut spec = spec.clone();
        let ips = Vec::from_iter(items(&held["clusterIPs"]).iter().take(portion.ips).cloned());
        if let Some(first) = ips.first().filter(|_| self.needs_ip && ips.len() >= items(&spec["clusterIPs"]).len()) {
            put(&mut spec, "clusterIP", first.clone());
            put(&mut spec, "clusterIPs", ips.into());
        }
        for (target, port) in self.targets.iter().zip(items(&held["ports"])).filter(|_| portion.node_ports) {
            let (holder, field) = match target {
                Some(Target::Port(index)) => (array(at(&mut spec, "ports")).get_mut(*index), "nodePort"),
                Some(Target::HealthCheck) => (Some(&mut spec), "healthCheckNodePort"),
                None => continue,
            };
            holder.into_iter().for_each(|holder| put(holder, field, port["nodePort"].clone()));
        }
        spec
    }

    /// The spec of a Service that asks the tenant for just the addresses that [`Self::granted`] adds.
    pub fn trial(&self, held: &Value, portion: Portion) -> Value {
        let all = (0..self.targets.len()).zip(&self.targets).map(|(index, it)| it.map(|_| Target::Port(index)));
        let itself = Self { spec: Value::Null, targets: all.collect(), ..*self };
        itself.granted(&self.spec, held, portion)
    }
}

/// Lets go of the port that stands for `healthCheckNodePort`: no update can move a number between the two.
pub fn drop_health_check(reservation: &mut Value) {
    retain(at(reservation, "spec"), "ports", |port| port["name"] != HEALTH_CHECK);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(spec: Value) -> Value {
        json!({"spec": spec})
    }

    /// The spec after a super cluster has given out 10.0.0.9, and node ports from 31000 on.
    fn outcome(new: Value, old: Value) -> Option<Value> {
        let wish = of(&service(new.clone()), &service(old))?;
        let mut held = wish.spec.clone();
        held["clusterIPs"] = json!([held["clusterIP"].as_str().unwrap_or("10.0.0.9")]);
        for (port, number) in array(&mut held["ports"]).iter_mut().zip(31000..) {
            port["nodePort"] = node_port(port, "nodePort").unwrap_or(number).into();
        }
        Some(wish.granted(&new, &held, Portion::ALL[0]))
    }

    #[test]
    fn what_needs_no_address_reserves_none() {
        let ports = json!([{"name": "a", "port": 80, "nodePort": 30001}]);
        let old = json!({"type": "NodePort", "clusterIP": "10.0.0.1", "ports": ports});
        for (new, old) in [
            (json!({"type": "ExternalName"}), Value::Null),
            (json!({"type": "ClusterIP", "clusterIP": "None"}), Value::Null),
            (json!({"type": "ClusterIP"}), json!({"type": "ClusterIP", "clusterIP": "None"})),
            (old.clone(), old.clone()),
            (json!({"type": "NodePort", "ports": [{"name": "a", "port": 81}]}), old.clone()),
            (json!({"type": "ClusterIP", "clusterIP": "10.0.0.1", "ports": ports}), old),
        ] {
            assert_eq!(outcome(new.clone(), old), None, "{new}");
        }
    }

    #[test]
    fn a_load_balancer_gets_all_three_sorts_of_address() {
        let new = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": [{"port": 1}]});
        let granted = outcome(new.clone(), Value::Null).unwrap();
        assert_eq!(granted["ports"], json!([{"port": 1, "nodePort": 31000}]));
        assert_eq!((&granted["clusterIP"], &granted["healthCheckNodePort"]), (&json!("10.0.0.9"), &json!(31001)));
        let ports = &of(&service(new), &Value::Null).unwrap().spec["ports"];
        assert_eq!((&ports[0]["name"], &ports[1]["port"]), (&json!("first"), &json!(2)));
    }

    #[test]
    fn an_update_reserves_only_what_it_adds() {
        let kept = json!({"name": "a", "port": 80, "nodePort": 30001});
        let old = json!({"type": "NodePort", "clusterIP": "10.0.0.1", "ports": [kept]});
        let mut new = old.clone();
        new["ports"] = json!([kept, {"name": "b", "port": 81}]);
        let granted = outcome(new, old).unwrap();
        assert_eq!(granted["ports"], json!([kept, {"name": "b", "port": 81, "nodePort": 31000}]));
        assert_eq!(granted["clusterIP"], "10.0.0.1");
    }
}
