//! What happens around the lists that fill the syncer's caches.

use e2e::prelude::*;
use e2e::proxy::{ApiRequest, Injection};

use crate::content::{content, holds};

#[tokio::test]
async fn a_deletion_that_no_watch_shows_is_found_by_the_next_list() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig());
    let _syncer = launch.start().await;
    let ns = rig.namespace("unseen").await;
    for name in ["original", "copy"] {
        ns.tenant.create(SECRET, content(SECRET, name, "1")).await;
        ns.super_.wait_exists(SECRET, name).await;
    }

    for (proxy, cluster, name) in [(&tenant, &ns.tenant, "original"), (&super_, &ns.super_, "copy")] {
        // A watch that began before a change, and cannot resume, has left the object in the cache.
        let watches = |request: &ApiRequest| request.is("watch", SECRET);
        let (_cut, expired) = (proxy.inject(Fault::CutWatch, watches), proxy.inject(Fault::Expire, watches));
        cluster.delete(SECRET, name).await;
        expired.wait_hits(1).await;
        match name {
            "original" => ns.super_.wait_gone(SECRET, name).await,
            _ => drop(ns.super_.wait_exists(SECRET, name).await),
        }
    }
}

#[tokio::test]
async fn after_a_restart_only_a_new_pod_goes_ahead_of_the_list_of_copies() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let mut syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("restart").await;
    ns.tenant.create(POD, pod("known").spec(json!({"schedulingGates": [{"name": "example.com/never"}]}))).await;
    ns.super_.wait_exists(POD, "known").await;

    syncer.kill();
    let _held = proxy.inject(Fault::Hold, |request| request.is("list", POD));
    let before = proxy.requests().len();
    ns.tenant.create(POD, pod("new").unschedulable()).await;
    syncer.respawn();
    ns.super_.wait_exists(POD, "new").await;
    let read: Vec<_> = proxy.requests().split_off(before).into_iter().filter(|it| it.is("get", POD)).collect();
    assert!(!read.is_empty() && read.iter().all(|request| request.name == "new"), "{read:#?}");
}

#[tokio::test]
async fn after_an_outage_the_list_of_namespaces_goes_first_and_a_new_pod_waits_for_no_other() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("outage").await;
    ns.tenant.create(SECRET, content(SECRET, "app", "1")).await;
    ns.tenant.create(POD, pod("old")).await;
    eventually("every list is in", async || {
        let requests = proxy.requests();
        let watches = |kind| requests.iter().any(|it| it.is("watch", kind) && it.namespace == ns.super_name);
        ensure([POD, SECRET].into_iter().all(watches), "not yet")
    })
    .await;
    ns.super_.wait_exists(POD, "old").await;
    ns.super_.wait_exists(SECRET, "app").await;

    let failing = proxy.inject(Fault::Refuse(503), |request| request.is("list", NAMESPACE));
    let stopped = std::time::Instant::now();
    rig.super_.stop(Component::ApiServer).await;
    let before = proxy.requests().len();
    rig.super_.resume(Component::ApiServer).await;
    ns.tenant.create(POD, pod("new")).await;
    ns.super_.delete(SECRET, "app").await;
    failing.wait_hits(2).await;
    let mut early = proxy.requests().split_off(before);
    early.retain(|it| it.namespace == ns.super_name && (it.is("list", POD) || it.is("list", SECRET)));
    // Each gives up waiting after half a minute, which a busy machine may take for the restart.
    early.retain(|it| it.at < stopped + Duration::from_secs(30));
    assert!(early.is_empty(), "{early:#?}");

    assert_eq!(ns.super_.find(POD, "new").await, None, "a restore may have undone its namespace's set-up");

    let held = proxy.inject(Fault::Hold, |it| it.is("list", POD) || it.is("list", SECRET) || it.is("list", CONFIG_MAP));
    drop(failing);
    ns.super_.wait_exists(POD, "new").await;
    drop(held);
    ns.super_.wait_exists(SECRET, "app").await;
}

fn reader(name: &str) -> Pod {
    pod(name).env_from(json!({"secretRef": {"name": name}})).unschedulable()
}

