//! Holds the translation to an evaluator of the specification, which shares no code with it.

use super::services::Services;
use super::template::{ISOLATED, for_isolated, make_room};
use super::{isolation, translate};
use crate::api::Kind;
use crate::translate::Rules;
use crate::translate::json::{fields, items, put, text};
use crate::translate::marks::{TENANT, label_key};
use ipnet::IpNet;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use std::net::IpAddr;

const NAME: &str = "kubernetes.io/metadata.name";
const SHIPPED: &str = include_str!("../../../manifests/chart/files/namespace-template.yaml");

/// One end of a connection, as one cluster sees it.
#[derive(Clone, Debug)]
pub(super) enum End {
    Pod { namespace: Value, labels: Value },
    Address(IpAddr),
}

/// Protocol, number, and the name that the target has for it.
type Target = (&'static str, u64, &'static str);

fn selects(selector: &Value, labels: &Value) -> bool {
    fields(&selector["matchLabels"]).all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(|it| {
            let value = labels.get(text(&it["key"]));
            let is_in = value.is_some_and(|value| items(&it["values"]).contains(value));
            [("In", is_in), ("NotIn", !is_in), ("Exists", value.is_some()), ("DoesNotExist", value.is_none())]
                .contains(&(text(&it["operator"]), true))
        })
}

fn is_peer(peer: &Value, home: &Value, other: &End) -> bool {
    let range = |cidr: &Value| text(cidr).parse::<IpNet>().unwrap();
    match (other, peer.get("ipBlock")) {
        (End::Address(address), Some(block)) => {
            range(&block["cidr"]).contains(address)
                && !items(&block["except"]).iter().any(|it| range(it).contains(address))
        }
        (End::Pod { namespace, labels }, None) => {
            peer.get("namespaceSelector").map_or(namespace[NAME] == home[NAME], |it| selects(it, namespace))
                && selects(&peer["podSelector"], labels)
        }
        _ => false,
    }
}

/// Whether the policies of a pod's namespace let it have this connection.
pub(super) fn allows(
    policies: &[Value],
    is_ingress: bool,
    pod: &End,
    other: &End,
    (protocol, number, name): Target,
) -> bool {
    let End::Pod { namespace, labels } = pod else { unreachable!() };
    let (word, field, peers) = if is_ingress { ("Ingress", "ingress", "from") } else { ("Egress", "egress", "to") };
    let specs = policies.iter().map(|it| &it["spec"]);
    let specs = Vec::from_iter(
        specs.filter(|it| items(&it["policyTypes"]).contains(&word.into()) && selects(&it["podSelector"], labels)),
    );
    let is_port = |it: &Value| {
        let is_in_range = it["port"]
            .as_u64()
            .is_some_and(|first| (first..=it["endPort"].as_u64().unwrap_or(first)).contains(&number));
        it["protocol"].as_str().unwrap_or("TCP") == protocol
            && (it["port"].is_null() || it["port"] == name || is_in_range)
    };
    let any = |list: &Value, fits: &dyn Fn(&Value) -> bool| items(list).is_empty() || items(list).iter().any(fits);
    let mut rules = specs.iter().flat_map(|spec| items(&spec[field]));
    specs.is_empty()
        || rules.any(|rule| any(&rule["ports"], &is_port) && any(&rule[peers], &|it| is_peer(it, namespace, other)))
}

pub(super) fn tenant_pod(namespace: &str, app: &str) -> End {
    End::Pod { namespace: json!({NAME: namespace, "team": namespace}), labels: json!({"app": app}) }
}

pub(super) fn in_super(tenant: &str, pod: &End) -> End {
    let End::Pod { namespace, labels } = pod else { return pod.clone() };
    let mut hashed = Value::from_iter(fields(namespace).map(|(key, value)| (label_key(key), value.clone())));
    (hashed[NAME], hashed[TENANT]) = (format!("{tenant}--{}", text(&namespace[NAME])).into(), tenant.into());
    End::Pod { namespace: hashed, labels: labels.clone() }
}

fn platform_pod(namespace: &str, labels: Value) -> End {
    End::Pod { namespace: json!({NAME: namespace, "team": "a"}), labels }
}

