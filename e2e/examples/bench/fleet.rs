//! What syncers cost when nothing happens, and when the super cluster's API servers restart under all of them.

use crate::stage::{Stage, in_parallel, namespace, reader};
use crate::{process, rounded};
use e2e::audit::Audit;
use e2e::prelude::*;
use e2e::rig::TENANT_LABEL;
use http::Method;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const HANDOVERS: usize = 5;
const NAMESPACES: usize = 5;
const PODS: usize = 50;
const SETTLE: Duration = Duration::from_secs(5);
const IDLE_WINDOW: Duration = Duration::from_secs(65);
const LEASE_WINDOW: Duration = Duration::from_secs(30);
/// Longer than a syncer puts off any list.
const RELIST_WINDOW: Duration = Duration::from_secs(40);

/// A small tenant: five namespaces of its own, with a Secret and ten pods each.
async fn populate(stage: &Stage) -> (Vec<Client>, Vec<String>) {
    let namespaces =
        in_parallel(NAMESPACES, async |index| namespace(&stage.rig.tenant, &format!("app-{index}")).await).await;
    let pods: Vec<String> = (0..PODS).map(|index| format!("pod-{index}")).collect();
    in_parallel(PODS, async |index| {
        namespaces[index % NAMESPACES].create(POD, reader(&pods[index], "app", false)).await
    })
    .await;
    (namespaces, pods)
}