fn claim(name: &str) -> Value {
    let spec = json!({"storageClassName": "any", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(named(name), json!({"spec": spec}))
}

/// A restore of the super cluster looks like this to the syncer, until it has listed again.
#[tokio::test]
async fn once_a_watch_has_failed_no_pod_goes_on_what_the_cache_says_of_a_copy() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("setback").await;
    for name in ["new", "waiting"] {
        ns.tenant.create(SECRET, content(SECRET, name, "1")).await;
        ns.super_.wait_exists(SECRET, name).await;
    }
    ns.tenant
        .create(POD, reader("waiting").mount("/data", json!({"persistentVolumeClaim": {"claimName": "data"}})))
        .await;
    ns.tenant.wait_event("waiting", "WaitingForDependency").await;
    // The verdict on its Secret is given by now, since a later pod has had one too.
    ns.tenant.create(POD, merged(reader("waiting"), named("witness"))).await;
    ns.super_.wait_exists(POD, "witness").await;
    eventually("the copies are watched", async || {
        ensure(proxy.requests().iter().any(|it| it.is("watch", SECRET) && it.namespace == ns.super_name), "not yet")
    })
    .await;

    let watches = |request: &ApiRequest| request.is("watch", SECRET);
    let _faults = [Fault::CutWatch, Fault::Expire].map(|fault| proxy.inject(fault, watches));
    let unlisted = proxy.inject(Fault::Hold, |request| request.is("list", SECRET));
    for name in ["new", "waiting"] {
        ns.super_.delete(SECRET, name).await;
    }
    unlisted.wait_hits(1).await;
    ns.tenant.create(POD, reader("new")).await;
    ns.tenant.create(CLAIM, claim("data")).await;
    for name in ["new", "waiting"] {
        ns.super_.wait_exists(POD, name).await;
        assert!(ns.super_.find(SECRET, name).await.is_some(), "the pod {name} has overtaken its Secret");
    }
}

/// Without a watch of the copies to break, only that of the namespaces tells of a restore.
#[tokio::test]
async fn no_verdict_outlasts_an_outage_that_comes_while_the_copies_are_not_watched() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag("--dependency-timeout=5s").start().await;
    let _unlisted = proxy.inject(Fault::Refuse(429), |request| request.is("list", SECRET));
    let ns = rig.namespace("unwatched").await;
    let reader = |name| reader(name).spec(json!({"automountServiceAccountToken": false}));
    for name in ["waiting", "failing"] {
        ns.tenant.create(SECRET, content(SECRET, name, "1")).await;
    }
    let claimed = json!({"persistentVolumeClaim": {"claimName": "data"}});
    ns.tenant.create(POD, reader("waiting").mount("/data", claimed)).await;
    ns.super_.wait_exists(SECRET, "waiting").await;
    ns.tenant.wait_event("waiting", "WaitingForDependency").await;

    // Once the later pod has timed out, the first one's time is up too.
    ns.super_.delete(SECRET, "waiting").await;
    let outage = proxy.inject(Fault::Refuse(503), |request| request.is("get", SECRET) && request.name == "failing");
    ns.tenant.create(POD, reader("failing")).await;
    ns.super_.wait_exists(POD, "failing").await;
    assert!(outage.hits() < 30, "{} attempts have had no pause between them", outage.hits());
    drop(outage);
    let (cut, before) =
        (proxy.inject(Fault::CutWatch, |request| request.is("watch", NAMESPACE)), proxy.requests().len());
    rig.super_.patch(NAMESPACE, &ns.super_name, json!({"metadata": {"annotations": {"poke": "1"}}})).await;
    cut.wait_hits(1).await;
    drop(cut);
    eventually("the namespaces are listed again", async || {
        ensure(proxy.requests().split_off(before).iter().any(|it| it.is("list", NAMESPACE)), "not yet")
    })
    .await;

    ns.tenant.create(CLAIM, claim("data")).await;
    ns.super_.wait_exists(POD, "waiting").await;
    assert!(ns.super_.find(SECRET, "waiting").await.is_some(), "the pod has overtaken its Secret");
    let events = ns.tenant.events("waiting").await;
    assert!(events.iter().all(|event| event["reason"] != "DependencyTimeout"), "{events:?}");
}

