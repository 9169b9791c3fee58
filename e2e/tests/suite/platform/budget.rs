//! `--tenant-quota`, and the flags that confine a tenant to some classes.

use std::collections::BTreeMap;

use e2e::backend::backend;
use e2e::command::Command;
use e2e::prelude::*;
use e2e::provisioner::Provisioner;
use e2e::watch::{Action, Watch};

use super::{report, service, with_least_rights};

const FULL: &str = "exceeded quota: --tenant-quota";

fn taking(name: &str, millicores: u32) -> e2e::objects::Pod {
    pod(name).unschedulable().container(json!({"resources": {"requests": {"cpu": format!("{millicores}m")}}}))
}

/// The most CPU that this tenant's copies have asked for at any revision.
fn peak(rig: &Rig, pods: &mut Watch) -> u32 {
    let (mut held, mut peak) = (BTreeMap::new(), 0);
    for change in pods.drain().iter().filter(|it| it.object["metadata"]["labels"][e2e::rig::TENANT_LABEL] == rig.name) {
        let asked = text(&change.object["spec"]["containers"][0]["resources"]["requests"]["cpu"]).trim_end_matches('m');
        held.insert(
            uid(&change.object).to_owned(),
            if change.action == Action::Deleted { 0 } else { asked.parse().unwrap() },
        );
        peak = peak.max(held.values().sum());
    }
    peak
}

async fn wait_use(rig: &Rig, line: &str) {
    rig.tenant
        .within("kube-public")
        .wait(CONFIG_MAP, "syncer.internal.quota", |it| text(&it["data"]["use"]).contains(line))
        .await;
}

