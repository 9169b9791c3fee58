//! Faults that must not outlast their cause.

use std::sync::atomic::{AtomicUsize, Ordering};

use e2e::prelude::*;

fn is_half_deleted(pod: &Value) -> bool {
    pod["metadata"]["deletionGracePeriodSeconds"] == 0
}

#[tokio::test]
async fn a_deletion_whose_last_step_failed_is_finished() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("half").await;
    let app = ns.run(pod("app")).await;
    let ban = Ban::new(&ns.tenant, "DELETE", POD, Ban::SECOND_STEP).await;
    ns.tenant.delete(POD, "app").await;
    ns.tenant.wait(POD, "app", is_half_deleted).await;
    drop(ban);
    ns.tenant.wait_gone(POD, "app").await;
    ns.super_.wait_gone(SECRET, &format!("syncer.internal.token.{}", uid(&app))).await;

    // No kubelet would finish the deletion of a copy without a node.
    ns.tenant.create(POD, pod("pending").unschedulable()).await;
    ns.super_.wait_exists(POD, "pending").await;
    let ban = Ban::new(&ns.super_, "DELETE", POD, Ban::SECOND_STEP).await;
    ns.tenant.delete(POD, "pending").await;
    ns.super_.wait(POD, "pending", is_half_deleted).await;
    drop(ban);
    ns.super_.wait_gone(POD, "pending").await;
}

#[tokio::test]
async fn a_refused_debug_container_says_why_and_holds_back_no_later_one() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("debug").await;
    ns.run(pod("app")).await;
    for profile in ["general", "baseline"] {
        let flags = [format!("--profile={profile}"), format!("--container={profile}"), format!("--image={IMAGE}")];
        ns.tenant.kubectl(&["debug", "app"]).args(flags).run().await;
    }
    let state = |pod: &Value, name: &str| {
        let statuses = items(&pod["status"]["ephemeralContainerStatuses"]);
        statuses.iter().find(|status| status["name"] == name).map(|status| status["state"].clone()).unwrap_or_default()
    };
    let app = ns.tenant.wait(POD, "app", |pod| state(pod, "baseline")["running"].is_object()).await;
    assert!(text(&state(&app, "general")["waiting"]["message"]).contains("SYS_PTRACE"), "{app:#}");
    ns.tenant.patch(POD, "app", json!({"metadata": {"labels": {"later": "change"}}})).await;
    ns.super_.wait(POD, "app", |copy| copy["metadata"]["labels"]["later"] == "change").await;
}

#[tokio::test]
async fn a_failed_page_is_asked_again_and_a_proxys_no_is_not_final() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let ns = rig.namespace("pages").await;
    for index in 0..50 {
        ns.tenant.create(SECRET, named(&format!("secret-{index}"))).await;
    }
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let failing = [(429, 10), (500, 7)].map(|(code, period)| {
        let lists = AtomicUsize::new(1);
        let is_due = move || lists.fetch_add(1, Ordering::Relaxed).is_multiple_of(period);
        tenant.inject(Fault::Refuse(code), move |request| request.is("list", SECRET) && is_due())
    });
    let _many_pages = tenant.inject(Fault::ShortPage, |request| request.is("list", SECRET));
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig());
    let _syncer = launch.flags(["--copy=referenced", "--dependency-timeout=10m"]).start().await;
    assert!(failing.iter().all(|fault| fault.hits() >= 2));

    for code in [400, 403] {
        let name = format!("secret-{code}");
        let proxy = super_.inject(Fault::RefuseBare(code), |request| request.is("create", SECRET));
        ns.tenant.create(SECRET, named(&format!("{name}-db"))).await;
        let reader = pod(&name).env_from(json!({"secretRef": {"name": format!("{name}-db")}}));
        ns.tenant.create(POD, reader.spec(json!({"automountServiceAccountToken": false})).unschedulable()).await;
        ns.tenant.wait_event(&name, "WaitingForDependency").await;
        proxy.wait_hits(3).await;
        assert_eq!(ns.super_.find(POD, &name).await, None);
        drop(proxy);
        let copy = ns.super_.wait_exists(POD, &name).await;
        assert!(revision(&ns.super_.get(SECRET, &format!("{name}-db")).await) < revision(&copy));
    }
}