/// The policies in the super namespace of `a`, and the copy of its pod.
pub(super) fn synced(operators: &[Value], tenants: &[Value], services: &Services, pod: &End) -> (Vec<Value>, End) {
    let mut set_up = make_room(operators.iter().map(|it| (Kind::NETWORK_POLICY, it.clone())).collect());
    set_up.extend(for_isolated(&[]).into_iter().filter(|_| operators.is_empty()));
    set_up.iter_mut().for_each(|(_, it)| translate::allow_cluster_ips(it, &Rules::example().tenant, services));
    let copies = tenants.iter().map(|it| translate::desired(&Rules::example(), &set_up, services, it).copy);
    let End::Pod { namespace, mut labels } = in_super("acme", pod) else { unreachable!() };
    let reaches = Vec::from_iter(tenants.iter().map(|it| isolation::reach(&it["spec"])));
    let isolated = isolation::under(reaches.iter(), &labels);
    put(&mut labels, ISOLATED, isolated.into());
    (set_up.iter().map(|(_, it)| it.clone()).chain(copies).collect(), End::Pod { namespace, labels })
}

fn selectors(key: &'static str, values: [&'static str; 2]) -> impl Strategy<Value = Value> {
    let expression = move |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    select(vec![
        json!({}),
        json!({"matchLabels": {key: values[0]}}),
        expression("In", &values),
        expression("NotIn", &values[..1]),
        expression("Exists", &[]),
        expression("DoesNotExist", &[]),
    ])
}

