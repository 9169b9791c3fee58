//! A pod's life, through the API.

use std::sync::Arc;

use e2e::wait::PATIENCE;
use e2e::watch::Action;
use http::Method;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

cases!(
    a_pod_is_changed_and_deleted_under_a_watch,
    a_budget_holds_an_eviction_until_it_is_changed,
    a_namespace_loses_its_pods_before_the_rest,
    logs_come_over_a_websocket,
);

async fn a_pod_is_changed_and_deleted_under_a_watch(site: &Site) {
    let mut history = site.watch(POD).await;
    for name in ["edited", "late", "other"] {
        site.run(pod(name).label("batch", "one")).await;
    }
    site.patch(POD, "late", json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    site.reach(POD, "late", status(json!({"phase": "Failed", "reason": "DeadlineExceeded"}))).await;

    let note = status(json!({"message": "by hand", "reason": "Test"}));
    assert_has(&site.patch(POD, "edited/status", note.clone()).await, note);
    // With the resource version that was read, so whoever writes the status must pause at some point.
    let unready = eventually("the status is replaced", async || {
        let mut pod = site.get(POD, "edited").await;
        let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
        conditions.iter_mut().filter(|it| it["type"] == "Ready").for_each(|it| it["status"] = json!("False"));
        Ok(site.request(Method::PUT, &format!("{}/edited/status", site.path(POD)), Some(&pod)).await?)
    })
    .await;
    assert!(!is_ready(&unready));
    site.wait(POD, "edited", is_ready).await;
    site.patch(POD, "edited", labelled("batch", "two")).await;

    site.request(Method::DELETE, &format!("{}?labelSelector=batch=one", site.path(POD)), None).await.unwrap();
    let changes = history.until(|change| change.action == Action::Deleted && name(&change.object) == "other").await;
    assert!(changes.last().unwrap().object["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(name(&site.ready_pods("", 1, json!({})).await[0]), "edited");
}

async fn a_budget_holds_an_eviction_until_it_is_changed(site: &Site) {
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "db"}}});
    site.create(DISRUPTION_BUDGET, with_spec("db", spec)).await;
    for name in ["a", "b"] {
        site.run(pod(name).label("app", "db")).await;
    }
    site.reach(DISRUPTION_BUDGET, "db", status(json!({"currentHealthy": 2, "disruptionsAllowed": 0}))).await;
    let eviction = merged(named("a"), json!({"apiVersion": "policy/v1", "kind": "Eviction"}));
    assert_eq!(site.try_post(POD, "a/eviction", eviction.clone()).await.unwrap_err().code, 429);

    site.patch(DISRUPTION_BUDGET, "db", json!({"spec": {"minAvailable": 1}})).await;
    site.reach(DISRUPTION_BUDGET, "db", status(json!({"disruptionsAllowed": 1}))).await;
    site.try_post(POD, "a/eviction", eviction).await.unwrap();
    site.wait_gone(POD, "a").await;
    site.reach(DISRUPTION_BUDGET, "db", status(json!({"currentHealthy": 1, "disruptedPods": null}))).await;
}

async fn a_namespace_loses_its_pods_before_the_rest(site: &Site) {
    let doomed = site.neighbour().await;
    doomed.create(CONFIG_MAP, named("settings")).await;
    doomed.create(POD, pod("held").metadata(json!({"finalizers": ["example.com/hold"]}))).await;
    doomed.wait(POD, "held", is_ready).await;
    site.delete(NAMESPACE, doomed.namespace()).await;
    doomed.wait(POD, "held", |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 0).await;
    let settings = doomed.find(CONFIG_MAP, "settings").await;
    doomed.patch(POD, "held", json!({"metadata": {"finalizers": null}})).await;

    assert!(settings.is_some_and(|settings| settings["metadata"]["deletionTimestamp"].is_null()));
    site.wait_gone(NAMESPACE, doomed.namespace()).await;
    assert!(doomed.list(POD).await.is_empty());
}

async fn logs_come_over_a_websocket(site: &Site) {
    site.output_of(pod("app").script("echo alive")).await;
    let (address, tls) = (site.kubeconfig().address(), Arc::new(site.kubeconfig().tls()));
    let host = address.split(':').next().unwrap().to_owned().try_into().unwrap();
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let mut stream = BufReader::new(tokio_rustls::TlsConnector::from(tls).connect(host, socket).await.unwrap());
    let request = format!(
        "GET {}/app/log HTTP/1.1\r\nHost: cluster\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nOrigin: http://localhost\r\n\
         Sec-WebSocket-Protocol: binary.k8s.io\r\n\r\n",
        site.path(POD)
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut received = Vec::new();
    let read = async {
        while stream.read_until(b'\n', &mut received).await.unwrap() > 0 && !received.ends_with(b"alive\n") {}
    };
    tokio::time::timeout(PATIENCE, read).await.unwrap();
    // A binary frame of six bytes.
    assert!(received.starts_with(b"HTTP/1.1 101") && received.ends_with(b"\x82\x06alive\n"), "{received:?}");
}
