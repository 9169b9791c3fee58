//! One writer: replicas through every change of leader, and daemons that meet by mistake.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use e2e::prelude::*;
use e2e::syncer::Launch;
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
    // Whether there is another Lease, who holds this one; and from then on only the watch.
    assert_eq!(Vec::from_iter(on_lease), ["list", "get", "list", "watch"]);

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

/// With a kubeconfig of the super cluster that names this namespace.
fn in_namespace(rig: &Rig, namespace: &str) -> Launch {
    let named = |config: &mut Value| config["contexts"][0]["context"]["namespace"] = namespace.into();
    rig.syncer().super_kubeconfig(rig.super_.syncer_kubeconfig().edited(named).path())
}

async fn holder(rig: &Rig, namespace: &str) -> String {
    let lease = rig.super_.within(namespace).get(LEASE, &format!("syncer-{}", rig.name)).await;
    text(&lease["spec"]["holderIdentity"]).to_owned()
}

async fn assert_gives_way(launch: Launch, holder: &str) {
    let mut second = launch.spawn();
    assert_eq!(second.wait_exit().await.code(), Some(1));
    let log = second.log();
    assert!(log.lines().last().unwrap().contains(&format!("{holder} holds the Lease")), "{log}");
    assert!(!log.contains("leading"), "{log}");
}

#[tokio::test]
async fn a_second_daemon_names_the_first_and_only_a_dead_one_is_replaced_at_once() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (ns, lease) = (rig.namespace("lone").await, format!("syncer-{}", rig.name));
    let launch = in_namespace(&rig, "no-such-namespace").advertised();
    let mut first = launch.clone().start().await;
    let its_name = holder(&rig, "default").await;
    assert!(its_name.ends_with(&format!("pid{}", first.pid())), "{its_name}");
    tokio::join!(
        assert_gives_way(launch.clone(), &its_name),
        assert_gives_way(in_namespace(&rig, "kube-public"), &its_name),
        assert_gives_way(rig.syncer().flag("--lease-namespace=kube-public"), &its_name),
    );
    assert_eq!(rig.super_.within("kube-public").find(LEASE, &lease).await, None);
    let refused = in_namespace(&rig, "kube-public").command(&["cleanup", "--yes"]).output().await;
    assert!(refused.code == Some(1) && refused.stderr.contains(&its_name), "{refused:?}");

    // A start that waited for this Lease would never end.
    first.kill();
    rig.super_.within("default").patch(LEASE, &lease, json!({"spec": {"leaseDurationSeconds": 3600}})).await;
    first.restart().await;
    assert_syncs(&ns, "after-kill").await;

    // A frozen one is waited out, and ends when it wakes.
    first.signal("STOP");
    let frozen = Instant::now();
    let mut second = rig.syncer().start().await;
    assert!(frozen.elapsed() >= Duration::from_secs(15), "{:?}", frozen.elapsed());
    first.signal("CONT");
    assert_eq!(first.wait_exit().await.code(), Some(1));
    assert!(first.log().contains(&holder(&rig, "default").await), "{}", first.log());

    // So is one that has died on another machine, wherever its Lease is.
    second.kill();
    let dead = json!({"spec": {"holderIdentity": "far_0_pid1", "leaseDurationSeconds": 3}});
    rig.super_.within("default").patch(LEASE, &lease, dead.clone()).await;
    rig.super_.within("kube-public").create(LEASE, merged(named(&lease), dead)).await;
    let start = Instant::now();
    second.restart().await;
    assert!(start.elapsed() >= Duration::from_secs(3), "{:?}", start.elapsed());
    assert_eq!(holder(&rig, "kube-public").await, "");
    assert_syncs(&ns, "after-a-move").await;

    second.kill();
    rig.syncer().command(&["cleanup", "--yes", "--timeout=0"]).run().await;
    for namespace in ["default", "kube-public"] {
        assert_eq!(rig.super_.within(namespace).find(LEASE, &lease).await, None);
    }
}

#[tokio::test]
async fn a_trial_and_a_later_installation_see_each_other() {
    needs!(Need::Lab);
    let rig = Rig::private(PlaneSpec::default()).await;
    let mut trial = rig.syncer().start().await;
    let installed = rig.fenced_syncer(json!({})).await.flag("--leader-elect");
    let mut installed = installed.spawn();
    let line = installed.wait_log("standing by").await;
    assert!(line.contains(&holder(&rig, "default").await), "{line}");
    assert!(trial.terminate().await.success());
    installed.wait_syncing().await;
    assert_gives_way(rig.syncer(), &holder(&rig, &format!("syncer-{}", rig.name)).await).await;
}

#[tokio::test]
async fn a_rolling_upgrade_has_one_lease_in_the_namespace_that_the_flag_names() {
    needs!(Need::Lab, Need::Release("f24e14b"));
    let rig = Rig::private(PlaneSpec::default()).await;
    let launch = in_namespace(&rig, "kube-public").flag("--leader-elect");
    let mut old = launch.clone().release("f24e14b").start().await;
    let mut new = launch.clone().flag("--lease-namespace=kube-public").spawn();
    new.wait_log("standing by").await;
    assert!(old.terminate().await.success());
    new.wait_syncing().await;
    // A rollback too.
    old.respawn();
    old.wait_log("standing by").await;
    old.kill();

    let mut next = launch.spawn();
    next.wait_log("standing by").await;
    assert!(new.terminate().await.success());
    next.wait_syncing().await;
    assert!(holder(&rig, "default").await.ends_with(&format!("pid{}", next.pid())));
}

#[tokio::test]
async fn a_lone_daemon_keeps_the_nodes_alive_through_an_outage_and_syncs_after_it() {
    needs!(Need::Kubelet);
    let rig = Rig::private(PlaneSpec::default()).await;
    let (ns, proxy) = (rig.namespace("outage").await, rig.super_.proxy());
    let mut syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let app = ns.run(pod("app")).await;

    let outage = proxy.inject(Fault::Refuse(503), |_| true);
    syncer.wait_log("stopped leading").await;
    let (beats, node) = (rig.tenant.within("kube-node-lease"), text(&app["spec"]["nodeName"]));
    for _ in 0..2 {
        let seen = beats.get(LEASE, node).await;
        beats.wait(LEASE, node, |now| now["spec"]["renewTime"] != seen["spec"]["renewTime"]).await;
    }
    drop(outage);
    assert_syncs(&ns, "afterwards").await;
}
