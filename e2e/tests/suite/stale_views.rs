//! No pod goes on what the syncer knew before a restore or a handover, and a watch that merely ends is neither.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use e2e::prelude::*;
use e2e::proxy::{ApiRequest, Injection};
use e2e::watch::{Action, Change, Watch};

const POLICIES: &str = "--sync=networkpolicies";
const DENY_COPY: &str = "syncer.internal.moved.deny";
const ISOLATED: &str = "syncer.internal/isolated";
/// For a syncer that does not wait to show that. One that waits passes however short this is.
const TEMPTATION: Duration = Duration::from_millis(1500);
/// How long a policy holds the pods of other namespaces.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

fn deny() -> Value {
    merged(named("deny"), json!({"spec": {"podSelector": {}}}))
}

fn is_isolated(copy: &Value) -> bool {
    copy["metadata"]["labels"][ISOLATED] == "ingress"
}

fn hold(proxy: &Proxy, ns: &Namespace, matches: fn(&ApiRequest) -> bool) -> Injection {
    let place = ns.super_name.clone();
    proxy.inject(Fault::Hold, move |request| request.namespace == place && matches(request))
}

/// A pod's copy, once the syncer is known to watch it.
async fn add_watched_pod(ns: &Namespace, name: &str) {
    ns.tenant.create(POD, pod(name).unschedulable()).await;
    ns.super_.wait_exists(POD, name).await;
    ns.super_.patch(POD, &format!("{name}/status"), json!({"status": {"message": "seen"}})).await;
    ns.tenant.wait(POD, name, |pod| pod["status"]["message"] == "seen").await;
}

async fn wait_until_it_writes(ns: &Namespace) {
    let name = unique("sign");
    ns.tenant.create(CONFIG_MAP, named(&name)).await;
    ns.super_.wait_exists(CONFIG_MAP, &name).await;
}

/// Only etcd stops, so the syncer keeps its Lease.
async fn take_snapshot(cluster: &Cluster) {
    cluster.stop(Component::Etcd).await;
    cluster.change_etcd_data(EtcdData::Save).await;
    cluster.resume(Component::Etcd).await;
    cluster.resume(Component::ApiServer).await;
}

async fn first(watch: &mut Watch, condition: impl Fn(&Value) -> bool) -> Change {
    watch.until(|change| condition(&change.object)).await.pop().unwrap()
}

/// The steps by which a syncer puts the policy of a namespace in force, each held up.
fn hold_each_step(proxy: &Proxy, guarded: &Namespace) -> [Vec<Injection>; 3] {
    [
        hold(proxy, guarded, |request| request.is("list", NETWORK_POLICY) || request.is("list", POD)),
        hold(proxy, guarded, |request| request.is("create", NETWORK_POLICY)),
        hold(proxy, guarded, |request| request.is("update", POD)),
    ]
    .map(|step| vec![step])
}

/// The tenant has the policy `deny` in `guarded`. The super cluster lacks its copy, and the label of the pod `old`.
async fn assert_new_pods_wait(guarded: &Namespace, other: &Namespace, steps: [Vec<Injection>; 3], held_since: Instant) {
    assert!(guarded.super_.find(NETWORK_POLICY, DENY_COPY).await.is_none());
    assert!(!is_isolated(&guarded.super_.get(POD, "old").await));
    let (mut policies, mut old) = (guarded.super_.watch(NETWORK_POLICY).await, guarded.super_.watch(POD).await);
    let births = [(guarded, guarded.super_.watch(POD).await), (other, other.super_.watch(POD).await)];
    for ns in [guarded, other] {
        ns.tenant.create(POD, pod("new").unschedulable()).await;
    }
    wait_until_it_writes(other).await;
    for step in steps {
        tokio::time::sleep(TEMPTATION).await;
        drop(step);
    }

    let copied = revision(&first(&mut policies, |copy| name(copy) == DENY_COPY).await.object);
    let labelled = revision(&first(&mut old, |copy| name(copy) == "old" && is_isolated(copy)).await.object);
    for (ns, mut watch) in births {
        let Change { object: new, at, .. } = first(&mut watch, |copy| name(copy) == "new").await;
        let (born, is_guarded) = (revision(&new), ns.name == guarded.name);
        assert_eq!(is_isolated(&new), is_guarded, "{new}");
        assert!(
            born > copied.max(labelled) || !is_guarded && at >= held_since + LONGEST_HOLD,
            "the new pod in {} came at revision {born}, the policy at {copied}, and the old pod's label at {labelled}",
            ns.name
        );
    }
}

