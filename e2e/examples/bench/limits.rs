//! Input at and past each limit of `docs/operator/limits.md`, with the syncer in a cgroup that kills it at a cap.

use crate::stage::{Stage, in_parallel, namespace, random_secret, reader};
use crate::{process, rounded};
use e2e::backend::backend;
use e2e::command::Command;
use e2e::dns::{Resolver, Upstream, query};
use e2e::prelude::*;
use hickory_proto::rr::RecordType;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};

const CAP_MIB: u64 = 192;
const LARGE_PODS: usize = 100;

/// A cgroup below this process's own, in version 1 as the lab needs it.
struct Cap(PathBuf);

impl Cap {
    fn new() -> Self {
        let mount = backend().directory().join("memory");
        fs::create_dir_all(&mount).expect("the lab's directory can be written");
        let mounted =
            std::process::Command::new("mount").args(["-t", "cgroup", "-o", "memory", "cgroup"]).arg(&mount).status();
        assert!(mounted.is_ok_and(|status| status.success()), "cannot mount the lab's memory cgroup");
        let group = mount.join("capped");
        fs::create_dir_all(&group).expect("a cgroup");
        fs::write(group.join("memory.limit_in_bytes"), (CAP_MIB << 20).to_string()).expect("a limit");
        fs::write(group.join("memory.swappiness"), "0").expect("no swap");
        Self(group)
    }

    /// Starts the syncer afresh, so that its peak is that of what follows.
    fn restart(&self, syncer: &mut Syncer) {
        syncer.respawn();
        fs::write(self.0.join("cgroup.procs"), syncer.pid().to_string()).expect("the syncer can be moved");
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
        let _ = std::process::Command::new("umount").args(self.0.parent()).status();
    }
}

struct Trial<'a> {
    stage: &'a Stage,
    namespace: Client,
    syncer: Syncer,
    cap: Cap,
    figures: Value,
}

impl Trial<'_> {
    /// Records what `load` saw and the syncer's peak, once a new pod has shown that it still works.
    async fn run(&mut self, name: &str, load: impl Future<Output = Value>) {
        self.cap.restart(&mut self.syncer);
        self.syncer.wait_syncing().await;
        let (start, seen) = (Instant::now(), load.await);
        self.stage.one_pod(&self.namespace, &unique("after")).await;
        let seconds = rounded(start.elapsed().as_secs_f64());
        self.figures[name] = json!({"seen": seen, "seconds": seconds, "peak_mib": process::peak_mib(&self.syncer)});
    }
}

pub async fn measure(stage: &Stage) -> Value {
    let (rig, upstream) = (&stage.rig, Upstream::start().await);
    let address = &backend().new_host_address().expect("a network");
    let flags = [format!("--advertise-address={address}"), format!("--metrics-address={address}:8080")];
    let launch = rig.syncer().flags(flags).flag(format!("--dns-upstream={}", upstream.address));
    let syncer = launch.flags(["--resource-metrics", "--reserve-addresses"]).start().await;
    let (ns, copies) = (&namespace(&rig.tenant, "limits").await, &rig.existing_namespace("limits").super_.clone());
    let mut trial =
        Trial { stage, namespace: ns.clone(), syncer, cap: Cap::new(), figures: json!({"cap_mib": CAP_MIB}) };

    trial.run("connections", connections(address)).await;
    trial.run("dns_names", dns_names(address)).await;
    trial.run("tokens", tokens(address)).await;
    trial.run("metrics", metrics(&rig.tenant)).await;
    trial.run("admission_review", admission_review(&rig.tenant, address)).await;
    let secrets = async {
        in_parallel(100, async |index| {
            let name = format!("large-{index}");
            ns.create(SECRET, random_secret(&name, "key", 1000 * 1024)).await;
            copies.wait_exists(SECRET, &name).await;
        })
        .await;
        json!("100 Secrets of 1,000 KiB are copied")
    };
    trial.run("largest_secrets", secrets).await;
    let pods = async {
        in_parallel(LARGE_PODS, async |index| stage.one_pod_like(ns, large_pod(&format!("large-{index}"))).await).await;
        json!("100 pods of 500 KB are copied")
    };
    trial.run("large_pods", pods).await;
    let restart = async {
        // The last one's change is acted on only after both lists, and the others have been looked at by then.
        ns.patch(POD, "large-99", json!({"metadata": {"labels": {"seen": "again"}}})).await;
        copies.wait(POD, "large-99", |copy| copy["metadata"]["labels"]["seen"] == "again").await;
        tokio::time::sleep(Duration::from_secs(15)).await;
        json!("they are listed and compared")
    };
    trial.run("restart_with_large_pods", restart).await;
    trial.figures
}

