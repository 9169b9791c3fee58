//! What a tenant takes over from before: a volume of another owner's, and the name server of its running pods.

use e2e::enforcer::Enforcer;
use e2e::prelude::*;
use e2e::provisioner::Provisioner;

use super::{Release, containers, wait_api_from};
use crate::storage::adoption::OldOwner;

#[tokio::test]
async fn a_volume_is_adopted_by_name_and_its_pod_keeps_dns_when_the_syncers_service_is_made_again() {
    needs!(Need::Kubelet, Need::Lab, Need::Program("helm"), Need::Program("nft"));
    let acme = Release::prepare().await;
    acme.install(json!({"syncer": {"replicas": 1}, "flags": {"tenantQuota": {"requests.storage": "1Gi"}}})).await;
    let tenant = acme.connect(&[]).await;
    let (ns, old) = tokio::join!(acme.namespace(&tenant, "shop"), OldOwner::new(&acme.super_));
    let storage = Provisioner::start(&ns.super_, "Immediate").await;
    old.claim(&storage, "data").await;
    let adopt = |from: &str| acme.syncer(&["adopt", &acme.name, "--claim=shop/data", "--from", from, "--yes"]);
    let store = adopt(&format!("{}/data-control-plane-0", acme.home.namespace())).try_run().await.unwrap_err();
    assert!(store.contains("holds its Secrets"), "{store}");
    adopt(&old.path("data")).run().await;
    // The budget is that of the syncer's Deployment.
    old.claim(&storage, "more").await;
    let second = acme.syncer(&["adopt", &acme.name, "--claim=shop/more", "--from", &old.path("more"), "--yes"]);
    let refusal = second.try_run().await.unwrap_err();
    assert!(refusal.contains("2Gi of requests.storage, and --tenant-quota allows 1Gi"), "{refusal}");
    let app = pod("app").mount("/data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
    tokio::join!(ns.run(app), old.uninstall());
    assert_eq!(ns.exec("app", "cat /data/file").await, "data");
    let before = containers(&ns).await;

    let first = acme.home.get(SERVICE, "syncer").await;
    let spec = merged(first["spec"].clone(), json!({"clusterIP": null, "clusterIPs": null}));
    let again = json!({"metadata": {"name": "syncer", "labels": first["metadata"]["labels"]}, "spec": spec});
    acme.home.delete(SERVICE, "syncer").await;
    let second = acme.home.create(SERVICE, again).await;
    let former = acme.home.wait_exists(SERVICE, "syncer-former-1").await;
    assert_eq!(former["spec"]["clusterIP"], first["spec"]["clusterIP"]);

    let names = ["syncer-NAME", "NAME--shop"].map(|it| it.replace("NAME", &acme.name)).join(",");
    let enforcer = Enforcer::new(&acme.super_, &format!("kubernetes.io/metadata.name in ({names})"));
    enforcer.apply().await;
    let lookup = "nslookup -type=a kube-dns.kube-system.svc.cluster.local | sed -n '/^Name/,$s/^Address: //p'";
    ns.wait_output("app", lookup, text(&second["spec"]["clusterIP"])).await;
    wait_api_from(&ns, "app").await;
    eventually("exec follows", async || ns.tenant.kubectl(&["exec", "app", "--", "true"]).try_run().await).await;
    assert_eq!(containers(&ns).await, before);

    ns.tenant.delete_within(POD, "app", 1).await;
    acme.home.wait_gone(SERVICE, "syncer-former-1").await;
}