#[tokio::test]
async fn after_a_restore_no_new_pod_comes_before_an_earlier_policy_is_back() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag(POLICIES).start().await;
    let (guarded, other) = tokio::join!(rig.namespace("guarded"), rig.namespace("other"));
    tokio::join!(add_watched_pod(&guarded, "old"), add_watched_pod(&other, "old"));
    take_snapshot(&rig.super_).await;

    guarded.tenant.create(NETWORK_POLICY, deny()).await;
    guarded.super_.wait_exists(NETWORK_POLICY, DENY_COPY).await;
    guarded.super_.wait(POD, "old", is_isolated).await;
    // With this pod, the syncer has concluded that the policy is in force.
    add_watched_pod(&other, "witness").await;

    let (steps, held_since) = (hold_each_step(&proxy, &guarded), Instant::now());
    rig.super_.restore_etcd().await;
    assert_new_pods_wait(&guarded, &other, steps, held_since).await;
}

#[tokio::test]
async fn after_a_restore_no_new_pod_comes_before_the_deletion_of_a_namespaces_last_policy() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag(POLICIES).start().await;
    let ns = rig.namespace("revived").await;
    ns.tenant.create(NETWORK_POLICY, deny()).await;
    ns.super_.wait_exists(NETWORK_POLICY, DENY_COPY).await;
    take_snapshot(&rig.super_).await;
    ns.tenant.delete(NETWORK_POLICY, "deny").await;
    ns.super_.wait_gone(NETWORK_POLICY, DENY_COPY).await;

    let unlisted = hold(&proxy, &ns, |request| request.is("list", NETWORK_POLICY));
    rig.super_.restore_etcd().await;
    ns.super_.get(NETWORK_POLICY, DENY_COPY).await;
    ns.tenant.create(POD, pod("new").unschedulable()).await;
    wait_until_it_writes(&ns).await;
    tokio::time::sleep(TEMPTATION).await;
    drop(unlisted);
    ns.super_.wait_exists(POD, "new").await;
    assert_eq!(ns.super_.find(NETWORK_POLICY, DENY_COPY).await, None);
}

#[tokio::test]
async fn after_a_restart_no_new_pod_comes_before_the_deletion_of_a_namespaces_last_policy() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let mut syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag(POLICIES).start().await;
    let ns = rig.namespace("unwatched").await;
    ns.tenant.create(NETWORK_POLICY, deny()).await;
    ns.super_.wait_exists(NETWORK_POLICY, DENY_COPY).await;
    syncer.kill();
    ns.tenant.delete(NETWORK_POLICY, "deny").await;
    ns.tenant.create(POD, pod("new").unschedulable()).await;

    let unlisted = hold(&proxy, &ns, |request| request.is("list", NETWORK_POLICY));
    syncer.respawn();
    unlisted.wait_hits(1).await;
    tokio::time::sleep(TEMPTATION).await;
    assert_eq!(ns.super_.find(POD, "new").await, None);
    drop(unlisted);
    ns.super_.wait_exists(POD, "new").await;
    assert_eq!(ns.super_.find(NETWORK_POLICY, DENY_COPY).await, None);
}

#[tokio::test]
async fn after_a_handover_no_new_pod_comes_before_an_earlier_policy() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (leaders, standbys) = (rig.super_.proxy(), rig.super_.proxy());
    let launch = |proxy: &Proxy| rig.syncer().super_kubeconfig(proxy.kubeconfig()).flags([POLICIES, "--leader-elect"]);
    let mut leader = launch(&leaders).start().await;
    let other = rig.namespace("other").await;
    add_watched_pod(&other, "old").await;
    let _standby = launch(&standbys).spawn();
    eventually("the standby watches", async || {
        let watches = |kind| standbys.requests().iter().any(|request| request.is("watch", kind));
        ensure([LEASE, NAMESPACE].into_iter().all(watches), "not yet")
    })
    .await;

    // The standby's watch is late, so it has not heard of the super namespace in which the leader leaves a policy undone.
    let late = standbys.inject(Fault::HoldEvents, |request| request.is("watch", NAMESPACE));
    let guarded = rig.namespace("guarded").await;
    add_watched_pod(&guarded, "old").await;
    let (undone, held_since) = (hold(&leaders, &guarded, ApiRequest::is_write), Instant::now());
    guarded.tenant.create(NETWORK_POLICY, deny()).await;
    undone.wait_hits(1).await;
    let place = guarded.super_name.clone();
    let unread = standbys.inject(Fault::Hold, move |request| {
        request.is("create", NAMESPACE) || request.is("get", NAMESPACE) && request.name == place
    });
    let mut steps = hold_each_step(&standbys, &guarded);
    steps[0].extend([late, unread]);
    leader.terminate().await;
    assert_new_pods_wait(&guarded, &other, steps, held_since).await;
}