/// Plays the scheduler and the kubelet.
async fn start(ns: &Namespace, pod: &str, phase: &str) {
    ns.super_.wait_exists(POD, pod).await;
    let binding = merged(named(pod), json!({"target": {"name": "node"}}));
    ns.super_.try_post(POD, &format!("{pod}/binding"), binding).await.unwrap();
    let status = json!({"status": {"phase": phase, "startTime": "2026-01-01T00:00:00Z"}});
    ns.super_.patch(POD, &format!("{pod}/status"), status).await;
    ns.tenant.wait(POD, pod, |pod| pod["status"]["phase"] == phase).await;
}

#[tokio::test]
async fn a_restore_reruns_no_pod_and_an_idle_mirror_cuts_no_grace_period_short() {
    let super_ = PlaneSpec::default().controller_flag("--controllers=*,-nodelifecycle");
    let rig = Rig::isolated(PlaneSpec::default(), super_).await;
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    rig.super_.create(NODE, merged(named("node"), json!({"status": status}))).await;
    let _syncer = rig.syncer().flag("--mirror-idle-timeout=1s").start().await;
    let ns = rig.namespace("played").await;
    copies_that_a_restore_revives_do_not_run_again(&rig, &ns).await;
    an_idle_mirror_outlasts_its_daemons_grace_period(&rig, &ns).await;
}

#[tokio::test]
async fn a_started_pod_whose_copy_vanishes_unseen_gets_no_second() {
    let super_ = PlaneSpec::default().controller_flag("--controllers=*,-nodelifecycle");
    let rig = Rig::isolated(PlaneSpec::default(), super_).await;
    rig.super_.create(NODE, named("node")).await;
    let (mut syncer, ns) = tokio::join!(rig.syncer().start(), rig.namespace("unseen"));
    ns.tenant.create(POD, pod("app")).await;
    ns.super_.wait_exists(POD, "app").await;
    start(&ns, "app", "Running").await;
    syncer.kill();
    ns.super_.delete_within(POD, "app", 0).await;
    let audit = rig.super_.audit();
    syncer.restart().await;
    ns.tenant.wait_event("app", "CopyLost").await;
    ns.tenant.wait_gone(POD, "app").await;
    assert!(audit.writes().iter().all(|write| write.resource != "pods"), "{:#?}", audit.writes());
}

async fn copies_that_a_restore_revives_do_not_run_again(rig: &Rig, ns: &Namespace) {
    for name in ["done", "running"] {
        ns.tenant.create(POD, pod(name)).await;
        ns.super_.wait_exists(POD, name).await;
    }
    rig.super_.save_etcd().await;
    tokio::join!(start(ns, "done", "Succeeded"), start(ns, "running", "Running"));
    let done = ns.tenant.get(POD, "done").await;

    rig.super_.restore_etcd().await;
    tokio::join!(ns.super_.wait_gone(POD, "done"), ns.super_.wait_gone(POD, "running"));
    ns.tenant.wait_gone(POD, "running").await;
    assert_eq!(ns.tenant.get(POD, "done").await, done);
    let reasons = Vec::from_iter(ns.tenant.list(EVENT).await.iter().map(|event| text(&event["reason"]).to_owned()));
    assert_eq!(reasons, ["CopyLost"]);
}

