//! The addresses that the syncer calls, answers from and advertises.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use e2e::backend::backend;
use e2e::command::{Cleanup, Command};
use e2e::prelude::*;
use hickory_proto::rr::RecordType;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::cluster_ip;

const TENANT_HOST: &str = "api.t1.example.test";
const API_NAME: &str = "kubernetes.default.svc.cluster.local.";
/// A syncer on the wildcard address shares no port with those of other tests.
const DNS_PORT: u16 = 10853;
const KUBELET_PORT: u16 = 10850;

/// An HTTP proxy on loopback that leads to a rig's two API servers.
struct Tunnels {
    address: String,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Tunnels {
    async fn start(rig: &Rig) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tunnels = Self { address: listener.local_addr().unwrap().to_string(), targets: Arc::default() };
        let targets = tunnels.targets.clone();
        let [tenant, super_] = [&rig.tenant, &rig.super_].map(|cluster| cluster.kubeconfig().address().to_owned());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (targets, tenant, super_) = (targets.clone(), tenant.clone(), super_.clone());
                tokio::spawn(async move {
                    let (mut client, mut head) = (BufReader::new(client), String::new());
                    while client.read_line(&mut head).await? > 2 {}
                    let target = head.split(' ').nth(1).unwrap_or_default().to_owned();
                    let mut server = TcpStream::connect(if target == super_ { super_ } else { tenant }).await?;
                    targets.lock().push(target);
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        tunnels
    }

    /// Runs a command that must succeed, and says whether it reached `server` through this proxy.
    async fn carries(&self, command: Command, server: &str) -> bool {
        self.targets.lock().clear();
        command.env("https_proxy", &self.address).run().await;
        self.targets.lock().iter().any(|target| target == server)
    }
}

/// A program that alone sees `hosts` as `/etc/hosts`, and inherits no proxy settings.
fn with_hosts(hosts: &Path, program: &Path) -> Command {
    let script = r#"mount --bind "$0" /etc/hosts && exec "$@""#;
    let command = Command::new("unshare").args(["--mount", "sh", "-c", script]).args([hosts, program]);
    ["HTTPS_PROXY", "NO_PROXY", "no_proxy"].into_iter().fold(command, |command, name| command.env(name, ""))
}

#[tokio::test]
async fn the_syncer_and_kubectl_agree_on_no_proxy() {
    needs!(Need::Lab, Need::Network);
    let rig = Rig::private(PlaneSpec::default()).await;
    let _syncer = rig.syncer().start().await;
    let (proxy, address) = (Tunnels::start(&rig).await, backend().host_address().unwrap());
    let hosts = backend().directory().join(unique("hosts"));
    std::fs::write(&hosts, format!("{address} {TENANT_HOST}\n")).unwrap();
    let port = rig.tenant.kubeconfig().address().rsplit_once(':').unwrap().1;

    for (host, variable, value, is_proxied) in [
        (TENANT_HOST, "NO_PROXY", "", true),
        (TENANT_HOST, "NO_PROXY", "example.test", false),
        (TENANT_HOST, "no_proxy", "other, *.EXAMPLE.test ,", false),
        (TENANT_HOST, "NO_PROXY", &format!("10.0.0.0/99,a:b:c,,.example.test:{port}"), false),
        (TENANT_HOST, "NO_PROXY", "other,*", false),
        (TENANT_HOST, "NO_PROXY", &format!("ample.test,example.test:1,.{TENANT_HOST},{address}/24"), true),
        (&address, "NO_PROXY", &format!("{address}:{port}"), false),
        (&address, "NO_PROXY", &format!("0{address}/24"), false),
        (&address, "NO_PROXY", &format!("{address}:1,192.0.2.0/24,::/0"), true),
    ] {
        let server = format!("{host}:{port}");
        let tenant = rig.tenant.syncer_kubeconfig().edited(|config| {
            config["clusters"][0]["cluster"]["server"] = format!("https://{server}").into();
            config["clusters"][0]["cluster"]["tls-server-name"] = "kubernetes".into();
        });
        let kubectl = with_hosts(&hosts, Path::new("kubectl")).args(["get", "--raw=/version"]);
        let syncer = with_hosts(&hosts, &e2e::syncer::binary())
            .args(["status", "--tenant-name", &rig.name])
            .env("SYNCER_TENANT_KUBECONFIG", tenant.path())
            .env("SYNCER_SUPER_KUBECONFIG", rig.super_.syncer_kubeconfig().path());
        for (name, command) in [("kubectl", kubectl.env("KUBECONFIG", tenant.path())), ("the syncer", syncer)] {
            let was_proxied = proxy.carries(command.env(variable, value), &server).await;
            assert_eq!(was_proxied, is_proxied, "{name}, to {server} with {variable}={value}");
        }
    }
}

/// Asks from `client`, which the routes would also pick as the reply's source.
async fn assert_replies_from(server: &str, client: &str) {
    let server = SocketAddr::new(server.parse().unwrap(), DNS_PORT);
    let socket = UdpSocket::bind((client, 0)).await.unwrap();
    socket.send_to(&e2e::dns::query(API_NAME, RecordType::A), server).await.unwrap();
    let reply = tokio::time::timeout(e2e::wait::PATIENCE, socket.recv_from(&mut [0; 512])).await;
    assert_eq!(reply.expect("a reply").unwrap().1, server);
}

#[tokio::test]
async fn on_the_wildcard_address_dns_replies_from_the_address_that_was_asked() {
    needs!(Need::Lab, Need::Kubelet);
    let rig = Rig::private(PlaneSpec::default()).await;
    let (first, second) = (backend().host_address().unwrap(), backend().new_host_address().unwrap());
    let launch = rig.syncer().flags([format!("--dns-port={DNS_PORT}"), format!("--kubelet-port={KUBELET_PORT}")]);

    let (services, name) = (rig.super_.within("default"), unique("syncer"));
    let ports =
        |dns: u16| json!([{"name": "dns", "protocol": "UDP", "port": dns}, {"name": "kubelet", "port": KUBELET_PORT}]);
    let service = services.create(SERVICE, merged(named(&name), json!({"spec": {"ports": ports(53)}}))).await;
    let subsets = json!({"subsets": [{"addresses": [{"ip": second}], "ports": ports(DNS_PORT)}]});
    services.create(ENDPOINTS, merged(named(&name), subsets)).await;
    let syncer = launch.clone().flag(format!("--advertise-service=default/{name}")).start().await;
    assert_replies_from(&second, &first).await;
    assert_replies_from(&first, &second).await;

    let ns = rig.namespace("asks").await;
    ns.run(pod("client")).await;
    let api = rig.existing_namespace("default").super_.wait_exists(SERVICE, "kubernetes").await;
    let lookup = format!("nslookup -type=a {API_NAME} | sed -n '/^Name/,$s/^Address: //p'");
    ns.wait_output("client", &lookup, cluster_ip(&api)).await;
    ns.wait_output("client", "sed -n 's/^nameserver //p' /etc/resolv.conf", cluster_ip(&service)).await;
    drop(syncer);
    services.delete(SERVICE, &name).await;

    // The lab has no IPv6 Services, and any address of another machine leads to the wildcard too.
    Command::new("ip").args(["address", "add", "2001:db8:53::1", "dev", "lo", "nodad"]).run().await;
    let _removal = Cleanup::new(["ip", "address", "del", "2001:db8:53::1/128", "dev", "lo"]);
    let _syncer = launch.flag("--advertise-address=2001:db8:53::2").start().await;
    assert_replies_from("2001:db8:53::1", "::1").await;
    assert_replies_from(&second, &first).await;
}

#[tokio::test]
async fn an_address_or_port_that_nobody_can_call_is_refused() {
    needs!(Need::Lab, Need::Network);
    let rig = Rig::private(PlaneSpec::default()).await;
    let own = format!("--advertise-address={}", backend().new_host_address().unwrap());
    let broadcast =
        format!("--advertise-address={}.255", backend().host_address().unwrap().rsplit_once('.').unwrap().0);
    for (flags, flag, cause) in [
        (&["--advertise-address=0.0.0.0"][..], "--advertise-address", "wildcard"),
        (&[&broadcast], "--advertise-address", "broadcast"),
        (&["--cluster-dns=ff02::1"], "--cluster-dns", "multicast"),
    ] {
        let output = rig.syncer().flags(flags.iter().copied()).command(&[]).output().await;
        let names_both = output.stderr.contains(flag) && output.stderr.contains(cause);
        assert!(matches!(output.code, Some(1 | 2)) && names_both, "{flags:?}: {output:?}");
    }
    assert_eq!(rig.super_.select(NAMESPACE, &rig.selector()).await, [Value::Null; 0]);

    let mut warned = rig.syncer().flags([&own, "--kubelet-port=0", "--dns-port=0"]).start().await;
    for warning in ["API server cannot know", "pods cannot know"] {
        warned.wait_log(warning).await;
    }
    drop(warned);
    // Nobody is sent to these ports.
    for flags in [&["--kubelet-port=0", "--dns-port=0"][..], &[&own, "--dns-port=0", "--cluster-dns=192.0.2.53"]] {
        let mut syncer = rig.syncer().flags(flags.iter().copied()).start().await;
        assert!(syncer.terminate().await.success(), "{flags:?}");
    }
}
