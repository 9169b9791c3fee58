//! Pods and the Secrets and ConfigMaps that they refer to.

use std::collections::HashMap;

use e2e::prelude::*;
use futures::StreamExt;

use crate::content::{content, holds};

#[tokio::test]
async fn a_pod_runs_without_its_optional_secret_and_gets_it_later() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("optional").await;
    ns.run(pod("app").mount("/late", json!({"secret": {"secretName": "late", "optional": true}}))).await;
    assert_eq!(ns.exec("app", "ls /late").await, "");
    assert!(ns.tenant.events("app").await.iter().all(|event| event["reason"] != "DependencyTimeout"));

    ns.tenant.create(SECRET, secret("late", &[("key", "here")])).await;
    ns.wait_output("app", "cat /late/key", "here").await;
}

#[tokio::test]
async fn a_missing_secret_or_key_shows_in_the_tenant_and_the_pod_starts_when_it_appears() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("required").await;
    let stuck_on = |cause: &'static str| {
        move |pod: &Value| {
            let waiting = &pod["status"]["containerStatuses"][0]["state"]["waiting"];
            waiting["reason"] == "CreateContainerConfigError" && text(&waiting["message"]).contains(cause)
        }
    };
    let reader = pod("app").variable("PASSWORD", json!({"secretKeyRef": {"name": "db", "key": "password"}}));
    ns.tenant.create(POD, reader).await;
    ns.tenant.wait(POD, "app", stuck_on(r#"secret "db" not found"#)).await;

    ns.tenant.create(SECRET, secret("db", &[("user", "u")])).await;
    ns.tenant.wait(POD, "app", stuck_on("couldn't find key password")).await;

    ns.tenant.patch(SECRET, "db", secret("db", &[("password", "p")])).await;
    ns.tenant.wait(POD, "app", is_ready).await;
    assert_eq!(ns.exec("app", "echo $PASSWORD").await, "p\n");
}

#[tokio::test]
async fn a_secret_over_quota_does_not_hold_its_pod_and_follows_later() {
    let ns = Rig::shared().await.namespace("quota").await;
    ns.tenant.create(CONFIG_MAP, named("first")).await;
    ns.super_.wait_exists(CONFIG_MAP, "first").await;
    ns.super_.create(QUOTA, merged(named("none"), json!({"spec": {"hard": {"secrets": "0"}}}))).await;
    eventually("the quota is enforced", async || {
        let probe = ["create", "secret", "generic", "probe", "--dry-run=server"];
        let output = ns.super_.kubectl(&probe).output().await;
        ensure(output.stderr.contains("exceeded quota"), format!("{output:?}"))
    })
    .await;

    ns.tenant.create(SECRET, secret("extra", &[("key", "1")])).await;
    // Without a token, whose Secret the quota would refuse too.
    let reader = pod("app").spec(json!({"automountServiceAccountToken": false}));
    ns.tenant.create(POD, reader.mount("/extra", json!({"secret": {"secretName": "extra"}}))).await;
    ns.super_.wait_exists(POD, "app").await;
    let warning = ns.tenant.wait_event("app", "DependencyRefused").await;
    assert!(warning["type"] == "Warning" && text(&warning["message"]).contains("extra"), "{warning}");
    let refusal = ns.tenant.wait_event("extra", "CopyRefused").await;
    assert!(text(&refusal["message"]).contains("exceeded quota"), "{refusal}");
    assert_eq!(ns.super_.find(SECRET, "extra").await, None);

    ns.super_.delete(QUOTA, "none").await;
    ns.super_.wait_exists(SECRET, "extra").await;
    needs!(Need::Kubelet);
    ns.tenant.wait(POD, "app", is_ready).await;
}

/// What OpenShift's admission puts in every pod.
fn with_service_ca(pod: Pod, optional: bool) -> Pod {
    let namespace = json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let file = |name: &str| json!([{"key": name, "path": name}]);
    let sources = json!([
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": file("ca.crt")}},
        {"downwardAPI": {"items": [namespace]}},
        {"configMap": {"name": "openshift-service-ca.crt", "items": file("service-ca.crt"), "optional": optional}},
    ]);
    pod.mount(TOKEN_DIRECTORY, json!({"projected": {"sources": sources}}))
}

#[tokio::test]
async fn a_projected_config_map_that_a_pod_publishes_later_holds_up_only_its_reader() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("service-ca").await;
    ns.tenant.create(POD, with_service_ca(pod("reader"), false)).await;
    ns.super_.wait_exists(POD, "reader").await;
    ns.super_.create(CONFIG_MAP, config_map("openshift-service-ca.crt", &[("service-ca.crt", "the super's")])).await;

    ns.tenant.kubectl(&["create", "role", "publish", "--verb=create", "--resource=configmaps"]).run().await;
    let account = format!("--serviceaccount={}:default", ns.name);
    ns.tenant.kubectl(&["create", "rolebinding", "publish", "--role=publish", &account]).run().await;
    tokio::join!(ns.run(pod("bystander")), ns.run(with_service_ca(pod("publisher"), true)));
    assert_eq!(ns.tenant.get(POD, "reader").await["status"]["phase"], "Pending");

    let published = config_map("openshift-service-ca.crt", &[("service-ca.crt", "the tenant's")]);
    crate::tokens::post_from_pod(&ns, "publisher", &ns.tenant.path(CONFIG_MAP), &published).await;
    ns.tenant.wait(POD, "reader", is_ready).await;
    assert_eq!(ns.exec("reader", &format!("cat {TOKEN_DIRECTORY}/service-ca.crt")).await, "the tenant's");
    assert_eq!(
        ns.exec("reader", &format!("cat {TOKEN_DIRECTORY}/ca.crt")).await.as_bytes(),
        ns.tenant.kubeconfig().ca()
    );
}

