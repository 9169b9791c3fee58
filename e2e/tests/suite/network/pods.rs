//! What a pod sees of the network.

use e2e::prelude::*;

use super::*;

#[tokio::test]
async fn a_pod_reaches_a_service_by_address_variable_and_name() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let (ns, other) = tokio::join!(rig.namespace("reach"), rig.namespace("other"));
    let ip = format!("10.96.0.{}", rand::random_range(100..250));
    ns.tenant.create(SERVICE, service("web", json!({"clusterIP": ip}))).await;
    other.tenant.create(SERVICE, service("web", json!({}))).await;
    let moved = create_with_taken_addresses(&ns, service("moved", json!({"selector": {"app": "web"}}))).await;
    tokio::join!(ns.run(web_server("web", "here")), other.run(web_server("web", "there")), ns.run(pod("client")));

    let variables = ["$WEB_SERVICE_HOST:$WEB_SERVICE_PORT", "$MOVED_SERVICE_HOST:$MOVED_SERVICE_PORT_HTTP"];
    for host in [&ip, "web", "moved"].into_iter().chain(variables) {
        ns.wait_output("client", &fetch(host), "here").await;
    }
    for host in [format!("web.{}", other.name), format!("web.{}.svc.cluster.local", other.name)] {
        ns.wait_output("client", &fetch(&host), "there").await;
    }
    assert_eq!(uid(&ns.tenant.get(SERVICE, "moved").await), uid(&moved));
}

#[tokio::test]
async fn variables_have_the_kubelets_precedence() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("variables").await;
    let from_map = [("B_SERVICE_HOST", "map"), ("C_SERVICE_HOST", "map"), ("KUBERNETES_SERVICE_PORT", "map")];
    ns.tenant.create(CONFIG_MAP, config_map("settings", &from_map)).await;
    ns.tenant.create(SERVICE, service("headless", json!({"clusterIP": "None"}))).await;
    for name in ["a", "b", "c"] {
        ns.tenant.create(SERVICE, service(name, json!({}))).await;
    }
    let env = json!([{"name": "C_SERVICE_HOST", "value": "env"}, {"name": "URL", "value": "http://$(A_SERVICE_HOST)"}]);
    let linked = pod("linked").container(json!({"env": env})).env_from(json!({"configMapRef": {"name": "settings"}}));
    tokio::join!(ns.run(linked), ns.run(pod("unlinked").spec(json!({"enableServiceLinks": false}))));

    let copy = ns.super_.get(SERVICE, "a").await;
    let script = "echo $A_PORT $B_SERVICE_HOST $C_SERVICE_HOST $URL $HEADLESS_PORT $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT";
    let expected = format!("tcp://{ip}:80 map env http://{ip} kubernetes.default.svc:map\n", ip = cluster_ip(&copy));
    assert_eq!(ns.exec("linked", script).await, expected);
    assert_eq!(ns.exec("unlinked", script).await, "kubernetes.default.svc:443\n");
}

/// The lines of a pod's `resolv.conf`, sorted, and the options within their line too.
async fn resolv_conf(ns: &Namespace, pod: &str) -> Vec<String> {
    let file = ns.exec(pod, "cat /etc/resolv.conf").await;
    let mut lines = Vec::from_iter(file.lines().map(|line| {
        let mut words = Vec::from_iter(line.split_whitespace());
        if line.starts_with("options") {
            words[1..].sort_unstable();
        }
        words.join(" ")
    }));
    lines.sort_by_key(|line| line.split(' ').next().map(str::to_owned));
    lines
}

/// Runs a pod through the tenant, and its twin straight in the super cluster. They differ only in whose DNS they use.
pub async fn compare_with_a_plain_pod(ns: &Namespace, name: &str, spec: Value, server: &str) {
    ns.run(pod(name).spec(spec.clone())).await;
    let twin = format!("plain-{name}");
    ns.super_.create(POD, pod(&twin).spec(spec)).await;
    ns.super_.wait(POD, &twin, is_ready).await;
    let plain = resolv_conf(ns, &twin).await;
    let expected = plain.iter().map(|line| line.replace(&ns.super_name, &ns.name).replace("10.96.0.10", server));
    assert_eq!(resolv_conf(ns, name).await, Vec::from_iter(expected), "{name}");
}

pub fn dns_config() -> Value {
    let options = json!([{"name": "ndots", "value": "2"}, {"name": "edns0"}]);
    json!({"nameservers": ["127.0.0.2", "127.0.0.3", "127.0.0.4"], "searches": ["corp.test", "svc.cluster.local"], "options": options})
}

#[tokio::test]
async fn every_dns_policy_gives_the_resolv_conf_of_a_plain_cluster() {
    needs!(Need::Kubelet, Need::Network);
    let ns = Rig::shared().await.namespace("resolv").await;
    let server = shared_resolver().0.ip().to_string();
    let compare = |name, spec| compare_with_a_plain_pod(&ns, name, spec, &server);
    tokio::join!(
        compare("first", json!({})),
        compare("configured", json!({"dnsConfig": dns_config()})),
        compare("with-host", json!({"dnsPolicy": "ClusterFirstWithHostNet"})),
        compare("default", json!({"dnsPolicy": "Default", "dnsConfig": {"searches": ["corp.test"]}})),
        compare("none", json!({"dnsPolicy": "None", "dnsConfig": dns_config()})),
    );
    assert_eq!(ns.tenant.get(POD, "first").await["spec"]["dnsPolicy"], "ClusterFirst");
}