#[tokio::test]
async fn one_budget_holds_over_all_namespaces_through_bursts_resizes_and_leaders() {
    needs!(Need::Network);
    let rig = Rig::private(PlaneSpec::default()).await;
    let flags = ["--tenant-quota=cpu=300m,services.nodeports=1".to_owned()];
    let launch = with_least_rights(&rig, json!({"tenantQuota": {"cpu": "300m"}}), &[]).await;
    let metrics = format!("{}:8080", backend().new_host_address().unwrap());
    let elected = launch.clone().flags(&flags).flag("--leader-elect");
    let mut leader = elected.clone().start().await;
    let mut standby = elected.flag(format!("--metrics-address={metrics}")).spawn();
    let ([a, b], mut pods) = ([rig.namespace("a").await, rig.namespace("b").await], rig.super_.watch(POD).await);

    let burst = Vec::from_iter((0..12).map(|number| ([&a, &b][number % 2], format!("burst-{number}"))));
    futures::future::join_all(burst.iter().map(|(ns, name)| ns.tenant.create(POD, taking(name, 100)))).await;
    wait_use(&rig, "requests.cpu: 300m of 300m").await;
    for (ns, name) in &burst {
        ns.tenant.delete(POD, name).await;
    }
    wait_use(&rig, "requests.cpu: 0 of 300m").await;

    for (ns, name, millicores) in [(&a, "big", 200), (&b, "small", 100)] {
        ns.tenant.create(POD, taking(name, millicores)).await;
        ns.super_.wait_exists(POD, name).await;
    }
    for (ns, name) in [(&b, "z-oldest"), (&a, "m-second"), (&a, "a-third")] {
        ns.tenant.create(POD, taking(name, 100)).await;
        ns.tenant.wait(POD, name, |pod| text(&condition(pod, "PodScheduled")["message"]).contains(FULL)).await;
        // Creation times have whole seconds.
        let second = jiff::Timestamp::now().as_second();
        eventually("the clock ticks", async || ensure(jiff::Timestamp::now().as_second() > second, "")).await;
    }
    a.tenant.create(POD, pod("boundless").unschedulable()).await;
    a.tenant.wait_told("boundless", "CopyRefused", "must specify requests.cpu").await;

    leader.terminate().await;
    standby.wait_syncing().await;
    b.tenant.delete(POD, "small").await;
    b.super_.wait_exists(POD, "z-oldest").await;
    let size = |millicores: &str| json!([{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": millicores}]);
    b.tenant.patch(POD, "z-oldest/resize", size("250m")).await;
    b.tenant.wait_told("z-oldest", "CopyRefused", "requests.cpu=250m").await;
    b.tenant.patch(POD, "z-oldest/resize", size("100m")).await;
    standby.restart().await;
    a.tenant.patch(POD, "big/resize", size("100m")).await;
    a.super_.wait_exists(POD, "m-second").await;

    let node_port = |name| merged(service(name, 80), json!({"spec": {"type": "NodePort"}}));
    a.tenant.create(SERVICE, node_port("first")).await;
    a.super_.wait_exists(SERVICE, "first").await;
    b.tenant.create(SERVICE, node_port("second")).await;
    b.tenant.wait_told("second", "CopyRefused", "services.nodeports=1").await;
    a.tenant.delete(SERVICE, "first").await;
    b.super_.wait_exists(SERVICE, "second").await;

    let status = report(&launch, &["status"], &flags).await;
    assert_eq!(status["quota"][0], json!({"resource": "requests.cpu", "used": "300m", "limit": "300m"}));
    let explained = report(&launch, &["explain", "pod/a-third", "-n", &a.name], &flags).await;
    assert!(text(&explained["reason"]).contains(FULL), "{explained}");
    let scraped = Command::new("curl").args(["-s", &format!("http://{metrics}/metrics")]).run().await;
    let sample = |it: &str| it.starts_with("syncer_quota_used{") && it.contains("requests.cpu") && it.ends_with(" 0.3");
    assert!(scraped.lines().any(sample), "{scraped}");

    standby.terminate().await;
    let lowered = launch.clone().flag("--tenant-quota=cpu=100m").start().await;
    wait_use(&rig, "requests.cpu: 300m of 100m").await;
    assert_eq!((peak(&rig, &mut pods), a.super_.find(POD, "a-third").await), (300, None));
    drop(lowered);
    let _unlimited = launch.start().await;
    a.super_.wait_exists(POD, "a-third").await;
    rig.tenant.within("kube-public").wait_gone(CONFIG_MAP, "syncer.internal.quota").await;
}

#[tokio::test]
async fn both_names_of_a_limit_hold_and_small_pods_pass_a_large_one_five_times() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let _syncer = rig.syncer().flag("--tenant-quota=cpu=200m,requests.cpu=16").start().await;
    let (ns, mut pods) = (rig.namespace("turns").await, rig.super_.watch(POD).await);
    let small = |number: usize| format!("small-{number}");
    let queue = async |name: &str, millicores| {
        ns.tenant.create(POD, taking(name, millicores)).await;
        ns.tenant.wait(POD, name, |pod| text(&condition(pod, "PodScheduled")["message"]).contains(FULL)).await;
    };
    for number in 0..2 {
        ns.tenant.create(POD, taking(&small(number), 100)).await;
    }
    wait_use(&rig, "200m of 200m").await;
    queue("never", 300).await;
    queue("large", 200).await;
    for number in 2..7 {
        queue(&small(number), 100).await;
        ns.tenant.delete(POD, &small(number - 2)).await;
        ns.super_.wait_exists(POD, &small(number)).await;
    }
    queue(&small(7), 100).await;
    ns.tenant.delete(POD, &small(5)).await;
    wait_use(&rig, "100m of 200m").await;
    queue(&small(8), 100).await;
    ns.tenant.delete(POD, &small(6)).await;
    ns.super_.wait_exists(POD, "large").await;

    ns.tenant.delete(POD, "large").await;
    for number in 7..9 {
        ns.super_.wait_exists(POD, &small(number)).await;
    }
    assert_eq!(peak(&rig, &mut pods), 200);
}

#[tokio::test]
async fn a_pod_that_is_stuck_on_a_lost_node_gives_up_its_room_as_in_a_resource_quota() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    rig.super_.create(NODE, named("lost")).await;
    let _syncer = rig.syncer().flag("--tenant-quota=pods=1").start().await;
    let ns = rig.namespace("stuck").await;
    ns.tenant.create(POD, pod("stuck").unschedulable()).await;
    ns.super_.wait_exists(POD, "stuck").await;
    let binding = merged(named("stuck"), json!({"target": {"kind": "Node", "name": "lost"}}));
    ns.super_.try_post(POD, "stuck/binding", binding).await.unwrap();
    ns.tenant.wait(POD, "stuck", |pod| pod["spec"]["nodeName"] == "lost").await;
    ns.tenant.create(POD, pod("next").unschedulable()).await;
    ns.tenant.wait_told("next", "CopyRefused", FULL).await;

    ns.tenant.delete_within(POD, "stuck", 3).await;
    let next = ns.super_.wait_exists(POD, "next").await;
    let stuck = &ns.super_.get(POD, "stuck").await["metadata"];
    let second = |time: &Value| text(time).parse::<jiff::Timestamp>().unwrap().as_second();
    let free_at = second(&stuck["deletionTimestamp"]) + stuck["deletionGracePeriodSeconds"].as_i64().unwrap();
    // Later, it would be the retry of a refusal that has found the room.
    assert!((0..8).contains(&(second(&next["metadata"]["creationTimestamp"]) - free_at)), "{next}\n{stuck}");

    ns.super_.create(QUOTA, merged(named("plain"), json!({"spec": {"hard": {"pods": "9"}}}))).await;
    let counted = ns.super_.wait(QUOTA, "plain", |it| it["status"]["used"].is_object()).await;
    assert_eq!(counted["status"]["used"]["pods"], "1");
}

#[tokio::test]
async fn a_pod_counts_with_what_admission_adds_when_its_copy_is_made() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (ns, tenant) = (rig.namespace("defaulted").await, rig.tenant.proxy());
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig());
    let _syncer = launch.flag("--tenant-quota=cpu=300m").start().await;
    ns.tenant.create(POD, taking("stated", 50)).await;
    ns.super_.wait_exists(POD, "stated").await;
    let default = |cpu: &str| json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": cpu}}]}});
    let wait_default = async |cpu: &str| {
        eventually("the LimitRange is in force", async || {
            let probe = ns.super_.create(POD, pod(&unique("probe")).unschedulable()).await;
            ns.super_.delete(POD, name(&probe)).await;
            ensure(probe["spec"]["containers"][0]["resources"]["requests"]["cpu"] == cpu, &probe["spec"])
        })
        .await
    };
    ns.super_.create(LIMIT_RANGE, merged(named("default"), default("100m"))).await;
    wait_default("100m").await;
    ns.tenant.create(POD, pod("first").unschedulable()).await;
    wait_use(&rig, "requests.cpu: 150m of 300m").await;

    let no_token = tenant.inject(Fault::Hold, |request| request.resource == "serviceaccounts/token");
    ns.tenant.create(POD, pod("second").unschedulable()).await;
    no_token.wait_hits(1).await;
    ns.super_.patch(LIMIT_RANGE, "default", default("200m")).await;
    wait_default("200m").await;
    drop(no_token);
    ns.tenant.wait_told("second", "CopyRefused", "requests.cpu=200m").await;
    assert_eq!(ns.super_.find(POD, "second").await, None);
}

