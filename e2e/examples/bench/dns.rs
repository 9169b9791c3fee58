//! What a query costs, beside CoreDNS on the same names.

use crate::stage::{Stage, namespace};
use crate::{process, rounded};
use e2e::backend::backend;
use e2e::dns::{Resolver, Upstream, query, start_coredns};
use e2e::prelude::*;
use hickory_proto::rr::RecordType::{self, A, SRV};
use tokio::net::UdpSocket;
use tokio::time::timeout;

const QUERIES: usize = 40_000;
/// So many are under way at once, as from a few busy clients.
const WINDOW: usize = 8;
const TCP_QUERIES: usize = 200;
/// What kubeadm's Corefile has for speed.
const STOCK: &str = "cache 30\nloadbalance\n";

pub async fn measure(stage: &Stage) -> Value {
    let (rig, upstream, address) =
        (&stage.rig, Upstream::start().await, backend().new_host_address().expect("a network"));
    let flags = [format!("--advertise-address={address}"), format!("--dns-upstream={}", upstream.address)];
    let syncer = rig.syncer().flags(flags).start().await;
    let (originals, copies) = (namespace(&rig.tenant, "dns").await, rig.existing_namespace("dns").super_.clone());
    originals.create(SERVICE, merged(named("web"), json!({"spec": {"ports": [{"port": 80}]}}))).await;
    for (name, endpoints) in [("small", 10), ("large", 1000)] {
        originals.create(SERVICE, merged(named(name), json!({"spec": {"clusterIP": "None"}}))).await;
        copies.wait_exists(SERVICE, name).await;
        for slice in slices(name, endpoints) {
            originals.create(ENDPOINT_SLICE, slice.clone()).await;
            copies.create(ENDPOINT_SLICE, slice).await;
        }
    }
    let (theirs, coredns) = start_coredns(&rig.tenant, upstream.address, STOCK);
    let servers = [(Resolver::at(&address), syncer.pid()), (theirs, coredns.id().expect("CoreDNS runs"))];
    for (server, _) in servers {
        server.wait(&own("pod-999.large"), A, &["172.20.3.231"]).await;
    }

    let mut figures = json!({});
    let forwarded = |count: usize| Vec::from_iter((0..count).map(|number| format!("host-{number}.example.org.")));
    for (row, names, kind) in [
        ("service", vec![own("web")], A),
        ("missing", vec![own("example.org.dns")], A),
        ("pod_of_10", vec![own("pod-7.small")], A),
        ("pod_of_1000", vec![own("pod-7.large")], A),
        ("srv_of_10", vec![own("small")], SRV),
        ("srv_of_1000_cut", vec![own("large")], SRV),
        ("forwarded_100_names", forwarded(100), A),
        ("forwarded_never_twice", forwarded(QUERIES + 100).split_off(100), A),
    ] {
        let [ours, theirs] = [over_udp(servers[0], &names, kind).await, over_udp(servers[1], &names, kind).await];
        figures[row] = json!({"cpu_us": rounded(ours), "coredns_cpu_us": rounded(theirs), "times_coredns": rounded(theirs / ours)});
    }
    let cost = |row: &str| figures[row]["cpu_us"].as_f64().unwrap_or_default();
    figures["pod_of_1000_to_10"] = rounded(cost("pod_of_1000") / cost("pod_of_10")).into();
    let [small, large] = [per_record(servers[0], "small").await, per_record(servers[0], "large").await];
    figures["srv_over_tcp_cpu_us_per_record"] = json!({"of_10": rounded(small), "of_1000": rounded(large)});
    figures
}

fn own(name: &str) -> String {
    format!("{name}.dns.svc.cluster.local.")
}

/// As the controller makes them, a hundred endpoints each. The syncer copies none that has the controller's label.
fn slices(service: &str, endpoints: usize) -> Vec<Value> {
    let endpoint = |index: usize| json!({"addresses": [format!("172.20.{}.{}", index / 256, index % 256)], "hostname": format!("pod-{index}")});
    let labels = json!({"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    let slice = |(number, endpoints): (usize, &[Value])| {
        json!({
            "metadata": {"name": format!("{service}-{number}"), "labels": labels},
            "addressType": "IPv4", "ports": [{"name": "http", "port": 80}], "endpoints": endpoints,
        })
    };
    Vec::from_iter((0..endpoints).map(endpoint)).chunks(100).enumerate().map(slice).collect()
}

/// The server's CPU time for one query, in microseconds.
async fn over_udp((server, pid): (Resolver, u32), names: &[String], kind: RecordType) -> f64 {
    let queries = Vec::from_iter(names.iter().map(|name| query(name, kind)));
    let (socket, mut reply) = (UdpSocket::bind("0.0.0.0:0").await.expect("a port"), [0; 4096]);
    socket.connect(server.0).await.expect("a route");
    let cpu = process::cpu_of(pid);
    for number in 0..QUERIES + WINDOW {
        if number >= WINDOW {
            timeout(Duration::from_secs(10), socket.recv(&mut reply)).await.expect("a reply").expect("a server");
            assert!(matches!(reply[3] & 15, 0 | 3), "{} answers {} with an error", server.0, names[0]);
        }
        if number < QUERIES {
            socket.send(&queries[number % queries.len()]).await.expect("a server");
        }
    }
    (process::cpu_of(pid) - cpu).as_secs_f64() * 1e6 / QUERIES as f64
}

/// The same for each record of an SRV answer over TCP.
async fn per_record((server, pid): (Resolver, u32), service: &str) -> f64 {
    let (cpu, mut records) = (process::cpu_of(pid), 0);
    for _ in 0..TCP_QUERIES {
        let reply = server.tcp(&own(service), SRV).await.expect("a reply");
        records += reply.answers.len() + reply.additionals.len();
    }
    (process::cpu_of(pid) - cpu).as_secs_f64() * 1e6 / records as f64
}