async fn an_idle_mirror_outlasts_its_daemons_grace_period(rig: &Rig, ns: &Namespace) {
    let mut daemons = deployment(pod("daemon").spec(json!({"terminationGracePeriodSeconds": 60})), 1);
    daemons["spec"].as_object_mut().unwrap().remove("replicas");
    ns.tenant.create(DAEMON_SET, daemons).await;
    let copy = eventually("a copy", async || ns.super_.list(POD).await.pop().ok_or(String::new())).await;
    let daemon = name(&copy);
    start(ns, daemon, "Running").await;

    ns.tenant.delete(POD, "done").await;
    let ending = ns.super_.wait(POD, daemon, |copy| copy["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(ending["metadata"]["deletionGracePeriodSeconds"], 60);
    // Without its Node, the tenant would force the pod out.
    ns.super_.patch(POD, &format!("{daemon}/status"), json!({"status": {"message": "stopping"}})).await;
    ns.tenant.wait(POD, daemon, |pod| pod["status"]["message"] == "stopping").await;
    rig.tenant.get(NODE, "node").await;

    ns.super_.delete_within(POD, daemon, 0).await;
    rig.tenant.wait_gone(NODE, "node").await;
    eventually("no daemon is left", async || ensure(ns.tenant.list(POD).await.is_empty(), "one is")).await;
    assert_eq!(ns.super_.list(POD).await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_new_pods_token_names_its_node() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("node").await;
    let app = ns.run(pod("app")).await;
    eventually("the tenant says which node has the token", async || {
        let token = ns.try_exec("app", &format!("cat {TOKEN_DIRECTORY}/token")).await?;
        let reviews = Kind::global("authentication.k8s.io/v1", "TokenReview", "tokenreviews");
        let extra =
            rig.tenant.create(reviews, json!({"spec": {"token": token}})).await["status"]["user"]["extra"].take();
        ensure(extra["authentication.kubernetes.io/node-name"] == json!([app["spec"]["nodeName"]]), extra)
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_is_replaced_during_a_request_gets_no_copy_on_its_successors_account() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let ns = rig.namespace("replaced").await;
    let bare = |name: &str| pod(name).spec(json!({"automountServiceAccountToken": false})).unschedulable();
    let spec = json!({"storageClassName": "any", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    ns.tenant.create(CLAIM, merged(named("data"), json!({"spec": spec}))).await;
    let mut syncer = rig.syncer().start().await;
    ns.super_.wait_exists(CLAIM, "data").await;
    syncer.kill();
    ns.tenant.create(POD, bare("app").mount("/d", json!({"persistentVolumeClaim": {"claimName": "data"}}))).await;

    let (proxy, audit) = (rig.tenant.proxy(), rig.super_.audit());
    let held = proxy.inject(Fault::Hold, |request| request.is("get", CLAIM));
    let _syncer = rig.syncer().tenant_kubeconfig(proxy.kubeconfig()).start().await;
    held.wait_hits(1).await;
    ns.tenant.delete_within(POD, "app", 0).await;
    let successor = ns.tenant.create(POD, bare("app")).await;
    // The same watch brings it, so the syncer has seen the successor by then.
    ns.tenant.create(POD, bare("later")).await;
    ns.super_.wait_exists(POD, "later").await;
    drop(held);

    ns.super_.wait(POD, "app", |copy| copy["metadata"]["annotations"]["syncer.internal/uid"] == uid(&successor)).await;
    let writes = audit.writes();
    assert!(!writes.iter().any(|write| write.resource == "pods" && write.verb == "delete"), "{writes:#?}");
}

#[tokio::test]
async fn a_refused_binding_is_reported_and_tried_again() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("binding").await;
    let ban = Ban::new(&ns.tenant, "CREATE", Kind { plural: "pods/binding", ..POD }, "true").await;
    ns.tenant.create(POD, pod("app")).await;
    assert!(text(&ns.tenant.wait_event("app", "NodeMismatch").await["message"]).contains(Ban::MESSAGE));
    drop(ban);
    ns.tenant.wait(POD, "app", is_ready).await;
}

#[tokio::test]
async fn a_binding_that_a_restore_undoes_unseen_is_made_again() {
    let super_ = PlaneSpec::default().controller_flag("--controllers=*,-nodelifecycle");
    let rig = Rig::isolated(PlaneSpec::default(), super_).await;
    rig.super_.create(NODE, named("node")).await;
    let ns = rig.namespace("unbound").await;
    ns.tenant.create(POD, pod("app")).await;
    let copied = rig.syncer().start().await;
    ns.super_.wait_exists(POD, "app").await;
    drop(copied);
    rig.tenant.save_etcd().await;

    let tenant = rig.tenant.proxy();
    let _syncer = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).start().await;
    // Its copy shows that the syncer's first lists are over.
    ns.tenant.create(POD, pod("later")).await;
    ns.super_.wait_exists(POD, "later").await;
    let lists = tenant.inject(Fault::Hold, |request| request.is("list", POD));
    let events = [Fault::CutWatch, Fault::Expire].map(|fault| tenant.inject(fault, |request| request.is("watch", POD)));
    ns.super_.try_post(POD, "app/binding", merged(named("app"), json!({"target": {"name": "node"}}))).await.unwrap();
    ns.tenant.wait(POD, "app", |pod| pod["spec"]["nodeName"] == "node").await;
    lists.wait_hits(1).await;
    rig.tenant.restore_etcd().await;
    assert_eq!(ns.tenant.get(POD, "app").await["spec"].get("nodeName"), None);
    drop((events, lists));
    ns.tenant.wait(POD, "app", |pod| pod["spec"]["nodeName"] == "node").await;
}

#[tokio::test]
async fn a_deletion_that_a_restore_undoes_unseen_is_made_again() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let ns = rig.namespace("revived").await;
    ns.tenant.create(SECRET, secret("doomed", &[])).await;
    let copied = rig.syncer().start().await;
    let copy = ns.super_.wait_exists(SECRET, "doomed").await;
    drop(copied);
    rig.super_.save_etcd().await;

    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    // Its copy shows that the syncer's first lists are over.
    ns.tenant.create(SECRET, secret("later", &[])).await;
    ns.super_.wait_exists(SECRET, "later").await;
    let lists = proxy.inject(Fault::Hold, |request| request.is("list", SECRET));
    let events =
        [Fault::CutWatch, Fault::Expire].map(|fault| proxy.inject(fault, |request| request.is("watch", SECRET)));
    ns.tenant.delete(SECRET, "doomed").await;
    ns.super_.wait_gone(SECRET, "doomed").await;
    lists.wait_hits(1).await;
    rig.super_.restore_etcd().await;
    assert_eq!(ns.super_.get(SECRET, "doomed").await, copy);
    drop((events, lists));
    ns.super_.wait_gone(SECRET, "doomed").await;
}

#[tokio::test]
async fn a_copy_goes_with_an_original_that_no_list_or_watch_has_shown() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.tenant.proxy();
    let _syncer = rig.syncer().tenant_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("brief").await;
    ns.tenant.create(SECRET, secret("earlier", &[])).await;
    ns.super_.wait_exists(SECRET, "earlier").await;
    let lists = proxy.inject(Fault::Hold, |request| request.is("list", SECRET));
    let events =
        [Fault::CutWatch, Fault::Expire].map(|fault| proxy.inject(fault, |request| request.is("watch", SECRET)));
    ns.tenant.create(SECRET, secret("brief", &[])).await;
    lists.wait_hits(1).await;
    ns.tenant.create(POD, pod("app").mount("/s", json!({"secret": {"secretName": "brief"}})).unschedulable()).await;
    ns.super_.wait_exists(POD, "app").await;
    ns.tenant.create(POD, pod("later").unschedulable()).await;
    ns.super_.wait_exists(POD, "later").await;
    ns.tenant.delete(SECRET, "brief").await;
    assert!(ns.super_.find(SECRET, "brief").await.is_some());
    drop((events, lists));
    ns.super_.wait_gone(SECRET, "brief").await;
}

#[tokio::test]
async fn a_waiting_pods_tokens_go_only_after_an_event_says_why() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.tenant.proxy();
    let _syncer = rig.syncer().tenant_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.unguarded_namespace("unsent").await;
    ns.super_.wait_exists(CONFIG_MAP, "syncer.internal.api").await;
    let no_events = proxy.inject(Fault::Refuse(500), |request| request.is("create", EVENT));
    let privileged = pod("app").container(json!({"securityContext": {"privileged": true}}));
    let tokens = format!("syncer.internal.token.{}", uid(&ns.tenant.create(POD, privileged).await));
    ns.tenant.wait(POD, "app", |pod| condition(pod, "PodScheduled")["reason"] == "CopyRefused").await;
    no_events.wait_hits(5).await;
    assert!(ns.super_.find(SECRET, &tokens).await.is_some());
    drop(no_events);
    ns.tenant.wait_event("app", "CopyRefused").await;
    ns.super_.wait_gone(SECRET, &tokens).await;
}

#[tokio::test]
async fn a_frozen_syncers_late_deletion_spares_the_copy_of_a_later_secret() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let mut frozen = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("late").await;
    ns.tenant.create(SECRET, secret("db", &[("password", "old")])).await;
    let copy = ns.super_.wait_exists(SECRET, "db").await;

    let on_its_way = proxy.inject(Fault::Hold, |request| request.is("delete", SECRET));
    ns.tenant.delete(SECRET, "db").await;
    on_its_way.wait_hits(1).await;
    frozen.signal("STOP");
    ns.tenant.create(SECRET, secret("db", &[("password", "new")])).await;
    let _successor = rig.syncer().start().await;
    ns.super_.wait(SECRET, "db", |copy| secret_value(copy, "password").unwrap() == "new").await;

    let (answers, mut answered) = tokio::sync::mpsc::unbounded_channel();
    proxy.observe(move |exchange| _ = answers.send(exchange.code));
    drop(on_its_way);
    assert_eq!(answered.recv().await, Some(409));
    assert_eq!(uid(&ns.super_.get(SECRET, "db").await), uid(&copy));
}
