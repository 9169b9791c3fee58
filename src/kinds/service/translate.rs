//! Services. A copy asks for the tenant's addresses, and takes others where it must.

mod balancer;

pub use balancer::{CLOSED, RANGES_ANNOTATION, is_served_by_tenant};

use crate::api::Kind;
use crate::translate::json::{array, at, each_mut, is_blank, items, put, take, text};
use crate::translate::marks::CLUSTER_IP;
use crate::translate::pieces::Splitting;
use crate::translate::sent::Sent;
use crate::translate::{Desired, Rules, marks, sent};
use balancer::is_balancer;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// On the tenant's dual-stack Service: as [`CLUSTER_IP`], for the second ClusterIP.
pub const SECOND_CLUSTER_IP: &str = "syncer.internal/second-cluster-ip";
/// On the tenant's Service: `OWN=WORKING,...` for each node port that differs.
pub const NODE_PORTS: &str = "syncer.internal/node-ports";
/// On a copy whose original is IPv6 first, whichever family the super cluster could give.
const FAMILY: &str = "syncer.internal/ip-family";

const IPV4: &str = "IPv4";
const IPV6: &str = "IPv6";

/// A load balancer never arrives without its limits.
pub const SPLITTING: Splitting = Splitting {
    needs: |piece, other| piece.is_spec(&["type"]) && !other.is_label() && !other.is_spec(&["selector", "ports"]),
    limits: balancer::limits,
    ..Splitting::LOOSE
};

/// The copy that is to replace `live`, without the addresses that a cluster allocates. [`Request::apply`] adds those.
pub fn desired(rules: &Rules, original: &Value, live: Option<&Value>) -> Desired {
    let mut copy = marks::draft(&rules.tenant, Kind::SERVICE, original);
    let mut removed = Vec::new();
    if own_family(original) == Some(IPV6) {
        put(at(&mut copy, "metadata/annotations"), FAMILY, IPV6.into());
    }
    let spec = at(&mut copy, "spec");
    if !items(&take(spec, "externalIPs")).is_empty() {
        removed
            .push("The addresses in spec.externalIPs get no traffic: they could capture other tenants' traffic".into());
        // They were all that made the Service external, and no other may have this field.
        if spec["type"] == "ClusterIP" {
            take(spec, "externalTrafficPolicy");
        }
    }
    // A server stores this for an ExternalName and shows it to a watch, but hides it in every other answer.
    if spec["type"] == "ExternalName" {
        take(spec, "internalTrafficPolicy");
    }
    let headless = is_headless(original);
    for field in ["clusterIP", "clusterIPs", "ipFamilies", "healthCheckNodePort"] {
        take(spec, field);
    }
    if headless {
        put(spec, "clusterIP", "None".into());
    }
    // Sealed with its node ports, so that a change of theirs counts, and compared without them.
    if is_balancer(original) {
        let screened = balancer::screen(&rules.policy, copy, live);
        copy = screened.copy;
        removed.extend(screened.removed);
    } else {
        removed.extend(rules.policy.screen_annotations(&mut copy, |_| true));
        sent::seal_all(&mut copy);
    }
    each_mut(&mut copy, "spec/ports/*", &mut |port| drop(take(port, "nodePort")));
    Desired { copy, removed }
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

fn family_of(ip: &str) -> &'static str {
    if ip.contains(':') { IPV6 } else { IPV4 }
}

fn other_family(family: &str) -> &'static str {
    if family == IPV6 { IPV4 } else { IPV6 }
}

/// The Service's first family. An ExternalName has none.
fn own_family(service: &Value) -> Option<&str> {
    service["spec"]["ipFamilies"][0].as_str().or(cluster_ip(service).map(family_of))
}

/// The ClusterIP of this family that worked when the syncer last looked, else the Service's own.
fn working_ip_in<'a>(service: &'a Value, family: &str) -> Option<&'a str> {
    let (annotations, own) = (&service["metadata"]["annotations"], &service["spec"]["clusterIPs"]);
    let known = [working_ip(service), annotations[SECOND_CLUSTER_IP].as_str(), cluster_ip(service), own[1].as_str()];
    known.into_iter().flatten().find(|ip| family_of(ip) == family).filter(|_| cluster_ip(service).is_some())
}

/// Whether the original's ClusterIP is of another family than when its copy was made.
fn has_changed_family(original: &Value, desired: &Value, copy: &Value) -> bool {
    let (Some(own), Some(working)) = (cluster_ip(original), cluster_ip(copy)) else { return false };
    let [asked, asked_before] = [desired, copy].map(|service| &service["metadata"]["annotations"][FAMILY]);
    // A copy may be older than the mark, and then it keeps the address that clients have been told.
    let may_be_older = asked_before.is_null() && working_ip(original) == Some(working);
    family_of(own) != family_of(working) && asked != asked_before && !may_be_older
}

