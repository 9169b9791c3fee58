//! An ordinary Helm chart runs unchanged.

use e2e::prelude::*;
use e2e::provisioner::Provisioner;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/chart");

/// The names of what is there, less the syncer's own and with generated endings cut off.
async fn inventory(cluster: &Client) -> Vec<String> {
    let mut found = Vec::new();
    for kind in [CLAIM, CONFIG_MAP, POD, SECRET, SERVICE] {
        let objects = cluster.list(kind).await;
        let names = objects
            .iter()
            .map(name)
            .filter(|name| !name.starts_with("syncer.internal.") && *name != "kube-root-ca.crt");
        found.extend(
            names.map(|name| format!("{} {}", kind.name, if name.starts_with("migrate-") { "migrate" } else { name })),
        );
    }
    found
}

#[tokio::test]
async fn a_chart_installs_upgrades_and_uninstalls() {
    needs!(Need::Kubelet, Need::Program("helm"));
    let ns = Rig::shared().await.namespace("helm").await;
    let storage = Provisioner::start(&ns.super_, "WaitForFirstConsumer").await;
    let helm = |arguments: &[&str]| ns.tenant.tool("helm").args(["--namespace", &ns.name]).args(arguments).run();
    let release = |verb: &str, greeting: &str| {
        let values = format!("--set=greeting={greeting},storageClass={}", storage.class);
        helm(&[verb, "shop", CHART, "--wait", "--atomic", &values])
    };
    let issue_secret = async {
        eventually("the web pod lacks its Secret", async || {
            let pods = Value::from(ns.tenant.select(POD, "app=web").await);
            ensure(pods.to_string().contains("CreateContainerConfigError"), pods)
        })
        .await;
        ns.tenant.create(SECRET, secret("issued", &[("KEY", "late")])).await;
    };
    tokio::join!(release("install", "hello"), issue_secret);
    ns.wait_output("db-0", "curl -sS -m 2 web", "hello").await;

    release("upgrade", "again").await;
    ns.wait_output("db-0", "curl -sS -m 2 web", "again").await;
    let peer = format!("db-1.db.{}.svc.cluster.local", ns.name);
    ns.wait_output("db-0", "curl -sS -m 2 db-1.db:8080/starts", &format!("hello {peer}\nagain {peer}")).await;

    // Helm leaves a StatefulSet's claims, a hook's Job, and what it did not make.
    helm(&["uninstall", "shop", "--wait"]).await;
    let left = ["PersistentVolumeClaim data-db-0", "PersistentVolumeClaim data-db-1", "Pod migrate", "Secret issued"];
    for side in [&ns.tenant, &ns.super_] {
        eventually("only what Helm always leaves is left", async || {
            let found = inventory(side).await;
            ensure(found == left, format!("{found:?}"))
        })
        .await;
    }
}
