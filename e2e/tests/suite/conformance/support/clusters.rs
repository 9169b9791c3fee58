//! The two clusters that all cases share. What they add to the super cluster goes when this process ends.

use std::process::Stdio;

use e2e::backend::backend;
use e2e::command::Cleanup;
use e2e::prelude::*;
use tokio::sync::OnceCell;

use super::objects::{HANDLER, TOOLS_IMAGE};

/// The settings that `docs/operator/conformance.md` lists.
fn conformant(runtime_class: &str) -> (PlaneSpec, Vec<String>) {
    let plane = PlaneSpec::default().scheduler().apiserver_flag("--kubelet-preferred-address-types=Hostname");
    let flags = vec![
        "--pod-security=privileged".to_owned(),
        "--tenant-scheduler".to_owned(),
        "--mirror-nodes=all".to_owned(),
        "--reserve-addresses".to_owned(),
        "--kubelet-address-type=Hostname".to_owned(),
        format!("--allow-runtime-handler={HANDLER}={runtime_class}"),
    ];
    (plane, flags)
}

/// The super cluster, with the cluster DNS that the lab lacks, and with [`TOOLS_IMAGE`].
pub async fn super_cluster() -> &'static Client {
    static READY: OnceCell<(Cluster, [Cleanup; 2])> = OnceCell::const_new();
    let prepare = async || {
        let cluster = Cluster::shared_super().await;
        let [coredns, curl, etcd] = ["coredns", "curl", "etcd"].map(on_path);
        backend().load_image(&format!("docker.io/library/{TOOLS_IMAGE}"), &[&coredns, &curl, &etcd]);
        let dns = start_dns(&cluster).await;
        (cluster, dns)
    };
    &READY.get_or_init(prepare).await.0
}

/// A conformant tenant, whose syncer runs.
pub async fn tenant() -> &'static Client {
    static READY: OnceCell<(Rig, Syncer, Cleanup)> = OnceCell::const_new();
    let start = async || {
        let class = unique("conformance");
        let (plane, flags) = conformant(&class);
        let (super_, rig) = (super_cluster().await, Rig::private(plane).await);
        let cleanup = delete_at_exit(super_, &["namespaces,runtimeclasses", "--selector", &rig.selector()]);
        let metadata = json!({"name": class, "labels": {e2e::rig::TENANT_LABEL: rig.name}});
        super_.create(RUNTIME_CLASS, json!({"metadata": metadata, "handler": HANDLER})).await;
        let syncer = rig.syncer().advertised().flags(flags).start().await;
        (rig, syncer, cleanup)
    };
    &READY.get_or_init(start).await.0.tenant
}

/// Runs CoreDNS on this host, behind the address that the lab's kubelets give to pods.
async fn start_dns(cluster: &Client) -> [Cleanup; 2] {
    let (address, kubeconfig) = (backend().new_host_address().unwrap(), cluster.kubeconfig().path().display());
    let path = backend().directory().join(unique("Corefile"));
    let zones = format!("kubernetes cluster.local in-addr.arpa {{\nkubeconfig {kubeconfig}\npods insecure\n}}");
    std::fs::write(&path, format!(".:53 {{\nbind {address}\n{zones}\n}}\n")).unwrap();
    let mut coredns = std::process::Command::new("coredns");
    let process = coredns.arg("-conf").arg(path).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap().id();
    let stop = Cleanup::new(["sh", "-c", &format!("kill -KILL {process}")]);

    let system = cluster.within("kube-system");
    let remove = delete_at_exit(cluster, &["--namespace=kube-system", "service", "kube-dns"]);
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]);
    let service = merged(named("kube-dns"), json!({"spec": {"clusterIP": "10.96.0.10", "ports": ports}}));
    eventually("the last run's DNS is gone", async || Ok(system.try_create(SERVICE, service.clone()).await?)).await;
    let subsets = json!([{"addresses": [{"ip": address}], "ports": ports}]);
    system.create(ENDPOINTS, merged(named("kube-dns"), json!({"subsets": subsets}))).await;
    [stop, remove]
}

fn delete_at_exit(cluster: &Client, what: &[&str]) -> Cleanup {
    let kubeconfig = cluster.kubeconfig().path();
    let (cache, kubeconfig) = (kubeconfig.with_extension("cache"), kubeconfig.to_str().unwrap());
    let command = ["kubectl", "--kubeconfig", kubeconfig, "--cache-dir", cache.to_str().unwrap(), "delete"];
    Cleanup::new([&command, what, &["--wait=false"]].concat())
}

fn on_path(program: &str) -> std::path::PathBuf {
    let directories = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&directories).map(|directory| directory.join(program)).find(|path| path.is_file()).unwrap()
}