#[tokio::test]
async fn no_pod_overtakes_the_secret_or_config_map_written_before_it() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let proxy = rig.tenant.proxy();
    let launch = rig.syncer().tenant_kubeconfig(proxy.kubeconfig());
    let mut syncer = launch.clone().start().await;
    assert_eq!(overtakers(&rig, 1000).await, [""; 0]);

    let _late = proxy.inject(Fault::DelayEvents(Duration::from_secs(2)), |request| {
        request.is("watch", SECRET) || request.is("watch", CONFIG_MAP)
    });
    assert_eq!(overtakers(&rig, 1000).await, [""; 0], "with late watches");

    syncer.kill();
    let _eventual = launch.flag("--dependency-timeout=0").start().await;
    assert_ne!(overtakers(&rig, 40).await, [""; 0], "this test cannot tell order from luck");
}

/// Writes an object and at once a pod that reads it, `count` times. Gives the pods that arrived before that version.
async fn overtakers(rig: &Rig, count: usize) -> Vec<String> {
    let ns = rig.namespace("race").await;
    let (kind_of, is_change) = (|index: usize| [SECRET, CONFIG_MAP][index % 2], |index: usize| index % 4 >= 2);
    let name_of = |index| format!("race-{index}");
    for index in (0..count).filter(|index| is_change(*index)) {
        ns.tenant.create(kind_of(index), content(kind_of(index), &name_of(index), "old")).await;
    }
    for index in (0..count).filter(|index| is_change(*index)) {
        ns.super_.wait_exists(kind_of(index), &name_of(index)).await;
    }

    let watches = [POD, SECRET, CONFIG_MAP].map(async |kind| (kind, ns.super_.watch(kind).await));
    let watches = futures::future::join_all(watches).await;
    let race = async |index| {
        let (kind, name) = (kind_of(index), name_of(index));
        if is_change(index) {
            ns.tenant.patch(kind, &name, content(kind, &name, "new")).await;
        } else {
            ns.tenant.create(kind, content(kind, &name, "new")).await;
        }
        let source = if kind == SECRET { "secretRef" } else { "configMapRef" };
        // Most have no token, whose minting would give the object a head start.
        let reader = pod(&name).spec(json!({"automountServiceAccountToken": index % 5 == 0}));
        ns.tenant.create(POD, reader.env_from(json!({source: {"name": name, "optional": index % 3 == 0}}))).await;
    };
    futures::stream::iter(0..count).map(race).buffer_unordered(4).count().await;

    let mut arrivals = HashMap::new();
    for (kind, mut watch) in watches {
        let expected = arrivals.len() + (0..count).filter(|index| kind == POD || kind_of(*index) == kind).count();
        while arrivals.len() < expected {
            let object = watch.next().await.object;
            if kind == POD || name(&object).starts_with("race-") && holds(kind, &object, "new") {
                arrivals.entry((kind, name(&object).to_owned())).or_insert(revision(&object));
            }
        }
    }
    let overtook = |index: &usize| arrivals[&(POD, name_of(*index))] < arrivals[&(kind_of(*index), name_of(*index))];
    (0..count).filter(overtook).map(name_of).collect()
}

#[tokio::test]
async fn the_read_for_an_earlier_pod_lets_no_later_one_go() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.tenant.proxy();
    let _syncer = rig.syncer().tenant_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("later").await;
    let _blind = proxy.inject(Fault::HoldEvents, |request| request.is("watch", SECRET));
    ns.tenant.create(SECRET, content(SECRET, "shared", "0")).await;
    for version in ["first", "second"] {
        ns.tenant.patch(SECRET, "shared", content(SECRET, "shared", version)).await;
        ns.tenant.create(POD, pod(version).env_from(json!({"secretRef": {"name": "shared"}})).unschedulable()).await;
        ns.super_.wait_exists(POD, version).await;
        let copy = ns.super_.get(SECRET, "shared").await;
        assert!(holds(SECRET, &copy, version), "the {version} pod has overtaken its Secret");
    }
}

#[tokio::test]
async fn a_pod_waits_for_a_failing_secret_until_the_timeout_and_for_a_deletion_too() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig());
    let _syncer = launch.flag("--dependency-timeout=5s").start().await;
    let ns = rig.namespace("timeout").await;
    let reader = |name| {
        let pod = pod(name).unschedulable().spec(json!({"automountServiceAccountToken": false}));
        pod.env_from(json!({"secretRef": {"name": name, "optional": true}}))
    };

    let failing = super_.inject(Fault::Refuse(500), |request| request.is("create", SECRET));
    ns.tenant.create(SECRET, secret("slow", &[("key", "1")])).await;
    let start = std::time::Instant::now();
    ns.tenant.create(POD, reader("slow")).await;
    ns.super_.wait_exists(POD, "slow").await;
    assert!(start.elapsed() >= Duration::from_secs(5), "it went after {:?}", start.elapsed());
    for reason in ["WaitingForDependency", "DependencyTimeout"] {
        let event = ns.tenant.wait_event("slow", reason).await;
        assert!(text(&event["message"]).contains("slow"), "{event}");
    }
    drop(failing);
    ns.super_.wait_exists(SECRET, "slow").await;

    ns.tenant.create(SECRET, secret("revoked", &[("key", "1")])).await;
    ns.super_.wait_exists(SECRET, "revoked").await;
    let _blind = tenant.inject(Fault::HoldEvents, |request| request.is("watch", SECRET));
    ns.tenant.delete(SECRET, "revoked").await;
    ns.tenant.create(POD, reader("revoked")).await;
    ns.super_.wait_exists(POD, "revoked").await;
    assert_eq!(ns.super_.find(SECRET, "revoked").await, None, "the pod could read a deleted Secret");
}
