//! Many syncers on one super cluster: what a standby watches, and a change of API server.

use e2e::prelude::*;
use http::Method;

use super::{Replica, service};

/// The API server's own count of the open watches of a resource within a namespace.
async fn wait_watches(cluster: &Cluster, kind: Kind, expected: u32) {
    let labels = format!(r#"resource="{}",scope="namespace",subresource="",verb="WATCH""#, kind.plural);
    let is_it = |line: &&str| line.starts_with("apiserver_longrunning_requests{") && line.contains(&labels);
    eventually(format!("{} have {expected} watches", kind.plural), async || {
        let metrics = cluster.request(Method::GET, "/metrics", None).await?;
        let line = text(&metrics).lines().find(is_it).unwrap_or_default();
        ensure(line.ends_with(&format!(" {expected}")), line)
    })
    .await;
}

#[tokio::test]
async fn a_standby_keeps_only_the_watches_of_dns_and_takes_over_whole() {
    needs!(Need::Lab, Need::Network);
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let launch = rig.syncer().flag("--tenant-quota=pods=2");
    let mut leader = Replica::spawn(launch.clone());
    leader.process.wait_syncing().await;
    let ns = rig.namespace("standby").await;
    for name in ["kept", "deleted"] {
        ns.tenant.create(POD, pod(name)).await;
        ns.super_.wait_exists(POD, name).await;
    }
    let (kept, namespaces) = (ns.super_.get(POD, "kept").await, rig.tenant.list(NAMESPACE).await.len() as u32);
    let standby = Replica::spawn(launch);
    // The quota has pods watched in every namespace.
    wait_watches(&rig.super_, POD, 2 * namespaces).await;
    wait_watches(&rig.super_, POD, namespaces).await;
    wait_watches(&rig.super_, SECRET, 1).await;
    // The Service `default/kubernetes` gets Events too.
    wait_watches(&rig.super_, EVENT, 2).await;

    ns.tenant.create(SERVICE, service("web")).await;
    let address = ns.super_.wait_exists(SERVICE, "web").await["spec"]["clusterIP"].take();
    let (resolver, name) = (e2e::dns::Resolver::at(&standby.address), format!("web.{}.svc.cluster.local.", ns.name));
    resolver.wait(&name, hickory_proto::rr::RecordType::A, &[text(&address)]).await;
    standby.assert_healthy().await;
    assert!(!standby.get("/metrics").await.unwrap().contains("syncer_quota_used{"));

    leader.process.signal("STOP");
    ns.tenant.delete_within(POD, "deleted", 0).await;
    ns.super_.wait_gone(POD, "deleted").await;
    for name in ["second", "third"] {
        ns.tenant.create(POD, pod(name)).await;
        ns.super_.wait_exists(POD, "second").await;
    }
    assert!(text(&ns.tenant.wait_event("third", "CopyRefused").await["message"]).contains("--tenant-quota"));
    assert_eq!(ns.super_.get(POD, "kept").await, kept);
}

#[tokio::test]
async fn nothing_is_missed_on_the_way_to_another_api_server_or_in_a_restore() {
    needs!(Need::Lab, Need::Network);
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let ns = rig.namespace("moved").await;
    let earlier = rig.syncer().start().await;
    ns.super_.wait_exists(CONFIG_MAP, "syncer.internal.moved.kube-root-ca.crt").await;
    drop(earlier);
    rig.super_.save_etcd().await;
    let balancer = rig.super_.balancer().await;
    let _syncer = rig.syncer().super_kubeconfig(balancer.kubeconfig()).flag("--leader-elect").start().await;
    let come_back = async || {
        ns.super_.delete(SECRET, "before").await;
        ns.super_.wait_exists(SECRET, "before").await;
    };
    for name in ["before", "during"] {
        ns.tenant.create(SECRET, secret(name, &[])).await;
        ns.super_.wait_exists(SECRET, name).await;
    }
    come_back().await;

    rig.super_.stop(Component::Twin).await;
    ns.super_.delete(SECRET, "during").await;
    balancer.switch();
    ns.super_.wait_exists(SECRET, "during").await;
    come_back().await;

    // The restored server takes a watch from any version, and would say nothing of what it has lost.
    rig.super_.restore_etcd().await;
    for name in ["before", "during"] {
        ns.super_.wait_exists(SECRET, name).await;
    }
}
