//! What one caller waits for while many others hang.

use crate::stage::{Stage, in_parallel, namespace, reader};
use crate::yardstick::PAUSE;
use crate::{milliseconds, percentiles, rounded};
use e2e::backend::backend;
use e2e::command::Command;
use e2e::dns::Resolver;
use e2e::prelude::*;
use hickory_proto::rr::RecordType;
use std::time::Instant;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

const HUNG_NAMESPACES: usize = 20;
const HUNG_PODS: usize = 30;
/// With their pauses, they outlast the webhook's timeout.
const SAMPLES: usize = 100;
const WEBHOOK: Kind = Kind::global(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);

pub async fn measure(stage: &Stage) -> Value {
    let address = backend().new_host_address().expect("a network");
    let _syncer = stage.rig.syncer().flag(format!("--advertise-address={address}")).start().await;
    let url = format!("https://{address}:10550/healthz");
    let kubelet = async || drop(Command::new("curl").args(["-sSk", "--noproxy", "*", &url]).run().await);
    let dns = async || drop(Resolver::at(&address).tcp("cluster.local.", RecordType::SOA).await.expect("a reply"));
    json!({
        "kubelet_port_ms": beside_idle(&address, 10550, 1100, kubelet).await,
        "dns_over_tcp_ms": beside_idle(&address, 53, 300, dns).await,
        "hanging_webhook": beside_a_hanging_webhook(stage).await,
    })
}

async fn beside_idle(address: &str, port: u16, connections: usize, call: impl AsyncFn()) -> Value {
    let (mut idle, mut times) = (Vec::new(), Vec::new());
    for count in [0, connections] {
        while idle.len() < count {
            idle.push(TcpStream::connect((address, port)).await.expect("a connection"));
        }
        let start = Instant::now();
        call().await;
        times.push(milliseconds(start.elapsed()));
    }
    json!({"alone": times[0], "idle_connections": connections, "beside_them": times[1]})
}

async fn beside_a_hanging_webhook(stage: &Stage) -> Value {
    let rig = &stage.rig;
    let well = namespace(&rig.tenant, "well").await;
    let hung = in_parallel(HUNG_NAMESPACES, async |index| namespace(&rig.tenant, &format!("hung-{index}")).await).await;
    let before = latencies(stage, &well, "before").await;

    let silent = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let names = Vec::from_iter(hung.iter().map(|it| format!("{}--{}", rig.name, it.namespace())));
    let webhook = json!({
        "name": "hang.example.com", "clientConfig": {"url": format!("https://{}/", silent.local_addr().expect("an address"))},
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}]},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    rig.super_.create(WEBHOOK, merged(named("hang"), json!({"webhooks": [webhook]}))).await;
    sleep(Duration::from_secs(3)).await;
    in_parallel(HUNG_NAMESPACES * HUNG_PODS, async |index| {
        drop(hung[index / HUNG_PODS].create(POD, reader(&format!("hung-{index}"), "app", false)).await)
    })
    .await;
    let beside = latencies(stage, &well, "beside").await;
    assert!(stage.until(|seen| Some(!seen.arrived.keys().any(|pod| pod.starts_with("hung-")))).await);
    let row = |way: usize| json!({"alone_ms": before[way], "beside_ms": beside[way], "ratio": rounded(beside[way][0] / before[way][0])});
    json!({"namespaces": HUNG_NAMESPACES, "down": row(0), "up": row(1)})
}

/// Down and up: the median, the 95th percentile and the longest.
async fn latencies(stage: &Stage, namespace: &Client, prefix: &str) -> [[f64; 3]; 2] {
    let [mut down, mut up] = [const { Vec::new() }; 2];
    for pod in (0..SAMPLES).map(|index| format!("{prefix}-{index}")) {
        down.push(stage.one_pod(namespace, &pod).await);
        sleep(PAUSE).await;
        up.push(stage.way_up(&pod).await);
        sleep(PAUSE).await;
    }
    [down, up].map(|times| {
        let longest = milliseconds(times.iter().copied().max().unwrap_or_default());
        let [median, high] = percentiles(times);
        [median, high, longest]
    })
}
