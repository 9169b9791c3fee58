//! Two replicas, through every way in which leadership changes hands.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use e2e::prelude::*;
use jiff::Timestamp;

use super::{Replica, service};

/// When a replica logged `message` for the `nth` time.
async fn logged(replica: &Replica, message: &str, nth: usize) -> Timestamp {
    eventually(format!("{message:?} is logged {nth} times"), async || {
        let log = replica.process.log();
        let line = log.lines().filter(|line| line.contains(message)).nth(nth - 1).ok_or(log.clone())?;
        Ok(line.split(' ').next().unwrap().parse().unwrap())
    })
    .await
}

async fn assert_syncs(ns: &Namespace, name: &str) {
    ns.tenant.create(CONFIG_MAP, named(name)).await;
    ns.super_.wait_exists(CONFIG_MAP, name).await;
}

#[tokio::test]
async fn one_replica_writes_and_all_serve_through_sigterm_a_partition_and_kill_9() {
    needs!(Need::Network);
    let rig = Rig::private(PlaneSpec::default()).await;
    let ns = rig.namespace("elect").await;
    ns.tenant.create(SERVICE, service("web")).await;

    let tenant_proxy = rig.tenant.proxy();
    let silent = tenant_proxy.inject(Fault::Hold, |request| request.is("get", NAMESPACE));
    let unlisted = tenant_proxy.inject(Fault::Hold, |request| request.is("list", SECRET));
    let mut first =
        Replica::spawn(rig.syncer().tenant_kubeconfig(tenant_proxy.kubeconfig()).flag("--shutdown-delay=10m"));
    first.wait_reply("/readyz", "503 waiting for the tenant API server\n").await;
    first.wait_reply("/healthz", "200 ok").await;
    drop(silent);
    first.wait_reply("/readyz", "503 waiting for the tenant's secrets\n").await;
    drop(unlisted);
    first.process.wait_syncing().await;
    first.wait_reply("/readyz", "200 ok").await;
    ns.super_.wait_exists(SERVICE, "web").await;

    // A standby is ready and answers, watches the Lease, and writes nothing.
    let (proxy, tenant_user) = (rig.super_.proxy(), rig.tenant.for_another_syncer().await);
    let tenant_audit = tenant_user.audit();
    let launch =
        rig.syncer().super_kubeconfig(proxy.kubeconfig()).tenant_kubeconfig(tenant_user.syncer_kubeconfig().path());
    let mut second = Replica::spawn(launch);
    second.wait_reply("/readyz", "200 ok").await;
    second.assert_resolves(&ns, "web").await;
    second.wait_metric("syncer_leader", "", |leads| leads == 0.0).await;
    first.wait_metric("syncer_leader", "", |leads| leads == 1.0).await;
    let (leases, lease) = (rig.super_.within("default"), format!("syncer-{}", rig.name));
    for _ in 0..2 {
        let seen = leases.get(LEASE, &lease).await;
        leases.wait(LEASE, &lease, |now| now["spec"]["renewTime"] != seen["spec"]["renewTime"]).await;
    }
    let requests = proxy.requests();
    assert!(tenant_audit.writes().is_empty() && !requests.iter().any(|request| request.is_write()));
    let on_lease = requests.iter().filter(|request| request.resource == "leases").map(|request| request.verb);
    assert_eq!(Vec::from_iter(on_lease), ["get", "list", "watch"]);

    // SIGTERM frees the Lease at once, and the process goes on answering.
    let signalled = Timestamp::now();
    first.process.signal("TERM");
    logged(&first, "released the Lease", 1).await;
    println!("takeover after SIGTERM: {:#}", logged(&second, "syncing", 1).await.duration_since(signalled));
    first.wait_reply("/readyz", "503 shutting down").await;
    first.assert_resolves(&ns, "web").await;
    assert_syncs(&ns, "after-sigterm").await;
    drop(first);

    // A leader that cannot renew has stopped before its successor starts, and stands by.
    let mut third = Replica::spawn(rig.syncer());
    third.process.wait_log("standing by").await;
    let partition = proxy.inject(Fault::Refuse(503), |request| request.resource == "leases");
    let stopped = logged(&second, "stopped leading", 1).await;
    let copies_written = || proxy.requests().iter().filter(|it| it.is_write() && it.resource == "configmaps").count();
    let before = copies_written();
    assert_syncs(&ns, "in-the-partition").await;
    assert!(stopped < logged(&third, "INFO leading", 1).await);
    assert_eq!(copies_written(), before);
    second.assert_healthy().await;
    drop(partition);
    logged(&second, "standing by", 2).await;

    let killed = Timestamp::now();
    third.process.kill();
    println!("takeover after kill -9: {:#}", logged(&second, "syncing", 2).await.duration_since(killed));
    assert_syncs(&ns, "after-kill").await;
    assert_eq!(leases.get(LEASE, &lease).await["spec"]["leaseTransitions"], 3);

    // A deleted Lease comes back, and is left without a holder.
    leases.delete(LEASE, &lease).await;
    let made = leases.wait_exists(LEASE, &lease).await;
    leases.wait(LEASE, &lease, |now| now["spec"]["renewTime"] != made["spec"]["renewTime"]).await;
    // A slow server gets the time that is left.
    let _slow = proxy.inject(Fault::Delay(Duration::from_millis(1200)), |request| request.is("update", LEASE));
    assert!(second.process.terminate().await.success());
    assert_eq!(leases.get(LEASE, &lease).await["spec"]["holderIdentity"], Value::Null);
    leases.delete(LEASE, &lease).await;
}

#[tokio::test]
async fn a_replica_that_is_stopped_while_it_takes_the_lease_leaves_it_free() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (leases, lease) = (rig.super_.within("default"), format!("syncer-{}", rig.name));
    // The first replica makes the Lease, and the second finds it free.
    for verb in ["create", "update"] {
        let proxy = rig.super_.proxy();
        let claims = AtomicUsize::new(0);
        let _unanswered = proxy.inject(Fault::HoldReply, move |request| {
            request.is(verb, LEASE) && claims.fetch_add(1, Ordering::Relaxed) == 0
        });
        let mut syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag("--leader-elect").spawn();
        leases.wait(LEASE, &lease, |lease| lease["spec"]["holderIdentity"].is_string()).await;
        assert!(syncer.terminate().await.success());
        assert_eq!(leases.get(LEASE, &lease).await["spec"]["holderIdentity"], Value::Null, "{verb}");
    }
    leases.delete(LEASE, &lease).await;
}