/// Whether only a new copy can match the original, which got there through changes of type that the syncer
/// did not see. No single update turns a ClusterIP on or off, or changes its family or a load balancer's class.
pub fn needs_new_copy(original: &Value, desired: &Value, copy: &Value) -> bool {
    // As sent, since a webhook may have chosen the copy's.
    let class = |service| Sent::of(service).parts.remove("/spec/loadBalancerClass");
    is_headless(original) && cluster_ip(copy).is_some()
        || is_headless(copy) && cluster_ip(original).is_some()
        || has_changed_family(original, desired, copy)
        || is_balancer(original) && is_balancer(copy) && class(desired) != class(copy)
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

/// The ClusterIPs and node ports that a copy holds, or that an original's copy should.
pub fn working_addresses(service: &Value) -> BTreeSet<String> {
    let spec = &service["spec"];
    let ports = items(&spec["ports"]).iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    let ports = ports.filter_map(Value::as_u64).map(|own| working_port(service, own).to_string());
    let ips = [IPV4, IPV6].into_iter().filter_map(|family| working_ip_in(service, family));
    ports.chain(ips.map(str::to_owned)).collect()
}

/// Which addresses a write asks for: those that worked before, else the tenant's own, less the refused ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    refused_family: bool,
    refused_ip: bool,
    refused_second_ip: bool,
    /// By the tenant's numbers.
    refused_ports: BTreeSet<u64>,
}

impl Request {
    /// The request for the very ClusterIP that worked before, even if it is of the other family.
    pub fn pinned(original: &Value) -> Self {
        Self { refused_family: working_ip(original).map(family_of) != own_family(original), ..Self::default() }
    }

