//! Traffic to pods, with no Service between.

use super::*;

cases!(pods_and_nodes_reach_the_pods_of_every_node, one_host_port_serves_several_addresses_and_protocols);

async fn pods_and_nodes_reach_the_pods_of_every_node(site: &Site) {
    let mut table = Vec::new();
    for node in NODES {
        let name = format!("on-{node}");
        let server = site.run(udp_server(&name).spec(on_node(node))).await;
        table.push((fetch(&format!("{}:8080", pod_ip(&server))), name.clone()));
        table.push((ask_over_udp(pod_ip(&server)), name));
    }
    for node in NODES {
        site.run(pod(node).spec(on_node(node)).spec(json!({"hostNetwork": true}))).await;
        site.expect(node, &table).await;
        site.expect(&format!("on-{node}"), &table).await;
    }
}

async fn one_host_port_serves_several_addresses_and_protocols(site: &Site) {
    let (node, port) = (site.get(NODE, NODES[1]).await, free_host_port());
    let (address, bound) = (internal_ip(&node), json!({"nodeName": NODES[1]}));
    let server = |name, address, protocol, target| {
        let ports = json!([{"hostIP": address, "hostPort": port, "protocol": protocol, "containerPort": target}]);
        udp_server(name).container(json!({"ports": ports}))
    };
    site.run(server("loopback", "127.0.0.1", "TCP", 8080).spec(bound.clone())).await;
    site.run(server("tcp", address, "TCP", 8080).spec(bound.clone())).await;
    site.run(server("udp", address, "UDP", 53).spec(bound.clone())).await;
    site.run(pod("client").spec(bound).spec(json!({"hostNetwork": true}))).await;
    let (local, public) = (format!("127.0.0.1:{port}"), format!("{address}:{port}"));
    site.expect("client", &[(fetch(&local), "loopback"), (fetch(&public), "tcp"), (ask_over_udp(&public), "udp")])
        .await;

    site.create(POD, server("everywhere", "0.0.0.0", "TCP", 8080).spec(on_node(NODES[1]))).await;
    site.wait(POD, "everywhere", |pod| is_unschedulable(pod, "free ports")).await;
}
