//! Holds the openings to the evaluator of the specification.

use super::door::Door;
use super::plan::{Facts, openings};
use super::pod_label::EXPOSED;
use super::pod_network::PodNetwork;
use crate::api::{Kind, Object};
use crate::kinds::network_policy::services::Services;
use crate::kinds::network_policy::template::make_room;
use crate::kinds::network_policy::tests::{End, allows, in_super, policies, shipped, synced, tenant_pod, tenants};
use crate::kinds::network_policy::translate;
use crate::translate::Rules;
use crate::translate::json::overlay;
use crate::translate::marks::UID;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

const NETWORK_POLICY: &str = include_str!("../../../../manifests/chart/files/exposed.yaml");
const CILIUMS: [&str; 2] = [
    include_str!("../../../../manifests/chart/files/cilium-exposed.yaml"),
    include_str!("../../../../manifests/chart/files/cilium-ingress-controller.yaml"),
];
const CLIENT: &str = "203.0.113.9";

fn pattern() -> Value {
    serde_saphyr::from_str(NETWORK_POLICY).unwrap()
}

fn set_up(operators: &[Value]) -> Vec<(Kind, Value)> {
    make_room(operators.iter().cloned().chain([pattern()]).map(|it| (Kind::NETWORK_POLICY, it)).collect())
}

fn service(more: Value) -> Value {
    let mut service =
        json!({"spec": {"type": "LoadBalancer", "selector": {"app": "x"}, "ports": [{"port": 443, "targetPort": 80}]}});
    overlay(&mut service, &more);
    service
}

fn pod(uid: &str, address: &str, port: u64) -> Value {
    json!({
        "metadata": {"labels": {"app": "x", "statefulset.kubernetes.io/pod-name": uid}, "annotations": {UID: uid}},
        "spec": {"containers": [{"ports": [{"name": "web", "containerPort": port}]}]},
        "status": {"podIPs": [{"ip": address}]},
    })
}

fn network() -> PodNetwork {
    let node = |range: &str, annotations: Value| {
        let node = json!({"metadata": {"name": "n", "annotations": annotations}, "spec": {"podCIDRs": [range]}});
        PodNetwork::of(&Object::parse(&node.to_string()).unwrap())
    };
    let calicos = json!({"projectcalico.org/IPv4VXLANTunnelAddr": "10.244.1.77", "other": "10.244.1.78"});
    PodNetwork::joined([node("10.244.0.0/24", json!({})), node("10.244.1.0/24", calicos)].iter())
}

fn plan(set_up: &[(Kind, Value)], policies: &[Value], service: &Value, pods: &[Value]) -> Vec<Value> {
    let (tenant, doors) = (&Rules::example().tenant, &Vec::from_iter(Door::of_service("a/s", service, pods)));
    let facts = Facts { tenant, namespace: "a", set_up, network: &network(), doors, policies, pods };
    openings(&facts).into_iter().map(|(_, opening)| opening).collect()
}

fn from(address: &str) -> End {
    End::Address(address.parse().unwrap())
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn an_opening_adds_just_the_exposed_port_as_far_as_the_tenant_allows_and_takes_nothing_away(
        operators in prop_oneof![policies(true, true), policies(true, false)],
        tenants in policies(false, false),
        app in select(vec!["x", "y"]),
    ) {
        let pod = tenant_pod("a", app);
        let (before, copy) = synced(&operators, &tenants, &Services::default(), &pod);
        let after = [before.clone(), plan(&set_up(&operators), &tenants, &service(json!({})), &[])].concat();
        let outside = [CLIENT, "10.1.0.1", "10.2.0.1", "10.244.1.1", "2001:db8::1", "fd00::1"].map(|it| (from(it), true));
        let inside = [from("10.244.1.9"), in_super("other", &pod), in_super("acme", &pod)].map(|it| (it, false));
        let is_closed = !allows(&without_rules(&operators), true, &in_super("acme", &pod), &outside[0].0, ("TCP", 1, ""));
        for (other, is_outside) in outside.iter().chain(&inside) {
            for target in [("TCP", 80, ""), ("TCP", 443, ""), ("UDP", 80, "")] {
                let is_exposed = *is_outside && is_closed && app == "x" && target == ("TCP", 80, "");
                let (was, is) = (allows(&before, true, &copy, other, target), allows(&after, true, &copy, other, target));
                let expected = was || is_exposed && allows(&tenants, true, &pod, other, target);
                // Where the operator opens some pods wholly, the tenant's copy may say less, and the tenant is told.
                let is_uneven = operators.iter().any(|it| it["spec"]["podSelector"] != json!({})) && !tenants.is_empty();
                prop_assert!(is == expected || is_uneven && is == was, "{other:?} {target:?} {was} {is}");
                prop_assert_eq!(allows(&before, false, &copy, other, target), allows(&after, false, &copy, other, target));
            }
        }
    }
}

fn without_rules(policies: &[Value]) -> Vec<Value> {
    let mut policies = policies.to_vec();
    policies.iter_mut().for_each(|policy| policy["spec"]["ingress"] = json!([]));
    policies
}

/// Whether a client reaches port 80, named `web`, of a pod under the shipped template.
fn reaches(policies: &[Value], service: &Value, pods: &[Value], client: &str) -> bool {
    let (all, copy) = synced(&shipped(), policies, &Services::default(), &tenant_pod("a", "x"));
    let all = [all, plan(&set_up(&shipped()), policies, service, pods)].concat();
    allows(&all, true, &copy, &from(client), ("TCP", 80, "web"))
}

