//! Endpoints and EndpointSlices of Services without a selector.

use e2e::kinds::Kind;
use e2e::prelude::*;
use futures::future::join_all;

use super::*;

const FOREIGN: &str = "192.0.2.7";

/// Endpoints or a slice for the Service `name`.
pub fn backends(kind: Kind, name: &str, addresses: &[&str]) -> Value {
    let ports = json!([{"name": "http", "port": 8080}]);
    if kind == ENDPOINTS {
        let addresses = Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip})));
        return merged(named(name), json!({"subsets": [{"addresses": addresses, "ports": ports}]}));
    }
    let endpoints = Vec::from_iter(addresses.iter().map(|ip| json!({"addresses": [ip]})));
    let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
    json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports})
}

/// Waits until the slices of a Service's copy, which are what kube-proxy reads, hold each address once.
pub async fn wait_routed(ns: &Namespace, service: &str, expected: &[&str]) {
    eventually(format!("{service} leads to {expected:?}"), async || {
        let slices = ns.super_.try_list(ENDPOINT_SLICE, &format!("kubernetes.io/service-name={service}")).await?;
        let endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
        let addresses = Vec::from_iter(endpoints.map(|endpoint| text(&endpoint["addresses"][0])));
        ensure(addresses == expected, format!("{addresses:?}"))
    })
    .await;
}

#[tokio::test]
async fn endpoints_and_slices_go_down_in_any_order() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("manual").await;
    let server = ns.run(web_server("web", "hello")).await;
    let cases = [ENDPOINTS, ENDPOINT_SLICE].into_iter().flat_map(|kind| [(kind, "early"), (kind, "late")]);
    join_all(cases.map(async |(kind, when)| {
        let name = format!("{when}-{}", kind.plural);
        let backends = backends(kind, &name, &[pod_ip(&server)]);
        if when == "early" {
            ns.tenant.create(kind, backends).await;
            // By the time that this is through, the syncer has seen them without their Service.
            ns.tenant.create(CONFIG_MAP, named(&name)).await;
            ns.super_.wait_exists(CONFIG_MAP, &name).await;
            ns.tenant.create(SERVICE, selectorless(&name)).await;
        } else {
            ns.tenant.create(SERVICE, selectorless(&name)).await;
            ns.super_.wait_exists(SERVICE, &name).await;
            ns.tenant.create(kind, backends).await;
        }
        wait_routed(&ns, &name, &[pod_ip(&server)]).await;
        ns.wait_output("web", &fetch(&name), "hello").await;

        ns.tenant.delete(kind, &name).await;
        wait_routed(&ns, &name, &[]).await;
    }))
    .await;
}

#[tokio::test]
async fn what_kubernetes_manages_is_not_copied_and_a_selector_can_come_and_go() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("managed").await;
    let (selected, other) = tokio::join!(ns.run(pod("selected").label("app", "web")), ns.run(pod("other")));
    ns.tenant.create(SERVICE, selectorless("web")).await;
    ns.tenant.create(ENDPOINTS, backends(ENDPOINTS, "web", &[pod_ip(&other)])).await;
    wait_routed(&ns, "web", &[pod_ip(&other)]).await;

    ns.tenant.patch(SERVICE, "web", json!({"spec": {"selector": {"app": "web"}}})).await;
    ns.tenant
        .wait(ENDPOINTS, "web", |endpoints| endpoints["subsets"][0]["addresses"][0]["ip"] == pod_ip(&selected))
        .await;
    wait_routed(&ns, "web", &[pod_ip(&selected)]).await;
    ns.super_
        .wait(ENDPOINTS, "web", |endpoints| endpoints["subsets"][0]["addresses"][0]["ip"] == pod_ip(&selected))
        .await;
    for slice in ns.super_.list(ENDPOINT_SLICE).await {
        assert_ne!(annotation(&slice, "syncer.internal/kind"), Some("EndpointSlice"), "{slice}");
    }

    // The controllers leave their objects behind, and the Endpoints are the user's again.
    ns.tenant.patch(SERVICE, "web", json!({"spec": {"selector": null}})).await;
    eventually("the user's Endpoints count", async || {
        ns.tenant.patch(ENDPOINTS, "web", backends(ENDPOINTS, "web", &[pod_ip(&other)])).await;
        let copy = ns.super_.try_get(ENDPOINTS, "web").await?.ok_or("no copy")?;
        ensure(copy["subsets"][0]["addresses"][0]["ip"] == pod_ip(&other), copy)
    })
    .await;
    wait_routed(&ns, "web", &[pod_ip(&other)]).await;
    assert!(ns.tenant.events("web").await.iter().all(|event| event["reason"] != "CopyBlocked"));
}