pub async fn idle(stage: &Stage) -> Value {
    let syncer = stage.syncer().await;
    stage.run_all(&populate(stage).await.1).await;
    sleep(SETTLE).await;
    let (audits, cpu) = ([stage.rig.tenant.audit(), stage.rig.super_.audit()], process::cpu(&syncer));
    sleep(IDLE_WINDOW).await;
    let mut requests: BTreeMap<String, usize> = BTreeMap::new();
    for request in audits.iter().flat_map(|audit| audit.requests()) {
        *requests.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    let percent = (process::cpu(&syncer) - cpu).as_secs_f64() / IDLE_WINDOW.as_secs_f64() * 100.0;
    json!({"percent_of_a_core": (percent * 1000.0).round() / 1000.0, "requests": requests, "mib": process::resident_mib(&syncer)})
}

/// So many control planes would not fit on one machine. A tenant that has no record of its pairing is accepted under
/// any name for which it has super namespaces already.
async fn pair_with_all(rig: &Rig, names: &[String], api_address: &str) -> Ban {
    for name in names {
        rig.syncer().tenant_name(name).command(&["move", "--yes"]).run().await;
        let mut syncer = rig.syncer().tenant_name(name).flag(api_address).start().await;
        rig.super_.wait_exists(NAMESPACE, &format!("{name}--default")).await;
        syncer.terminate().await;
    }
    let default = rig.tenant.within("default");
    let record = json!({"syncer.internal/tenant-name": null, "syncer.internal/super-identity": null});
    default.patch(SERVICE, "kubernetes", json!({"metadata": {"annotations": record}})).await;
    Ban::new(&default, "UPDATE", SERVICE, "has(object.metadata.annotations)").await
}

/// The open watches, as one API server counts them.
async fn watches(server: &Client) -> f64 {
    let metrics = server.request(Method::GET, "/metrics", None).await.expect("the server has metrics");
    let is_watch =
        |line: &&str| line.starts_with("apiserver_longrunning_requests{") && line.contains(r#"verb="WATCH""#);
    text(&metrics).lines().filter(is_watch).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

/// One tenant under many names, with two replicas each. Its pods stay unscheduled, or the syncers would each bind them.
pub async fn measure(stage: &Stage, tenants: usize) -> Value {
    let (rig, (namespaces, _)) = (&stage.rig, populate(stage).await);
    // Each would record its own address on the one Service `default/kubernetes`.
    let api_address = format!("--tenant-api-address={}", rig.tenant.kubeconfig().address());
    let names = Vec::from_iter((0..tenants).map(|index| format!("fleet-{index}")));
    let _no_record = pair_with_all(rig, &names, &api_address).await;
    let balancer = rig.super_.balancer().await;
    balancer.switch();
    let others = watches(&rig.super_).await;
    let launch = rig.syncer().super_kubeconfig(balancer.kubeconfig()).flags([&api_address, "--leader-elect"]);
    let (mut leaders, mut standbys) = (Vec::new(), Vec::new());
    for name in &names {
        leaders.push(launch.clone().tenant_name(name).start().await);
        standbys.push(launch.clone().tenant_name(name).spawn());
        eventually("its pods are copied", async || {
            let copies = rig.super_.try_list(POD, &format!("{TENANT_LABEL}={name}")).await?.len();
            ensure(copies == PODS, copies)
        })
        .await;
    }
    sleep(RELIST_WINDOW).await;

    let each = |total: f64| rounded(total / tenants as f64);
    let audit = rig.super_.audit();
    sleep(LEASE_WINDOW).await;
    let lease_writes = audit.requests().iter().filter(|it| it.is_write() && it.resource == "leases").count();
    let mib = |replicas: &[Syncer]| each(replicas.iter().map(process::resident_mib).sum());
    let mut figures = json!({
        "tenants": tenants, "syncers": 2 * tenants,
        "per_tenant": {
            "watches": each(watches(&rig.super_).await - others), "leader_mib": mib(&leaders), "standby_mib": mib(&standbys),
            "connections": each(leaders.iter().chain(&standbys).map(process::connections).sum::<usize>() as f64),
            "lease_writes_a_second": each(lease_writes as f64 * 1000.0 / LEASE_WINDOW.as_secs_f64()) / 1000.0,
        },
    });
    let new_pod = async |label: &str| {
        let (start, pod) = (Instant::now(), reader(label, "app", false));
        namespaces[0].create(POD, merged(pod, json!({"metadata": {"labels": {"app": label}}}))).await;
        eventually("every tenant's syncer has copied it", async || {
            let copies = rig.super_.try_list(POD, &format!("app={label}")).await?.len();
            ensure(copies == tenants, copies)
        })
        .await;
        rounded(start.elapsed().as_secs_f64())
    };
    let lists = |audit: Audit| {
        let mut by_second = BTreeMap::<i64, usize>::new();
        for list in audit.requests().iter().filter(|request| request.verb == "list") {
            *by_second.entry(list.at.as_second()).or_default() += 1;
        }
        let all: usize = by_second.values().sum();
        json!({"per_tenant": each(all as f64), "most_in_a_second": by_second.values().max()})
    };

    // Each server in turn, with time for the other to take the load.
    for (step, server) in [("first", Component::ApiServer), ("second", Component::Twin)] {
        let audit = rig.super_.audit();
        balancer.switch();
        rig.super_.stop(server).await;
        rig.super_.resume(server).await;
        let seconds = new_pod(step).await;
        sleep(RELIST_WINDOW).await;
        figures["rolling_restart"][step] = json!({"lists": lists(audit), "new_pod_in_all_s": seconds});
    }

    rig.super_.stop(Component::Twin).await;
    rig.super_.stop(Component::ApiServer).await;
    let audit = rig.super_.audit();
    rig.super_.resume(Component::ApiServer).await;
    let seconds = new_pod("outage").await;
    sleep(RELIST_WINDOW).await;
    figures["restart_of_all"] = json!({"lists": lists(audit), "new_pod_in_all_s": seconds});

    let mut handovers = Vec::new();
    for (name, mut leader) in names.iter().zip(leaders).take(HANDOVERS) {
        let (pod, copies) =
            (format!("after-{name}"), rig.super_.within(&format!("{name}--{}", namespaces[0].namespace())));
        let (leases, lease) = (rig.super_.within("default"), format!("syncer-{name}"));
        let (before, start) = (leases.get(LEASE, &lease).await, Instant::now());
        leader.terminate().await;
        namespaces[0].create(POD, reader(&pod, "app", false)).await;
        copies.wait_exists(POD, &pod).await;
        let has_changed_hands =
            leases.get(LEASE, &lease).await["spec"]["holderIdentity"] != before["spec"]["holderIdentity"];
        handovers.extend(has_changed_hands.then(|| rounded(start.elapsed().as_secs_f64())));
        sleep(SETTLE).await;
    }
    merged(figures, json!({"from_sigterm_to_a_new_pod_s": handovers}))
}