/// Its bulk is random, so that packing saves little.
fn large_pod(name: &str) -> Value {
    let (mut pod, bulk) = (reader(name, "app", false), random_secret(name, "key", 500_000));
    pod["spec"]["containers"][0]["env"] = json!([{"name": "BULK", "value": bulk["stringData"]["key"]}]);
    pod
}

/// Twice as many as each port takes, each in the middle of a message that claims to be long.
async fn connections(address: &str) -> Value {
    let mut held = Vec::new();
    for (port, count, beginning) in
        [(10550, 2048, &[22, 3, 1, 64, 0][..]), (53, 512, &[255, 255]), (8080, 128, b"GET /")]
    {
        for _ in 0..count {
            let mut stream = TcpStream::connect((address, port)).await.expect("a connection");
            let _ = stream.write_all(&[beginning, &[b'a'; 16_000]].concat()).await;
            held.push(stream);
        }
    }
    let answer = Resolver::at(address).tcp("cluster.local.", RecordType::SOA).await.expect("DNS answers");
    json!({"held": held.len(), "dns": format!("{:?}", answer.response_code), "kubelet": statuses(address, 1, &[]).await})
}

/// More names than the cache holds, and faster than the upstream answers.
async fn dns_names(address: &str) -> Value {
    let (socket, mut reply, mut codes) = (UdpSocket::bind("0.0.0.0:0").await.expect("a port"), [0; 512], Vec::new());
    socket.connect((address, 53)).await.expect("a route");
    for number in 0..200_000 {
        let _ = socket.send(&query(&format!("n{number}.example.org."), RecordType::A)).await;
        if number % 100 == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        while socket.try_recv(&mut reply).is_ok() {
            codes.push(format!("code {}", reply[3] & 15));
        }
    }
    tally(codes)
}

async fn tokens(address: &str) -> Value {
    statuses(address, 1000, &["-H", "Authorization: Bearer unknown"]).await
}

async fn metrics(tenant: &Client) -> Value {
    let path = "/apis/metrics.k8s.io/v1beta1/nodes";
    let code = async || tenant.request(http::Method::GET, path, None).await.err().map_or(200, |error| error.code);
    tenant.wait(API_SERVICE, e2e::metrics_api::METRICS_API, |it| condition(it, "Available")["status"] == "True").await;
    tally(in_parallel(1000, async |_| code().await.to_string()).await)
}

/// As the tenant's administrator can, who may read the webhook's address.
async fn admission_review(tenant: &Client, address: &str) -> Value {
    let url = tenant.kubectl(&["get", "mutatingwebhookconfigurations", "-o", "jsonpath={..url}"]).run().await;
    assert!(url.contains(address), "{url}");
    let send = async |bytes: usize| {
        let body = format!(r#"{{"request":{{"bulk":[{}0]}}}}"#, "0,".repeat(bytes / 2));
        let curl = Command::new("curl").args(CURL).args(["--data-binary", "@-", &url]).stdin(body);
        format!("{} MiB: {}", bytes >> 20, curl.output().await.stdout.trim())
    };
    tally(in_parallel(32, async |index| send([6 << 20, 8 << 20][index % 2]).await).await)
}

const CURL: [&str; 7] = ["-sk", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}\n"];

async fn statuses(address: &str, count: usize, options: &[&str]) -> Value {
    let url = format!("https://{address}:10550/containerLogs/limits/pod-[1-{count}]/app");
    tally(Command::new("curl").args(CURL).args(options).args([url]).run().await.lines().map(str::to_owned).collect())
}

fn tally(outcomes: Vec<String>) -> Value {
    let mut counts = json!({});
    for outcome in outcomes {
        counts[&outcome] = (counts[&outcome].as_u64().unwrap_or(0) + 1).into();
    }
    counts
}