    /// The ClusterIP that a new copy asks for.
    pub fn first_ip<'a>(&self, original: &'a Value) -> Option<&'a str> {
        working_ip_in(original, self.family(original)?).filter(|_| !self.refused_ip)
    }

    fn family<'a>(&self, original: &'a Value) -> Option<&'a str> {
        own_family(original).map(|own| if self.refused_family { other_family(own) } else { own })
    }

    /// Fills in the addresses that `body` does not have yet, as far as its own type allows them.
    pub fn apply(&self, body: &Value, original: &Value) -> Value {
        let mut body = body.clone();
        let spec = at(&mut body, "spec");
        if spec["type"] != "ExternalName" {
            self.fill_ips(spec, original);
            self.fill_ports(spec, original);
        }
        body
    }

    /// Only the first family is named: the server adds or drops the second as `ipFamilyPolicy` says.
    fn fill_ips(&self, spec: &mut Value, original: &Value) {
        let Some(family) = self.family(original) else { return };
        let is_dual = matches!(text(&spec["ipFamilyPolicy"]), "PreferDualStack" | "RequireDualStack");
        // A ClusterIP settles the family for good, and a headless Service can change it.
        if matches!(text(&spec["clusterIP"]), "" | "None") && spec["ipFamilies"][0] != family {
            // A dual-stack Service may not lose a family.
            let has_both = is_dual && items(&spec["ipFamilies"]).len() > 1;
            put(spec, "ipFamilies", if has_both { json!([family, other_family(family)]) } else { json!([family]) });
        }
        if let Some(ip) = self.first_ip(original).filter(|_| text(&spec["clusterIP"]).is_empty()) {
            put(spec, "clusterIP", ip.into());
            put(spec, "clusterIPs", json!([ip]));
        }
        if let [first] = items(&spec["clusterIPs"])
            && first != "None"
            && is_dual
            && !(self.refused_family || self.refused_second_ip || self.refused_ip)
            && let Some(second) = working_ip_in(original, other_family(family_of(text(first))))
        {
            array(at(spec, "clusterIPs")).push(second.into());
        }
    }

    fn fill_ports(&self, spec: &mut Value, original: &Value) {
        let fill = |holder: &mut Value, field: &str, wanted: &Value| {
            let own = wanted[field].as_u64().filter(|own| !self.refused_ports.contains(own));
            if let Some(own) = own.filter(|_| holder[field].is_null()) {
                put(holder, field, working_port(original, own).into());
            }
        };
        let (wanted, balances) = (&original["spec"], spec["type"] == "LoadBalancer");
        if balances || spec["type"] == "NodePort" {
            let mut ports = items(&wanted["ports"]).iter();
            each_mut(spec, "ports/*", &mut |port| fill(port, "nodePort", ports.next().unwrap_or(&Value::Null)));
        }
        if balances && spec["externalTrafficPolicy"] == "Local" {
            fill(spec, "healthCheckNodePort", wanted);
        }
    }

    /// What to ask for after this refusal, if it was about an address.
    pub fn after(&self, refusal: &str, original: &Value) -> Option<Self> {
        let (mut next, spec) = (self.clone(), &original["spec"]);
        // Either family can be a copy's second. The allocator names the address that it refuses, and not its place.
        let ips = [IPV4, IPV6].into_iter().filter_map(|family| working_ip_in(original, family));
        let mut seconds = ips.filter(|ip| Some(*ip) != self.first_ip(original));
        let names_second =
            refusal.contains("spec.clusterIPs[1]") || seconds.any(|ip| refusal.contains(&format!("IP {ip}:")));
        if refusal.contains("spec.ipFamilies") {
            next.refused_family = true;
        } else if names_second && !self.refused_second_ip {
            next.refused_second_ip = true;
        } else {
            next.refused_ip |= refusal.contains("spec.clusterIP");
        }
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

/// The values of [`CLUSTER_IP`], [`SECOND_CLUSTER_IP`] and [`NODE_PORTS`] that the original should have.
pub fn differences(original: &Value, copy: &Value) -> [(&'static str, Option<String>); 3] {
    let ip = cluster_ip(copy).filter(|ip| Some(*ip) != cluster_ip(original)).map(str::to_owned);
    let (own, working) = (&original["spec"], &copy["spec"]);
    let own_ips = items(&own["clusterIPs"]);
    let second_ip = working["clusterIPs"].get(1).filter(|ip| own_ips.len() > 1 && !own_ips.contains(ip));
    let ports = items(&own["ports"])
        .iter()
        .zip(items(&working["ports"]))
        .map(|(own, working)| (&own["nodePort"], &working["nodePort"]));
    let ports: Vec<String> = ports
        .chain([(&own["healthCheckNodePort"], &working["healthCheckNodePort"])])
        .filter(|(own, working)| own != working && own.is_number() && working.is_number())
        .map(|(own, working)| format!("{own}={working}"))
        .collect();
    [
        (CLUSTER_IP, ip),
        (SECOND_CLUSTER_IP, second_ip.map(|ip| text(ip).to_owned())),
        (NODE_PORTS, (!ports.is_empty()).then(|| ports.join(","))),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(ip: &str, node_port: u16) -> Value {
        let ports = json!([{"port": 80, "nodePort": node_port}]);
        json!({"spec": {"type": "NodePort", "clusterIP": ip, "clusterIPs": [ip], "ipFamilies": [family_of(ip)], "ports": ports}})
    }

    #[test]
    fn a_body_gets_only_the_addresses_that_its_own_type_allows() {
        let mut original = service("10.0.0.1", 30001);
        original["spec"]["healthCheckNodePort"] = 30002.into();
        for (kind, policy, expected) in [
            ("ExternalName", "", [false, false, false]),
            ("ClusterIP", "", [true, false, false]),
            ("NodePort", "Local", [true, true, false]),
            ("LoadBalancer", "Cluster", [true, true, false]),
            ("LoadBalancer", "Local", [true, true, true]),
        ] {
            let body = json!({"spec": {"type": kind, "externalTrafficPolicy": policy, "ports": [{"port": 80}]}});
            let spec = &Request::default().apply(&body, &original)["spec"];
            let filled = [&spec["clusterIP"], &spec["ports"][0]["nodePort"], &spec["healthCheckNodePort"]];
            assert_eq!(filled.map(|address| !address.is_null()), expected, "{kind} {policy}");
        }
    }

    #[test]
    fn a_refused_address_does_not_cost_the_family_and_a_refused_family_not_the_other_address() {
        let spec = json!({
            "clusterIP": "fd00::1", "clusterIPs": ["fd00::1", "10.0.0.1"],
            "ipFamilies": [IPV6, IPV4], "ipFamilyPolicy": "PreferDualStack",
        });
        let original = json!({"spec": spec});
        for (refusal, expected) in [
            ("spec.clusterIPs: Invalid value: failed to allocate IP fd00::1: taken", json!([[IPV6], null])),
            ("spec.clusterIPs: Invalid value: failed to allocate IP 10.0.0.1: taken", json!([[IPV6], ["fd00::1"]])),
            ("spec.clusterIPs[1]: Invalid value: IPv4 is not configured", json!([[IPV6], ["fd00::1"]])),
            ("spec.ipFamilies[0]: Invalid value: not configured", json!([[IPV4], ["10.0.0.1"]])),
        ] {
            let request = Request::default().after(refusal, &original).unwrap();
            let spec = &request.apply(&desired(&Rules::example(), &original, None).copy, &original)["spec"];
            assert_eq!(json!([spec["ipFamilies"], spec["clusterIPs"]]), expected, "{refusal}");
        }
    }

    #[test]
    fn only_the_tenants_change_of_family_costs_a_copy_its_address() {
        let target = |original: &Value| desired(&Rules::example(), original, None).copy;
        let copy_of = |original: &Value, at: &Value| Request::default().apply(&target(original), at);
        let (four, mut six) = (service("10.0.0.1", 30001), service("fd00::1", 30001));
        assert!(needs_new_copy(&six, &target(&six), &copy_of(&four, &four)));
        assert!(needs_new_copy(&four, &target(&four), &copy_of(&six, &six)));
        assert!(!needs_new_copy(&six, &target(&six), &copy_of(&six, &four)), "the super cluster has no IPv6");

        six["metadata"]["annotations"][CLUSTER_IP] = "10.0.0.1".into();
        assert!(!needs_new_copy(&six, &target(&six), &copy_of(&four, &four)), "the copy is older than the mark");
        assert_eq!(Request::pinned(&six).first_ip(&six), Some("10.0.0.1"));
    }

    #[test]
    fn each_refused_address_is_given_up_alone() {
        let original = service("10.0.0.1", 30001);
        let copy = desired(&Rules::example(), &original, None).copy;
        assert_eq!(Request::default().apply(&copy, &original)["spec"], original["spec"]);
        let second = Request::default().after("spec.clusterIPs: Invalid value", &original).unwrap();
        assert_eq!(
            second.apply(&copy, &original)["spec"],
            json!({"type": "NodePort", "ipFamilies": [IPV4], "ports": [{"port": 80, "nodePort": 30001}]})
        );
        assert_eq!(second.after("spec.clusterIPs: Invalid value", &original), None);
        assert_eq!(Request::default().after("exceeded quota", &original), None);
    }

    #[test]
    fn a_node_port_that_worked_is_asked_for_again_and_a_refused_one_costs_no_other() {
        let ports = json!([{"nodePort": 30001}, {"nodePort": 3000}, {"nodePort": 30003}]);
        let original = json!({"metadata": {"annotations": {NODE_PORTS: "junk,30001=31000"}}, "spec": {"type": "NodePort", "ports": ports}});
        let request = Request::default().after("spec.ports[2].nodePort: Invalid value", &original).unwrap();
        let body = request.apply(&desired(&Rules::example(), &original, None).copy, &original);
        assert_eq!(body["spec"]["ports"], json!([{"nodePort": 31000}, {"nodePort": 3000}, {}]));
    }

    #[test]
    fn only_the_tenants_change_of_class_replaces_a_load_balancer() {
        let balancer = |class: Value| json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": class}});
        let target = |original: &Value| desired(&Rules::example(), original, None).copy;
        let (first, second) = (balancer("a".into()), balancer("b".into()));
        let mut copy = target(&first);
        copy["spec"]["loadBalancerClass"] = "the webhook's".into();
        assert!(!needs_new_copy(&first, &target(&first), &copy));
        assert!(needs_new_copy(&second, &target(&second), &copy));
    }

    #[test]
    fn other_addresses_are_no_reason_to_write_but_a_changed_node_port_is() {
        let original = service("10.0.0.1", 30001);
        let target = desired(&Rules::example(), &original, None).copy;
        let live = Request::default().apply(&target, &service("10.9.9.9", 32000));
        assert_eq!(sent::merge(&live, &target), live);
        assert_eq!(
            differences(&original, &live).map(|(_, value)| value.unwrap_or_default()),
            ["10.9.9.9", "", "30001=32000"]
        );

        let changed = service("10.0.0.1", 30002);
        let next =
            Request::default().apply(&sent::merge(&live, &desired(&Rules::example(), &changed, None).copy), &changed);
        assert_eq!(next["spec"], service("10.9.9.9", 30002)["spec"]);
    }

    #[test]
    fn a_load_balancer_never_arrives_without_its_limits() {
        let spec = json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"], "selector": {"a": "b"}});
        let (live, next) =
            (json!({"spec": {}}), json!({"metadata": {"annotations": {"lb/internal": ""}}, "spec": spec}));
        let expected = ["/spec/loadBalancerSourceRanges", "/spec/type", "/metadata/annotations/lb~1internal"];
        assert_eq!(SPLITTING.brought_by(&live, &next, "/spec/type"), expected);
        assert_eq!(SPLITTING.brought_by(&live, &next, "/spec/selector"), ["/spec/selector"]);
    }
}
