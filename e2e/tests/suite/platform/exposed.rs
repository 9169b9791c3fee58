//! What a tenant exposes, under the chart's template, with real packets through kube-proxy.

use e2e::command::Command;
use e2e::definitions::define_with;
use e2e::enforcer::{Enforcer, Outsider};
use e2e::prelude::*;
use e2e::syncer::limits;

use super::{report, server, with_least_rights};

const OFF: &str = "--no-sync=networkpolicies";
const BALANCER: &str = "192.0.2.80";

fn exposing(name: &str, kind: &str, target: Value, more: Value) -> Value {
    let spec = json!({"type": kind, "ports": [{"port": 80, "targetPort": target}]});
    merged(named(name), json!({"spec": merged(spec, more)}))
}

fn policy(name: &str, ingress: Value) -> Value {
    merged(named(name), json!({"spec": {"podSelector": {}, "ingress": ingress}}))
}

async fn openings(ns: &Namespace, kind: Kind) -> Vec<Value> {
    ns.super_.list(kind).await.into_iter().filter(|it| name(it).starts_with("syncer.internal.opening.")).collect()
}

/// Waits until, under the super cluster's present policies, just these of the targets answer a script that `shell` runs.
async fn reaches(enforcer: &Enforcer, shell: &dyn Fn(&str) -> Command, targets: &[(&str, String)], expected: &str) {
    let tries = targets.iter().map(|(name, url)| format!("(curl -s -m 1.5 {url} >/dev/null && echo {name}) & "));
    let script = String::from_iter(tries) + "wait";
    eventually(format!("it reaches {expected:?}"), async || {
        enforcer.apply().await;
        let output = shell(&script).try_run().await?;
        let reached = targets.iter().map(|(name, _)| *name).filter(|name| output.lines().any(|line| line == *name));
        let reached = Vec::from_iter(reached).join(" ");
        ensure(reached == expected, reached)
    })
    .await;
}

#[tokio::test]
async fn what_a_tenant_exposes_is_reached_from_outside_and_nothing_else_of_it() {
    needs!(Need::Kubelet, Need::Lab, Need::Program("nft"), Need::Program("helm"));
    let rig = Rig::private(PlaneSpec::default()).await;
    let launch = with_least_rights(&rig, json!({}), &limits(&rig.name, &json!({"budget": false})).await).await;
    let mut syncer = launch.clone().start().await;
    let (shop, edge, neighbour) =
        (rig.namespace("shop").await, rig.namespace("edge").await, Rig::shared().await.namespace("other").await);
    let (web, db, twin, _) = tokio::join!(
        shop.run(server("web", &[8080, 9000])),
        shop.run(server("db", &[5432])),
        shop.run(server("twin", &[5432]).label("app", "db")),
        neighbour.run(pod("app"))
    );
    let ip = |pod: &Value| text(&pod["status"]["podIP"]).to_owned();
    let to_web = json!({"selector": {"app": "web"}});
    shop.tenant.create(SERVICE, exposing("web", "LoadBalancer", json!("web"), to_web)).await;
    // It leads into another namespace, to one of two pods with the same labels.
    edge.tenant.create(SERVICE, exposing("manual", "NodePort", json!(1), json!({}))).await;
    let subsets = json!({"subsets": [{"addresses": [{"ip": ip(&db)}], "ports": [{"port": 5432}]}]});
    edge.tenant.create(ENDPOINTS, merged(named("manual"), subsets)).await;
    let node_port = async |ns: &Namespace, name| {
        let copy = ns.super_.wait_exists(SERVICE, name).await;
        format!("{}:{}", text(&web["status"]["hostIP"]), copy["spec"]["ports"][0]["nodePort"])
    };
    let targets = [
        ("balancer", BALANCER.to_owned()),
        ("node-port", node_port(&shop, "web").await),
        ("manual", node_port(&edge, "manual").await),
        ("web", format!("{}:8080", ip(&web))),
        ("admin", format!("{}:9000", ip(&web))),
        ("twin", format!("{}:5432", ip(&twin))),
    ];
    shop.super_
        .patch(SERVICE, "web/status", json!({"status": {"loadBalancer": {"ingress": [{"ip": BALANCER}]}}}))
        .await;
    let (office, stranger) = (Outsider::start().await, Outsider::start().await);
    let (from_office, from_stranger) = (|script: &str| office.shell(script), |script: &str| stranger.shell(script));
    let from_neighbour = |script: &str| neighbour.super_.kubectl(&["exec", "app", "--", "sh", "-c", script]);
    let enforcer = Enforcer::new(&rig.super_, &rig.selector()).after_masquerade();
    let all = "balancer node-port manual web";

    reaches(&enforcer, &from_office, &targets, all).await;
    // The neighbour has no policy of its own that would keep it in.
    reaches(&enforcer, &from_neighbour, &targets[3..], "").await;
    let status = report(&launch, &["status"], &[]).await;
    assert_eq!(status["problems"], json!([]));

    // The tenant's own policies count as on a plain cluster. This one has a number for the Service's name.
    shop.tenant.create(NETWORK_POLICY, policy("deny", json!([]))).await;
    reaches(&enforcer, &from_office, &targets, "").await;
    shop.tenant.create(NETWORK_POLICY, policy("allow", json!([{"ports": [{"port": 8080}, {"port": 9000}]}]))).await;
    reaches(&enforcer, &from_office, &targets, "balancer node-port web").await;
    reaches(&enforcer, &from_neighbour, &targets[3..], "").await;

    // A restart leaves all of it alone. An edit is undone, and shows that the new process has been there.
    let (before, audit) = (openings(&shop, NETWORK_POLICY).await, rig.super_.audit());
    syncer.restart().await;
    shop.super_.patch(NETWORK_POLICY, name(&before[0]), json!({"spec": {"ingress": [{}]}})).await;
    shop.super_.wait(NETWORK_POLICY, name(&before[0]), |it| it["spec"] == before[0]["spec"]).await;
    let written = audit.writes();
    assert!(written.iter().all(|it| it.name == name(&before[0]) || it.is_heartbeat()), "{written:?}");

    // A pod sees its client's address only where no node masquerades it.
    let block = json!([{"from": [{"ipBlock": {"cidr": format!("{}/32", office.address)}}]}]);
    shop.tenant.patch(NETWORK_POLICY, "allow", json!({"spec": {"ingress": block}})).await;
    reaches(&enforcer, &from_office, &targets, "web").await;
    shop.tenant.patch(SERVICE, "web", json!({"spec": {"externalTrafficPolicy": "Local"}})).await;
    reaches(&enforcer, &from_office, &targets, "balancer node-port web").await;
    reaches(&enforcer, &from_stranger, &targets, "").await;
    assert_eq!(shop.tenant.events("allow").await, [] as [Value; 0]);

    // Without the tenant's policies, the Services alone decide.
    syncer.kill();
    let _syncer = launch.flag(OFF).start().await;
    reaches(&enforcer, &from_stranger, &targets, all).await;
    let ranges = json!({"spec": {"loadBalancerSourceRanges": [format!("{}/32", office.address)]}});
    shop.tenant.patch(SERVICE, "web", ranges).await;
    reaches(&enforcer, &from_stranger, &targets, "manual").await;
    reaches(&enforcer, &from_office, &targets, all).await;
    let retarget = json!([{"op": "replace", "path": "/spec/ports/0/targetPort", "value": 9000}]);
    shop.tenant.patch(SERVICE, "web", retarget).await;
    reaches(&enforcer, &from_office, &targets, "balancer node-port manual admin").await;
    shop.tenant.patch(SERVICE, "web", json!({"spec": {"type": "ClusterIP", "loadBalancerSourceRanges": null}})).await;
    edge.tenant.delete(SERVICE, "manual").await;
    reaches(&enforcer, &from_office, &targets[3..], "").await;
    eventually("no opening is left", async || {
        let left = openings(&shop, NETWORK_POLICY).await;
        ensure(left.is_empty(), json!(left))
    })
    .await;
}