#[tokio::test]
async fn a_tenant_keeps_to_its_classes_and_schedulers_and_to_its_storage() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let ns = rig.unguarded_namespace("confined").await;
    let (allowed, other) =
        tokio::join!(Provisioner::start(&ns.super_, "Immediate"), Provisioner::start(&ns.super_, "Immediate"));
    let [sandbox, plain] = ["sandbox", "plain"].map(unique);
    for class in [&sandbox, &plain] {
        let labels = json!({"offered-to": rig.name});
        rig.super_
            .create(RUNTIME_CLASS, json!({"metadata": {"name": class, "labels": labels}, "handler": "runc"}))
            .await;
    }
    let launch = rig.syncer().flag(format!("--mirror=runtimeclasses:offered-to={}", rig.name));
    let confining = [
        format!("--allow-storage-class={}", allowed.class),
        "--allow-runtime-class=sandbox-*".into(),
        "--allow-scheduler=batch".into(),
        "--tenant-quota=requests.storage=2Gi".into(),
    ];
    let syncer = launch.clone().flags(confining).start().await;
    ns.tenant.wait_exists(RUNTIME_CLASS, &plain).await;
    ns.tenant.wait_exists(RUNTIME_CLASS, &sandbox).await;

    for (name, spec, flag) in [
        ("sandboxed", json!({"runtimeClassName": sandbox, "schedulerName": "batch"}), None),
        ("plain", json!({"runtimeClassName": plain}), Some("--allow-runtime-class")),
        ("picky", json!({"schedulerName": "other"}), Some("--allow-scheduler")),
    ] {
        ns.tenant.create(POD, pod(name).unschedulable().spec(spec)).await;
        match flag {
            Some(flag) => ns.tenant.wait_told(name, "PolicyRefused", flag).await,
            None => drop(ns.super_.wait_exists(POD, name).await),
        }
    }
    ns.tenant.create(CLAIM, other.claim("elsewhere")).await;
    ns.tenant.wait_told("elsewhere", "PolicyRefused", "--allow-storage-class").await;
    ns.tenant.create(CLAIM, allowed.claim("data")).await;
    ns.tenant.wait(CLAIM, "data", |claim| claim["status"]["phase"] == "Bound").await;
    ns.tenant.patch(CLAIM, "data", json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}})).await;
    ns.tenant.wait_told("data", "CopyRefused", "requests.storage=3Gi").await;
    assert_eq!(ns.super_.get(CLAIM, "data").await["spec"]["resources"]["requests"]["storage"], "1Gi");
    assert_eq!(Vec::from_iter(rig.tenant.list(STORAGE_CLASS).await.iter().map(name)), [&allowed.class]);
    assert_eq!(ns.super_.list(POD).await.len(), 1);

    drop(syncer);
    let _syncer = launch.flag(format!("--runtime-class={sandbox}")).start().await;
    for name in ["plain", "picky"] {
        assert_eq!(ns.super_.wait_exists(POD, name).await["spec"]["runtimeClassName"], sandbox);
    }
    for class in [&sandbox, &plain] {
        rig.super_.delete(RUNTIME_CLASS, class).await;
        rig.tenant.wait_gone(RUNTIME_CLASS, class).await;
    }
}