#[test]
fn pods_stay_out_and_nodes_and_source_ranges_count_where_a_pod_sees_them() {
    let clients = [CLIENT, "198.51.100.1", "172.16.0.9", "10.244.0.0", "10.244.1.77", "10.244.1.78"];
    let ranged = |policy: &str, balancer: Value| {
        let spec = json!({"externalTrafficPolicy": policy, "loadBalancerSourceRanges": [" 203.0.113.7/24"]});
        json!({"spec": spec, "status": {"loadBalancer": {"ingress": [balancer]}}})
    };
    for (more, expected) in [
        (json!({}), [true, true, true, true, true, false]),
        (json!({"spec": {"externalTrafficPolicy": "Local"}}), [true, true, true, false, false, false]),
        (ranged("Cluster", json!({"ip": "192.0.2.1"})), [true, true, true, true, true, false]),
        (ranged("Local", json!({"ip": "192.0.2.1"})), [true, false, true, false, false, false]),
        (ranged("Local", json!({"hostname": "a"})), [true, true, true, false, false, false]),
        (ranged("Local", json!({"ip": "192.0.2.1", "ipMode": "Proxy"})), [true, true, true, false, false, false]),
    ] {
        assert_eq!(clients.map(|client| reaches(&[], &service(more.clone()), &[], client)), expected, "{more}");
    }
}

#[test]
fn a_name_and_a_number_meet_where_every_pod_agrees() {
    let (one, other) = (pod("a", "10.244.0.5", 80), pod("b", "10.244.0.6", 81));
    for (target, allowed, pods, expected) in [
        (json!("web"), json!(80), vec![one.clone()], true),
        (json!(80), json!("web"), vec![one.clone()], true),
        (json!("web"), json!("web"), vec![], true),
        (json!("web"), json!(81), vec![one.clone()], false),
        (json!("web"), json!(81), vec![one.clone(), other], false),
        (json!("web"), json!("admin"), vec![one], false),
        (json!("web"), json!(81), vec![], false),
    ] {
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": allowed}]}]});
        let mut service = service(json!({}));
        service["spec"]["ports"][0]["targetPort"] = target.clone();
        assert_eq!(reaches(&[tenants(spec)], &service, &pods, CLIENT), expected, "{target} {allowed}");
    }
}

#[test]
fn single_pods_are_selected_by_a_label_of_their_own() {
    let mut ended = pod("c", "10.244.0.5", 80);
    ended["status"]["phase"] = "Succeeded".into();
    let pods = [pod("a", "10.244.0.5", 80), pod("b", "10.244.0.6", 80), ended];
    let slice = json!({"ports": [{"name": "", "port": 80}, {"name": "other", "port": 22}], "endpoints": [{"addresses": ["10.244.0.5"]}]});
    let one = service(json!({"spec": {"selector": {"statefulset.kubernetes.io/pod-name": "a"}}}));
    for door in [Door::of_slice("a/s", &one, &slice, &pods), Door::of_service("a/s", &one, &pods)].map(Option::unwrap) {
        assert_eq!(["a", "b", "c"].map(|uid| door.pods.matches(&json!({EXPOSED: uid}))), [true, false, false]);
        assert_eq!(Vec::from_iter(door.ports.unwrap().iter().map(|it| it.to_value()["port"].take())), [80]);
    }
    assert!(Door::of_slice("a/s", &one, &slice, &pods[1..]).is_none());
}

#[test]
fn ciliums_entities_come_in_where_the_tenant_lets_everybody_in() {
    let kind = Kind::discovered("cilium.io", "v2", "ciliumnetworkpolicies", "CiliumNetworkPolicy");
    let set_up = [set_up(&shipped()), CILIUMS.map(|it| (kind, serde_saphyr::from_str(it).unwrap())).into()].concat();
    let rules = |policies: &[Value], more: Value| {
        let all = plan(&set_up, policies, &service(more), &[]).into_iter().filter(|it| it["kind"] == kind.name());
        Value::from_iter(all.map(|mut it| it["spec"]["ingress"][0].take()))
    };
    let port = |port: &str| json!([{"ports": [{"port": port, "protocol": "TCP"}]}]);
    let exposed = json!({"fromEntities": ["world", "host", "remote-node"], "toPorts": port("80")});
    let proxy = json!({"fromEntities": ["ingress"]});
    let allowing = |rule: Value| [tenants(json!({"podSelector": {}, "ingress": [rule]}))];
    let block = |cidr: &str| json!({"from": [{"ipBlock": {"cidr": cidr}}], "ports": [{"protocol": "TCP"}]});
    for policy in [block("203.0.113.0/24"), json!({"from": [{"namespaceSelector": {}}]})] {
        assert_eq!(rules(&allowing(policy), json!({})), json!([exposed, proxy]));
    }
    let narrowed = json!({"fromEntities": ["ingress"], "toPorts": port("0")});
    assert_eq!(rules(&allowing(block("0.0.0.0/0")), json!({})), json!([exposed, exposed, proxy, narrowed]));
    let ranged = json!({"spec": {"externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["192.0.2.0/24"]}});
    assert_eq!(rules(&[], ranged)[0]["fromEntities"], json!(["host", "remote-node"]));
}

#[test]
fn a_rule_for_outside_clients_gets_no_warning_where_they_can_come_in() {
    let policy = tenants(json!({"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]}));
    let mut set_up = set_up(&shipped());
    for warnings in [0, 1] {
        let desired = translate::desired(&Rules::example(), &set_up, &Services::default(), &policy);
        assert_eq!((desired.removed.len(), &desired.copy["spec"]["ingress"]), (warnings, &Value::Null));
        set_up.pop();
    }
}
