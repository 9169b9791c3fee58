//! What `model/src/servers.rs` and `watch.rs` assume of an API server, held against a real one. No syncer runs.

use e2e::kubeconfig::Kubeconfig;
use e2e::prelude::*;
use e2e::watch::Action;
use http::Method;

/// In the super cluster, where no syncer looks for originals.
async fn namespace() -> Client {
    let (cluster, name) = (Cluster::shared_super().await, unique("assumed"));
    cluster.create(NAMESPACE, named(&name)).await;
    cluster.within(&name).wait_exists(SERVICE_ACCOUNT, "default").await;
    cluster.within(&name)
}

fn code(outcome: Result<Value, e2e::client::ApiError>) -> u16 {
    outcome.map_or_else(|error| error.code, |_| 200)
}

#[tokio::test]
async fn a_read_or_a_list_shows_every_acknowledged_write_and_a_watch_each_in_order() {
    let ns = namespace().await;
    let (mut watch, mut written) = (ns.watch(SECRET).await, Vec::new());
    for round in 0..50 {
        let (created, changed) = (secret("s", &[]), secret("s", &[("round", &round.to_string())]));
        for (action, body) in [(Action::Added, created), (Action::Modified, changed)] {
            let stored =
                if action == Action::Added { ns.create(SECRET, body).await } else { ns.patch(SECRET, "s", body).await };
            assert_eq!(revision(&ns.get(SECRET, "s").await), revision(&stored));
            assert_eq!(Vec::from_iter(ns.list(SECRET).await.iter().map(revision)), [revision(&stored)]);
            written.push((action, uid(&stored).to_owned()));
        }
        ns.delete(SECRET, "s").await;
        assert_eq!((ns.find(SECRET, "s").await, ns.list(SECRET).await), (None, Vec::new()));
        written.push((Action::Deleted, written.last().unwrap().1.clone()));
    }
    for expected in &written {
        let change = watch.next().await;
        assert_eq!(&(change.action, uid(&change.object).to_owned()), expected);
    }
    let uids = std::collections::HashSet::<_>::from_iter(written.iter().map(|(_, uid)| uid));
    assert_eq!(uids.len(), 50, "a name that is used again gets a new UID");
}

#[tokio::test]
async fn a_write_whose_precondition_fails_changes_nothing() {
    let ns = namespace().await;
    let path = format!("{}/s", ns.path(SECRET));
    let put = async |body: &Value| code(ns.request(Method::PUT, &path, Some(body)).await);
    let delete =
        async |preconditions: Value| code(ns.try_delete(SECRET, "s", json!({"preconditions": preconditions})).await);

    let earlier = ns.create(SECRET, named("s")).await;
    assert_eq!(delete(json!({"uid": uid(&earlier)})).await, 200);
    assert_ne!(put(&earlier).await, 200, "an update creates nothing");
    let outdated = ns.create(SECRET, named("s")).await;
    let current = ns.patch(SECRET, "s", secret("s", &[("key", "value")])).await;

    let version = &outdated["metadata"]["resourceVersion"];
    assert_eq!(code(ns.try_create(SECRET, named("s")).await), 409);
    assert_eq!([put(&earlier).await, put(&outdated).await], [409; 2]);
    assert_eq!(delete(json!({"uid": uid(&earlier)})).await, 409);
    assert_eq!(delete(json!({"uid": uid(&current), "resourceVersion": version})).await, 409);
    assert_eq!(ns.get(SECRET, "s").await, current);
}

#[tokio::test]
async fn a_pod_with_a_node_goes_by_a_grace_period_that_only_shrinks_and_no_token_outlives_it() {
    let ns = namespace().await;
    ns.create(POD, pod("unbound").unschedulable()).await;
    ns.delete_within(POD, "unbound", 30).await;
    assert_eq!(ns.find(POD, "unbound").await, None);

    let bound = || pod("bound").spec(json!({"nodeName": "none"}));
    let first = ns.create(POD, bound()).await;
    let target = json!({"apiVersion": "v1", "kind": "Pod", "name": "bound", "uid": uid(&first)});
    let token =
        async || code(ns.try_post(SERVICE_ACCOUNT, "default/token", json!({"spec": {"boundObjectRef": target}})).await);
    assert_eq!(token().await, 200);
    for (asked, left) in [(300, 300), (100, 100), (200, 100)] {
        ns.delete_within(POD, "bound", asked).await;
        assert_eq!(ns.get(POD, "bound").await["metadata"]["deletionGracePeriodSeconds"], left);
    }
    ns.delete_within(POD, "bound", 0).await;
    assert_eq!((ns.find(POD, "bound").await, token().await), (None, 404));
    ns.create(POD, bound()).await;
    assert_eq!(token().await, 409);
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_has_been_applied_whole() {
    let ns = namespace().await;
    let proxy = Proxy::start(ns.kubeconfig());
    let _lost = proxy.inject(Fault::LoseReply, |request| request.is_write());
    let through = Client::new(Kubeconfig::read(proxy.kubeconfig())).within(ns.namespace());
    through.kubectl(&["create", "secret", "generic", "s", "--from-literal=key=value"]).try_run().await.unwrap_err();
    assert_eq!(secret_value(&ns.get(SECRET, "s").await, "key").unwrap(), "value");
}