#[tokio::test]
async fn the_charts_budget_is_the_only_cap_and_counts_gpus_secrets_and_config_maps() {
    needs!(Need::Program("helm"));
    let rig = Rig::private(PlaneSpec::default()).await;
    let budget = json!({"requests.storage": "2Ti", "requests.nvidia.com/gpu": 2, "secrets": 3, "configmaps": 9});
    let flags = e2e::syncer::limits(&rig.name, &json!({"flags": {"tenantQuota": budget}})).await;
    let launch = with_least_rights(&rig, json!({"tenantQuota": budget}), &flags).await;
    let mut syncer = launch.clone().start().await;
    let [a, b] = [rig.namespace("a").await, rig.namespace("b").await];

    let claim = |name: &str, size: &str| {
        let spec = json!({"storageClassName": "none", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        merged(named(name), json!({"spec": spec}))
    };
    a.tenant.create(CLAIM, claim("large", "600Gi")).await;
    a.super_.wait_exists(CLAIM, "large").await;
    b.tenant.create(CLAIM, claim("rest", "1500Gi")).await;
    b.tenant.wait_told("rest", "CopyRefused", FULL).await;
    assert_eq!(a.super_.list(QUOTA).await, [] as [Value; 0]);

    // A GPU is asked for by a limit. These pods state no CPU or memory, and count with the template's.
    let gpus = |name, count: u32| {
        let pod = pod(name).unschedulable().container(json!({"resources": {"limits": {"nvidia.com/gpu": count}}}));
        merged(pod, json!({"spec": {"automountServiceAccountToken": false}}))
    };
    a.tenant.create(POD, gpus("train", 2)).await;
    wait_use(&rig, "requests.nvidia.com/gpu: 2 of 2").await;
    wait_use(&rig, "requests.cpu: 10m of 16").await;
    b.tenant.create(POD, gpus("infer", 1)).await;
    b.tenant.wait_told("infer", "CopyRefused", "requests.nvidia.com/gpu=1").await;
    a.tenant.delete(POD, "train").await;
    b.super_.wait_exists(POD, "infer").await;

    // The CA in each of six namespaces, two in kube-system, and the report itself.
    wait_use(&rig, "configmaps: 9 of 9").await;
    b.tenant.create(CONFIG_MAP, config_map("tenth", &[])).await;
    b.tenant.wait_told("tenth", "CopyRefused", "configmaps=9").await;
    a.tenant.create(POD, pod("job").unschedulable()).await;
    let tokens = format!("syncer.internal.token.{}", uid(&a.tenant.get(POD, "job").await));
    a.super_.wait_exists(POD, "job").await;
    for (ns, name) in [(&a, "one"), (&b, "two")] {
        ns.tenant.create(SECRET, secret(name, &[("key", "1")])).await;
    }
    wait_use(&rig, "secrets: 3 of 3").await;
    syncer.restart().await;
    b.tenant.create(SECRET, secret("three", &[("key", "1")])).await;
    b.tenant.wait_told("three", "CopyRefused", "secrets=3").await;
    b.tenant.patch(SECRET, "two", json!({"stringData": {"key": "2"}})).await;
    b.super_.wait(SECRET, "two", |it| it["data"]["key"] == "Mg==").await;
    let status = report(&launch, &["status"], &flags).await;
    assert!(items(&status["quota"]).contains(&json!({"resource": "secrets", "used": "3", "limit": "3"})), "{status}");

    // A finished pod gives up its tokens for a Secret in any namespace, and a pod waits for room for its own.
    a.super_.patch(POD, "job/status", json!({"status": {"phase": "Succeeded"}})).await;
    b.super_.wait_exists(SECRET, "three").await;
    assert_eq!(a.super_.find(SECRET, &tokens).await, None);
    a.tenant.create(POD, pod("late").unschedulable()).await;
    a.tenant.wait_told("late", "CopyRefused", "secrets=3").await;
    b.tenant.delete(SECRET, "two").await;
    a.super_.wait_exists(POD, "late").await;
}

#[tokio::test]
async fn a_pod_does_not_inherit_the_room_of_the_last_one_of_its_name() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (ns, proxy) = (rig.namespace("heir").await, rig.super_.proxy());
    let unlimited = rig.syncer().start().await;
    for name in ["stays", "again"] {
        ns.tenant.create(POD, pod(name).unschedulable()).await;
        ns.super_.wait_exists(POD, name).await;
    }
    drop(unlimited);
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag("--tenant-quota=pods=1").start().await;
    wait_use(&rig, "pods: 2 of 1").await;

    let late = proxy.inject(Fault::HoldEvents, |request| request.is("watch", POD));
    ns.tenant.delete_within(POD, "again", 0).await;
    ns.super_.wait_gone(POD, "again").await;
    let heir = ns.tenant.create(POD, pod("again").unschedulable()).await;
    ns.super_.wait_exists(SECRET, &format!("syncer.internal.token.{}", uid(&heir))).await;
    // Its gate is open by now, so it has had its try by the time that a later pod is refused.
    ns.tenant.create(POD, pod("later").unschedulable()).await;
    ns.tenant.wait_told("later", "CopyRefused", FULL).await;
    drop(late);
    assert_eq!(ns.super_.find(POD, "again").await, None);
    ns.tenant.wait_told("again", "CopyRefused", FULL).await;
}