pub(super) fn policies(is_operators: bool, are_for_all_pods: bool) -> impl Strategy<Value = Vec<Value>> {
    let names = if is_operators { ["platform", "acme--b"] } else { ["a", "b"] };
    let namespaces =
        prop_oneof![selectors(NAME, names), selectors(TENANT, ["acme", "other"]), selectors("team", ["a", "b"])];
    let pods = (of(namespaces), of(selectors("app", ["x", "y"]))).prop_map(|selectors| match selectors {
        (None, pods) => json!({"podSelector": pods.unwrap_or(json!({}))}),
        (Some(namespaces), None) => json!({"namespaceSelector": namespaces}),
        (Some(namespaces), Some(pods)) => json!({"namespaceSelector": namespaces, "podSelector": pods}),
    });
    let blocks = select(vec![
        json!({"cidr": "0.0.0.0/0"}),
        json!({"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}),
        json!({"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}),
        json!({"cidr": "10.1.0.9/16"}),
        json!({"cidr": "::/0", "except": ["fd00::/8"]}),
    ]);
    let peers = vec(prop_oneof![2 => pods, 1 => blocks.prop_map(|block| json!({"ipBlock": block}))], 0..3);
    let ports = vec![
        json!({"port": 80}),
        json!({"port": 80, "endPort": 90}),
        json!({"port": 85, "endPort": 443}),
        json!({"protocol": "UDP"}),
        json!({"protocol": "TCP"}),
    ];
    let rules = vec((peers, vec(select(ports), 0..3)), 0..3).boxed();
    let selected = if are_for_all_pods { Just(json!({})).boxed() } else { selectors("app", ["x", "y"]).boxed() };
    let types = select(vec![json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    let policy = (selected, types, rules.clone(), rules).prop_map(|(pods, types, ingress, egress)| {
        let rules = |rules: Vec<_>, field: &str| Value::from_iter(rules.into_iter().map(|(peers, ports)| json!({field: peers, "ports": ports})));
        let spec = json!({"podSelector": pods, "policyTypes": types, "ingress": rules(ingress, "from"), "egress": rules(egress, "to")});
        json!({"metadata": {"name": "p", "namespace": "a"}, "spec": spec})
    });
    vec(policy, 0..3)
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_connection_is_allowed_exactly_when_tenant_and_operator_both_allow_it(
        operators in prop_oneof![policies(true, true), policies(true, false)],
        tenants in policies(false, false),
        app in select(vec!["x", "y", "z"]),
    ) {
        let pod = tenant_pod("a", app);
        let (all, copy) = synced(&operators, &tenants, &Services::default(), &pod);
        // Where the operator treats some of a policy's pods differently, the tenant is told that it may get less.
        let set_up = make_room(operators.iter().map(|it| (Kind::NETWORK_POLICY, it.clone())).collect());
        let is_uneven = tenants.iter().any(|it| {
            let told = translate::desired(&Rules::example(), &set_up, &Services::default(), it).removed;
            !told.is_empty() && operators.iter().any(|it| it["spec"]["podSelector"] != json!({}))
        });
        // Each other end as the tenant sees it, and as it is.
        let own = [tenant_pod("a", "x"), tenant_pod("a", "z"), tenant_pod("b", "x"), tenant_pod("b", "y")];
        let mut others = Vec::from_iter(own.map(|it| (vec![it.clone()], in_super("acme", &it))));
        let address = |address: &str| End::Address(address.parse().unwrap());
        others.extend(["8.8.8.8", "10.1.0.1", "10.2.0.1", "2001:db8::1", "fd00::1"].map(|it| (vec![address(it)], address(it))));
        // Of the test's blocks, only the whole internet has both of these.
        others.push((vec![address("8.8.8.8"), address("10.1.0.1")], platform_pod("platform", json!({"app": "x"}))));
        // A neighbour is nothing that the tenant can name.
        others.push((vec![address("fd00::1")], in_super("other", &tenant_pod("a", "x"))));
        for ((seen, real), is_ingress) in others.iter().flat_map(|other| [(other, true), (other, false)]) {
            for target in [("TCP", 80, ""), ("TCP", 88, ""), ("TCP", 443, ""), ("UDP", 80, "")] {
                let operator_allows = allows(&operators, is_ingress, &in_super("acme", &pod), real, target);
                let tenant_allows = seen.iter().all(|seen| allows(&tenants, is_ingress, &pod, seen, target));
                let (actual, expected) = (allows(&all, is_ingress, &copy, real, target), operator_allows && tenant_allows);
                // Two blocks may add up to both addresses of the platform's pod, which is then still denied.
                let is_exact = seen.len() == 1 && !is_uneven || !expected;
                prop_assert!(actual == expected || !is_exact, "{real:?} {target:?} ingress={is_ingress} {actual}");
            }
        }
    }
}

pub(super) fn shipped() -> Vec<Value> {
    let template: Vec<Value> = serde_saphyr::from_multiple(&SHIPPED.replace("$(TENANT)", "acme")).unwrap();
    template.into_iter().filter(|it| it["kind"] == "NetworkPolicy").collect()
}

/// As the chart has them: pods behind Services.
fn deployed() -> Services {
    Services {
        system_labels: json!({NAME: "kube-system"}),
        dns: vec![([10, 0, 0, 53].into(), 5353)],
        api_fronts: vec![([10, 96, 0, 1].into(), 443)],
        api_endpoints: vec![([10, 244, 0, 7].into(), 6443)],
        api_cluster_ips: vec![([10, 0, 0, 9].into(), 443)],
    }
}

pub(super) fn tenants(spec: Value) -> Value {
    json!({"metadata": {"name": "p", "namespace": "a"}, "spec": spec})
}

#[test]
fn whoever_allows_dns_or_the_api_server_allows_its_cluster_ip_and_no_more() {
    let egress = |rules: Value| vec![tenants(json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules}))];
    let ingress = vec![tenants(json!({"podSelector": {}, "policyTypes": ["Ingress"]}))];
    let api = json!({"to": [{"ipBlock": {"cidr": "10.96.0.1/32"}}]});
    let dns = json!({"to": [{"namespaceSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]});
    let pods_in = |name: &str| egress(json!([{"to": [{"namespaceSelector": {"matchLabels": {NAME: name}}}]}]));
    let own_pods = egress(json!([{"to": [{"podSelector": {}}], "ports": [{"port": 6443}, {"port": 5353}]}]));
    for (operators, tenants, expected) in [
        (shipped(), vec![], [true, true, true, false]),
        (shipped(), ingress, [true, true, true, false]),
        (shipped(), egress(json!([])), [false; 4]),
        (shipped(), egress(json!([api])), [false, false, true, false]),
        (shipped(), egress(json!([dns])), [true, false, false, false]),
        (vec![], egress(json!([api, dns])), [true, false, true, false]),
        (pods_in("syncer-acme"), vec![], [true, true, true, false]),
        (pods_in("databases"), egress(json!([api, dns])), [false; 4]),
        (own_pods, vec![], [false; 4]),
    ] {
        let (all, pod) = synced(&operators, &tenants, &deployed(), &tenant_pod("a", "x"));
        let tries = [(53, "UDP", 53), (53, "TCP", 53), (9, "TCP", 443), (9, "TCP", 22)];
        let reaches = |(host, protocol, port)| {
            allows(&all, false, &pod, &End::Address([10, 0, 0, host].into()), (protocol, port, ""))
        };
        assert_eq!(tries.map(reaches), expected, "{operators:?} {tenants:?}");
    }
}

#[test]
fn what_the_operator_allows_some_pods_counts_for_a_policy_that_selects_only_those() {
    let policy = |name: &str, pods: &Value, rules: Value| json!({"metadata": {"name": name}, "spec": {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules}});
    let (everything, some) = (json!({}), json!({"matchLabels": {"app": "x"}}));
    let operators = [policy("all", &everything, json!([])), policy("some", &some, json!([{}]))];
    let marked = json!({"matchLabels": {ISOLATED: "ingress"}});
    for (selectors, app, expected) in [([&some, &some], "x", true), ([&everything, &marked], "y", false)] {
        let open = selectors.map(|pods| tenants(policy("p", pods, json!([{}]))["spec"].take()));
        let (all, pod) = synced(&operators, &open, &Services::default(), &tenant_pod("a", app));
        assert_eq!(allows(&all, true, &pod, &pod, ("TCP", 80, "")), expected, "{selectors:?}");
    }
}

#[test]
fn the_usual_rules_open_dns_and_the_api_server_and_no_more() {
    let (shipped, services) = (shipped(), deployed());
    let [dns, api] =
        ["syncer", "control-plane"].map(|it| platform_pod("syncer-acme", json!({"app.kubernetes.io/name": it})));
    let kube_dns = json!({"namespaceSelector": {"matchLabels": {NAME: "kube-system"}}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}});
    let block = |cidr: &str| json!([{"ipBlock": {"cidr": cidr}}]);
    for (rule, expected) in [
        (json!({"to": [kube_dns], "ports": [{"port": 53, "protocol": "UDP"}]}), [true, false, false, false]),
        (json!({"to": [{"namespaceSelector": {}}], "ports": [{"port": "dns-tcp"}]}), [false, true, false, false]),
        (json!({"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53}]}), [true, true, false, true]),
        (json!({"to": [{"podSelector": {}}]}), [false; 4]),
        (json!({"to": block("10.96.0.1/32"), "ports": [{"port": 443}]}), [false, false, true, false]),
        (json!({"to": block("10.244.0.7/32")}), [false, false, true, true]),
        (json!({"to": block("10.244.0.8/32")}), [false; 4]),
    ] {
        let back = json!({"from": rule["to"]});
        let spec =
            json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [rule], "ingress": [back]});
        let (all, pod) = synced(
            &shipped,
            &[json!({"metadata": {"namespace": "a"}, "spec": spec})],
            &services,
            &tenant_pod("a", "x"),
        );
        let tries = [
            (false, &dns, ("UDP", 5353, "")),
            (false, &dns, ("TCP", 5353, "")),
            (false, &api, ("TCP", 6443, "")),
            (true, &api, ("TCP", 8443, "")),
        ];
        assert_eq!(
            tries.map(|(is_ingress, other, target)| allows(&all, is_ingress, &pod, other, target)),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn a_named_port_passes_only_where_the_operator_allows_every_port_or_that_name() {
    let policy = |ports: Value| {
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"ports": ports}]});
        [json!({"metadata": {"name": "p", "namespace": "a"}, "spec": spec})]
    };
    for (operators, expected) in [
        (json!([]), true),
        (json!([{"protocol": "TCP"}]), true),
        (json!([{"port": "web"}]), true),
        (json!([{"port": 80}]), false),
    ] {
        let (all, pod) =
            synced(&policy(operators), &policy(json!([{"port": "web"}])), &Services::default(), &tenant_pod("a", "x"));
        assert_eq!(allows(&all, true, &pod, &pod, ("TCP", 80, "web")), expected);
        assert!(!allows(&all, true, &pod, &pod, ("TCP", 81, "other")));
    }
}