#[tokio::test]
async fn openings_follow_cilium_and_the_nodes_and_close_before_a_later_pod() {
    needs!(Need::Lab, Need::Program("helm"));
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    define_with(&rig.super_, CILIUM_POLICY, false).await;
    let proxy = rig.super_.proxy();
    let launch = rig.syncer().super_kubeconfig(proxy.kubeconfig());
    let mut syncer = launch.clone().flags(limits(&rig.name, &json!({"budget": false})).await).start().await;
    let ns = rig.namespace("shop").await;
    let wait_entities = async |expected: &[&str]| {
        eventually(format!("Cilium's openings are for {expected:?}"), async || {
            let all = openings(&ns, CILIUM_POLICY).await;
            let mut firsts = Vec::from_iter(all.iter().map(|it| text(&it["spec"]["ingress"][0]["fromEntities"][0])));
            firsts.sort_unstable();
            ensure(firsts == expected, json!(all))
        })
        .await;
    };
    wait_entities(&["ingress"]).await;
    let ban = Ban::new(&ns.super_, "CREATE", NETWORK_POLICY, "object.metadata.name.contains('opening')").await;
    ns.tenant.create(SERVICE, exposing("web", "NodePort", json!(8080), json!({"selector": {"app": "web"}}))).await;
    ns.tenant.wait_told("web", "CopyRefused", "opens this Service").await;
    drop(ban);
    wait_entities(&["ingress", "world"]).await;

    let tunnel = json!({"name": "calico", "annotations": {"projectcalico.org/IPv4IPIPTunnelAddr": "10.7.0.77"}});
    rig.super_.create(NODE, json!({"metadata": tunnel, "spec": {"podCIDR": "10.7.0.0/24"}})).await;
    let blocks = [json!({"cidr": "0.0.0.0/0", "except": ["10.7.0.0/24"]}), json!({"cidr": "10.7.0.77/32"})];
    eventually("the node's pods are out, and its tunnel is in", async || {
        let all = json!(openings(&ns, NETWORK_POLICY).await);
        let peers = items(&all[0]["spec"]["ingress"][0]["from"]);
        ensure(blocks.iter().all(|block| peers.iter().any(|it| it["ipBlock"] == *block)), &all)
    })
    .await;

    // What a policy has ceased to allow is closed before a later pod is there.
    ns.tenant.create(NETWORK_POLICY, policy("own", json!([{}]))).await;
    wait_entities(&["ingress", "ingress", "world", "world"]).await;
    let late = proxy.inject(Fault::Refuse(500), |request| request.is("delete", CILIUM_POLICY));
    ns.tenant.patch(NETWORK_POLICY, "own", json!({"spec": {"ingress": null}})).await;
    ns.tenant.create(POD, pod("later").label("app", "web").unschedulable()).await;
    late.wait_hits(12).await;
    assert_eq!(ns.super_.find(POD, "later").await, None);
    drop(late);
    ns.super_.wait_exists(POD, "later").await;
    assert_eq!(openings(&ns, CILIUM_POLICY).await.len(), 2);

    syncer.kill();
    let closed = json!({"budget": false, "networkPolicy": {"exposed": false, "ingressController": false}});
    let _syncer = launch.flags(limits(&rig.name, &closed).await).start().await;
    wait_entities(&[]).await;
    eventually("no opening is left", async || ensure(openings(&ns, NETWORK_POLICY).await.is_empty(), "")).await;
}