#[tokio::test]
async fn the_copies_that_a_restore_revives_count_for_the_budget() {
    const BUDGET: usize = 3;
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    // Without policies, nothing but the budget holds a pod.
    let launch = rig.syncer().super_kubeconfig(proxy.kubeconfig()).env("SYNCER_NO_SYNC", "networkpolicies");
    let _syncer = launch.flag(format!("--tenant-quota=pods={BUDGET}")).start().await;
    let (former, other) = tokio::join!(rig.namespace("former"), rig.namespace("other"));
    let names = Vec::from_iter((0..BUDGET).map(|index| format!("p{index}")));
    for name in &names {
        add_watched_pod(&former, name).await;
    }
    take_snapshot(&rig.super_).await;
    for name in &names {
        former.tenant.delete(POD, name).await;
    }
    rig.tenant.within("kube-public").wait(CONFIG_MAP, "syncer.internal.quota", shows_use(0, BUDGET)).await;

    let unlisted = hold(&proxy, &former, |request| request.is("list", POD));
    let undeleted = hold(&proxy, &former, |request| request.is("delete", POD));
    rig.super_.restore_etcd().await;
    assert_eq!(former.super_.list(POD).await.len(), BUDGET);
    let mut copies = rig.super_.watch(POD).await;
    for name in &names {
        other.tenant.create(POD, pod(name).unschedulable()).await;
    }
    wait_until_it_writes(&other).await;
    for step in [unlisted, undeleted] {
        tokio::time::sleep(TEMPTATION).await;
        drop(step);
    }

    let (mut present, mut new) = (0, 0);
    while new < BUDGET {
        let Change { action, object, .. } = copies.next().await;
        present = present + usize::from(action == Action::Added) - usize::from(action == Action::Deleted);
        new += usize::from(action == Action::Added && object["metadata"]["namespace"] == other.super_name);
        assert!(present <= BUDGET, "{present} pods have copies under a budget for {BUDGET}");
    }
}

fn shows_use(used: usize, limit: usize) -> impl Fn(&Value) -> bool {
    move |report| text(&report["data"]["use"]).contains(&format!("pods: {used} of {limit}"))
}

/// That is what a healthy API server does to a watcher that it finds slow.
#[tokio::test]
async fn a_watch_that_ends_early_again_and_again_costs_no_list_no_warning_and_no_event() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let syncer =
        rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig()).start().await;
    let ns = rig.namespace("early").await;
    let is_ours = |request: &ApiRequest| request.namespace.is_empty() || request.namespace == ns.super_name;
    let count = |verb, kind| {
        let count = |proxy: &Proxy| proxy.requests().iter().filter(|it| it.is(verb, kind) && is_ours(it)).count();
        [count(&tenant), count(&super_)]
    };
    wait_until_it_writes(&ns).await;
    eventually("both clusters are watched", async || {
        let watches = [count("watch", CONFIG_MAP), count("watch", NAMESPACE)].concat();
        ensure(!watches.contains(&0), format!("{watches:?}"))
    })
    .await;
    // A new epoch would list the Namespaces again.
    let lists = || [count("list", CONFIG_MAP), count("list", NAMESPACE)];
    let (earlier_lists, earlier_log) = (lists(), syncer.log().len());

    let cut_once = |proxy: &Proxy| {
        let (place, is_spent) = (ns.super_name.clone(), AtomicBool::new(false));
        proxy.inject(Fault::CutWatch, move |request| {
            request.is("watch", CONFIG_MAP)
                && (request.namespace.is_empty() || request.namespace == place)
                && !is_spent.swap(true, Ordering::Relaxed)
        })
    };
    for name in (0..6).map(|round| format!("c{round}")) {
        let cut = cut_once(&tenant);
        ns.tenant.create(CONFIG_MAP, named(&name)).await;
        let copy = ns.super_.wait_exists(CONFIG_MAP, &name).await;
        cut.wait_hits(1).await;

        let cut = cut_once(&super_);
        ns.super_.delete(CONFIG_MAP, &name).await;
        ns.super_.wait(CONFIG_MAP, &name, |again| uid(again) != uid(&copy)).await;
        cut.wait_hits(1).await;
    }
    let log = syncer.log().split_off(earlier_log);
    assert_eq!((lists(), log.contains("cannot reach")), (earlier_lists, false), "{log}");
}
