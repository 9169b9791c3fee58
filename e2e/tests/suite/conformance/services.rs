//! Services, called at the addresses in their `spec` and at those of the Nodes.

use std::time::Instant;

use super::*;

cases!(
    endpoints_follow_pods_over_several_ports_and_protocols,
    slices_that_are_made_by_hand_carry_traffic,
    a_service_works_through_every_change_of_type,
    session_affinity_is_switched_on_and_off,
    new_services_get_their_endpoints_soon,
);

/// Waits until the Endpoints and the EndpointSlices of a Service both list just these `POD:PORT`s.
async fn wait_endpoints(site: &Site, service: &str, expected: &[&str]) {
    let pairs = |groups: &[Value], members: &str| {
        let mut pairs = Vec::new();
        for group in groups {
            for member in items(&group[members]) {
                let pod = text(&member["targetRef"]["name"]);
                pairs.extend(items(&group["ports"]).iter().map(|port| format!("{pod}:{}", port["port"])));
            }
        }
        pairs.sort();
        pairs
    };
    eventually(format!("{service} leads to {expected:?}"), async || {
        let endpoints = site.try_get(ENDPOINTS, service).await?.ok_or("no Endpoints")?;
        let slices = site.select(ENDPOINT_SLICE, &format!("kubernetes.io/service-name={service}")).await;
        let seen = [pairs(items(&endpoints["subsets"]), "addresses"), pairs(&slices, "endpoints")];
        ensure(seen.iter().all(|pairs| pairs == expected), format!("{seen:?}"))
    })
    .await;
}

async fn endpoints_follow_pods_over_several_ports_and_protocols(site: &Site) {
    let ports = json!([
        {"name": "tcp", "port": 80, "targetPort": "http"},
        {"name": "udp", "port": 80, "targetPort": "dns", "protocol": "UDP"},
        {"name": "other", "port": 81, "targetPort": "other"},
    ]);
    let web = site.create(SERVICE, service("web", json!({"ports": ports}))).await;
    wait_endpoints(site, "web", &[]).await;
    let first =
        json!([{"name": "http", "containerPort": 8080}, {"name": "dns", "containerPort": 53, "protocol": "UDP"}]);
    let second = json!([{"name": "other", "containerPort": 8080}]);
    site.run(pod("client")).await;
    site.run(udp_server("a").label("app", "web").container(json!({"ports": first}))).await;
    site.run(web_server("b").label("app", "web").container(json!({"ports": second}))).await;
    wait_endpoints(site, "web", &["a:53", "a:8080", "b:8080"]).await;
    let (port_80, port_81) = (format!("{}:80", cluster_ip(&web)), format!("{}:81", cluster_ip(&web)));
    site.expect("client", &[(fetch(&port_80), "a"), (ask_over_udp(&port_80), "a"), (fetch(&port_81), "b")]).await;

    let closed = |target: &str| format!("{} >/dev/null 2>&1 || echo closed", fetch(target));
    site.patch(SERVICE, "web", json!([{"op": "remove", "path": "/spec/ports/0"}])).await;
    site.delete(POD, "b").await;
    wait_endpoints(site, "web", &["a:53"]).await;
    let table = [(closed(&port_80), "closed"), (ask_over_udp(&port_80), "a"), (closed(&port_81), "closed")];
    site.expect("client", &table).await;
}

async fn slices_that_are_made_by_hand_carry_traffic(site: &Site) {
    let ports = [("first", 80), ("second", 81), ("third", 82)].map(|(name, port)| json!({"name": name, "port": port}));
    let manual = site.create(SERVICE, with_spec("manual", json!({"ports": ports}))).await;
    let (a, b) = (site.run(web_server("a")).await, site.run(web_server("b")).await);
    let mut table = Vec::new();
    for (port, pod) in ports.iter().zip([&a, &a, &b]) {
        let labels = json!({"kubernetes.io/service-name": "manual", "endpointslice.kubernetes.io/managed-by": "hand"});
        let slice = json!({
            "metadata": {"generateName": "manual-", "labels": labels}, "addressType": "IPv4",
            "endpoints": [{"addresses": [pod_ip(pod)], "conditions": {"ready": true}}],
            "ports": [{"name": port["name"], "port": 8080}],
        });
        site.create(ENDPOINT_SLICE, slice).await;
        table.push((fetch(&format!("{}:{}", cluster_ip(&manual), port["port"])), name(pod)));
    }
    site.run(pod("client")).await;
    site.expect("client", &table).await;
}

/// A Service's ClusterIP, and its node port on each node if it has one.
async fn addresses(site: &Site, service: &Value) -> Vec<String> {
    let mut addresses = vec![cluster_ip(service).to_owned()];
    if let Some(port) = service["spec"]["ports"][0]["nodePort"].as_u64() {
        addresses.extend(site.list(NODE).await.iter().map(|node| format!("{}:{port}", internal_ip(node))));
        assert_eq!(addresses.len(), 1 + NODES.len());
    }
    addresses
}

async fn a_service_works_through_every_change_of_type(site: &Site) {
    site.create(SERVICE, service("other", json!({}))).await;
    for pod in [web_server("web"), web_server("other"), pod("client")] {
        site.run(pod).await;
    }
    let other = format!("other.{}.svc.cluster.local", site.namespace());
    let alias = service("web", json!({"type": "ExternalName", "externalName": other}));
    site.create(SERVICE, alias.clone()).await;
    for kind in ["ClusterIP", "NodePort"] {
        let changed = site.patch(SERVICE, "web", json!({"spec": {"type": kind, "externalName": null}})).await;
        let targets = [addresses(site, &changed).await, vec!["web".to_owned()]].concat();
        site.expect("client", &Vec::from_iter(targets.iter().map(|target| (fetch(target), "web")))).await;
        site.patch(SERVICE, "web", alias.clone()).await;
        site.expect("client", &[(fetch("web"), "other")]).await;
    }
}

async fn session_affinity_is_switched_on_and_off(site: &Site) {
    let web = site.create(SERVICE, service("web", json!({"type": "NodePort", "sessionAffinity": "ClientIP"}))).await;
    site.create(DEPLOYMENT, deployment(web_server("web"), 3)).await;
    site.run(pod("client")).await;
    site.ready_pods("app=web", 3, json!({})).await;
    let addresses = addresses(site, &web).await;
    // With three pods to pick from, chance gives thirty equal answers once in 10^13 times.
    let count = |address| {
        let calls = format!("for _ in $(seq 30); do {} -f >>$answers || exit; done", fetch(address));
        format!("answers=$(mktemp); {calls}; sort -u $answers | wc -l")
    };
    for (affinity, servers) in [("ClientIP", "1"), ("None", "3"), ("ClientIP", "1")] {
        site.patch(SERVICE, "web", json!({"spec": {"sessionAffinity": affinity}})).await;
        site.expect("client", &Vec::from_iter(addresses.iter().map(|address| (count(address), servers)))).await;
    }
}

async fn new_services_get_their_endpoints_soon(site: &Site) {
    site.run(web_server("web")).await;
    let mut waits = futures::future::join_all((0..50).map(async |number| {
        let (name, start) = (format!("web-{number}"), Instant::now());
        site.create(SERVICE, service(&name, json!({"selector": {"app": "web"}}))).await;
        site.reach(ENDPOINTS, &name, json!({"subsets": [{"addresses": [{}]}]})).await;
        start.elapsed().as_secs()
    }))
    .await;
    waits.sort();
    assert!(waits[25] < 20 && waits[49] < 50, "{waits:?}");
}