#[tokio::test]
async fn a_leftover_slice_that_a_restore_brings_back_unseen_is_deleted_again() {
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let mut syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let ns = rig.namespace("revived").await;
    ns.tenant.create(SERVICE, service("web", json!({"selector": {"app": "web"}}))).await;
    let slice = eventually("the controller's slice", async || {
        ns.super_.list(ENDPOINT_SLICE).await.pop().ok_or_else(|| "none".into())
    })
    .await;
    let kept = proxy.inject(Fault::Refuse(500), |request| request.is("delete", ENDPOINT_SLICE));
    ns.tenant.patch(SERVICE, "web", json!({"spec": {"selector": null}})).await;
    kept.wait_hits(1).await;
    syncer.kill();
    rig.super_.save_etcd().await;

    let earlier = kept.hits();
    syncer.respawn();
    // By then the first lists are over, and have woken all that they wake.
    kept.wait_hits(earlier + 8).await;
    let lists = proxy.inject(Fault::Hold, |request| request.is("list", ENDPOINT_SLICE));
    let events = [Fault::CutWatch, Fault::Expire]
        .map(|fault| proxy.inject(fault, |request| request.is("watch", ENDPOINT_SLICE)));
    drop(kept);
    ns.super_.wait_gone(ENDPOINT_SLICE, name(&slice)).await;
    lists.wait_hits(1).await;
    let late = proxy.inject(Fault::Hold, |request| request.is("delete", ENDPOINT_SLICE));
    rig.super_.restore_etcd().await;
    assert_eq!(uid(&ns.super_.get(ENDPOINT_SLICE, name(&slice)).await), uid(&slice));
    drop((events, lists, late));
    ns.super_.wait_gone(ENDPOINT_SLICE, name(&slice)).await;
}

#[tokio::test]
async fn a_controllers_endpoints_that_no_watch_has_shown_are_not_called_foreign() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let launch = rig.syncer().super_kubeconfig(proxy.kubeconfig());
    let _syncer = launch.flag("--allow-endpoint-cidr=192.0.2.0/24").start().await;
    let ns = rig.namespace("unseen").await;
    ns.tenant.create(SERVICE, selectorless("first")).await;
    ns.tenant.create(ENDPOINTS, backends(ENDPOINTS, "first", &[FOREIGN])).await;
    ns.super_.wait_exists(ENDPOINTS, "first").await;

    let late = proxy.inject(Fault::HoldEvents, |request| request.is("watch", ENDPOINTS));
    let kept = proxy.inject(Fault::Refuse(500), |request| request.is("delete", ENDPOINTS));
    ns.tenant.create(SERVICE, service("web", json!({"selector": {"app": "web"}}))).await;
    ns.super_.wait_exists(ENDPOINTS, "web").await;
    ns.tenant.wait_exists(ENDPOINTS, "web").await;
    ns.tenant.patch(SERVICE, "web", json!({"spec": {"selector": null}})).await;
    kept.wait_hits(6).await;
    drop((late, kept));
    ns.tenant.patch(ENDPOINTS, "web", backends(ENDPOINTS, "web", &[FOREIGN])).await;
    wait_routed(&ns, "web", &[FOREIGN]).await;
    assert!(ns.tenant.events("web").await.iter().all(|event| event["reason"] != "CopyBlocked"));
}

#[tokio::test]
async fn only_the_tenants_own_pods_can_be_endpoints() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let (ns, elsewhere) = tokio::join!(rig.namespace("own"), rig.namespace("elsewhere"));
    let own = elsewhere.run(pod("own").label("app", "own")).await;
    // A pod's status in the tenant is the tenant's to write, and proves nothing.
    ns.tenant.create(POD, pod("liar").unschedulable()).await;
    ns.tenant.patch(POD, "liar/status", json!({"status": {"podIP": FOREIGN, "podIPs": [{"ip": FOREIGN}]}})).await;

    for kind in [ENDPOINTS, ENDPOINT_SLICE] {
        ns.tenant.create(SERVICE, selectorless(kind.plural)).await;
        ns.tenant.create(kind, backends(kind, kind.plural, &[pod_ip(&own), FOREIGN])).await;
        wait_warning(&ns, kind.plural, "PolicyRemoved", FOREIGN).await;
        wait_routed(&ns, kind.plural, &[pod_ip(&own)]).await;
    }

    // Neither does a way out of the syncer's sight keep an address.
    ns.tenant.create(ENDPOINT_SLICE, backends(ENDPOINT_SLICE, "handed", &[pod_ip(&own)])).await;
    wait_routed(&ns, "handed", &[pod_ip(&own)]).await;
    let managed = json!({"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    ns.tenant.patch(ENDPOINT_SLICE, "handed", json!({"metadata": {"labels": managed}})).await;
    wait_routed(&ns, "handed", &[]).await;
    elsewhere.tenant.create(SERVICE, service("own", json!({}))).await;
    wait_routed(&elsewhere, "own", &[pod_ip(&own)]).await;
    elsewhere.tenant.patch(SERVICE, "own", json!({"spec": {"selector": null}})).await;

    // The address may go to a neighbour's pod next.
    elsewhere.tenant.delete(POD, "own").await;
    for kind in [ENDPOINTS, ENDPOINT_SLICE] {
        wait_routed(&ns, kind.plural, &[]).await;
    }
    wait_routed(&elsewhere, "own", &[]).await;
}