/// Restarts the syncer, so that it takes the copies of Secrets to be as they were at `revision` while the faults last.
async fn restart_in_the_past(syncer: &mut Syncer, proxy: &Proxy, ns: &Namespace, revision: u64) -> [Injection; 2] {
    let faults = [(Fault::StaleList(revision), "list"), (Fault::HoldEvents, "watch")];
    let faults = faults.map(|(fault, verb)| proxy.inject(fault, move |request| request.is(verb, SECRET)));
    let before = proxy.requests().len();
    syncer.respawn();
    eventually("the outdated list is in", async || {
        let requests = proxy.requests().split_off(before);
        ensure(requests.iter().any(|it| it.is("watch", SECRET) && it.namespace == ns.super_name), "not yet")
    })
    .await;
    faults
}

#[tokio::test]
async fn no_pod_goes_on_what_an_outdated_list_says_of_a_copy() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let mut syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("outdated").await;
    let set = async |value| ns.tenant.patch(SECRET, "reverted", content(SECRET, "reverted", value)).await;
    ns.tenant.create(SECRET, content(SECRET, "reverted", "1")).await;
    let past = revision(&ns.super_.wait_exists(SECRET, "reverted").await);
    set("2").await;
    ns.super_.wait(SECRET, "reverted", |copy| holds(SECRET, copy, "2")).await;
    ns.tenant.create(SECRET, content(SECRET, "deleted", "1")).await;
    ns.super_.wait_exists(SECRET, "deleted").await;

    // The originals go back to what the list will show of their copies.
    syncer.kill();
    set("1").await;
    ns.tenant.delete(SECRET, "deleted").await;
    let _faults = restart_in_the_past(&mut syncer, &proxy, &ns, past).await;
    for name in ["reverted", "deleted"] {
        let reader = pod(name).env_from(json!({"secretRef": {"name": name, "optional": true}}));
        ns.tenant.create(POD, reader.unschedulable()).await;
        ns.super_.wait_exists(POD, name).await;
    }
    let is_reverted = holds(SECRET, &ns.super_.get(SECRET, "reverted").await, "1");
    assert_eq!((is_reverted, ns.super_.find(SECRET, "deleted").await), (true, None));

    // One read has proved the cache right, so further pods cost none.
    let before = proxy.requests().len();
    ns.tenant.create(POD, pod("next").env_from(json!({"secretRef": {"name": "reverted"}})).unschedulable()).await;
    ns.super_.wait_exists(POD, "next").await;
    assert!(!proxy.requests().split_off(before).iter().any(|it| it.is("get", SECRET) && it.name == "reverted"));
}

#[tokio::test]
async fn no_pod_goes_on_tokens_that_only_an_outdated_list_shows() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig());
    let mut syncer = launch.start().await;
    let ns = rig.namespace("phantom").await;
    ns.super_.wait_exists(CONFIG_MAP, "syncer.internal.api").await;
    // A refused pod gives up its tokens, once an Event says why it waits.
    let keep_tokens = || tenant.inject(Fault::Refuse(500), |request| request.is("create", EVENT));
    let (kept, refused) = (keep_tokens(), super_.inject(Fault::Refuse(422), |request| request.is("create", POD)));
    let app = ns.tenant.create(POD, pod("app").unschedulable()).await;
    let tokens = format!("syncer.internal.token.{}", uid(&app));
    let past = revision(&ns.super_.wait_exists(SECRET, &tokens).await);
    drop(kept);
    ns.super_.wait_gone(SECRET, &tokens).await;

    syncer.kill();
    drop(refused);
    let _kept = keep_tokens();
    // A pod that has waited starts with a dry run.
    let held = super_.inject(Fault::Hold, |request| request.is("create", POD));
    let _faults = restart_in_the_past(&mut syncer, &super_, &ns, past).await;
    drop(held);
    ns.super_.wait_exists(POD, "app").await;
    assert!(ns.super_.find(SECRET, &tokens).await.is_some(), "the pod has overtaken its tokens");
}
