//! The super cluster's scheduler chooses as the tenant's would, and the tenant sees the nodes that it uses.

use e2e::prelude::*;
use e2e::rig::TENANT_LABEL;

use super::stage::{POOL, Stage, pod_in};
use super::{is_unschedulable, node_of, reports, tenant_spec, wait_quiet, wait_report};

const HOST: &str = "kubernetes.io/hostname";

/// A pod that must be, or must not be, on a node with a pod labelled `app=db` in the namespaces of `scope`.
fn beside_db(pool: &str, name: &str, kind: &str, scope: Value) -> Pod {
    let term = merged(json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": HOST}), scope);
    pod_in(pool, name).spec(json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
}

fn all_but_team_x() -> Value {
    json!({"namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["x"]}]}})
}

pub fn daemon_set(pod: Pod) -> Value {
    let mut set = deployment(pod, 0);
    set["spec"].as_object_mut().unwrap().remove("replicas");
    set
}

pub async fn wait_daemons(ns: &Namespace, count: u32) {
    let has_them = |set: &Value| ["numberReady", "desiredNumberScheduled"].iter().all(|n| set["status"][n] == count);
    ns.tenant.wait(DAEMON_SET, "agent", has_them).await;
}

async fn bind(side: &Client, pod: &str, node: &str) {
    let binding = merged(named(pod), json!({"target": {"name": node}}));
    side.try_post(POD, &format!("{pod}/binding"), binding).await.unwrap();
}

#[tokio::test]
async fn affinity_selects_the_tenants_pods_and_never_another_tenants() {
    let stage = Stage::shared().await;
    let (rig, pool) = (&stage.rig, "affinity");
    let (ours, theirs) = (stage.node(pool).await, stage.node(pool).await);
    let (ns, data) = (rig.namespace("affinity").await, rig.namespace("data").await);
    rig.tenant.patch(NAMESPACE, &data.name, json!({"metadata": {"labels": {"team": "data"}}})).await;
    data.run(pod("db").label("app", "db").spec(json!({"nodeName": ours.name}))).await;

    // A neighbour with the same labels, in a namespace that has the very name that the tenant uses.
    let has_team =
        |namespace: &Value| namespace["metadata"]["labels"].as_object().unwrap().values().any(|v| v == "data");
    let labels = rig.super_.wait(NAMESPACE, &data.super_name, has_team).await["metadata"]["labels"].take();
    let labels = merged(labels, json!({TENANT_LABEL: "neighbour", "team": "data"}));
    rig.super_.create(NAMESPACE, json!({"metadata": {"name": data.name, "labels": labels}})).await;
    let neighbour = rig.super_.within(&data.name);
    neighbour.wait_exists(SERVICE_ACCOUNT, "default").await;
    neighbour.create(POD, pod("db").label("app", "db").spec(json!({"nodeName": theirs.name}))).await;

    let by_name = json!([{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [data.name]}]);
    for (name, scope) in [
        ("list", json!({"namespaces": [data.name]})),
        ("label", json!({"namespaceSelector": {"matchLabels": {"team": "data"}}})),
        ("name", json!({"namespaceSelector": {"matchExpressions": by_name}})),
        ("all", json!({"namespaceSelector": {}})),
        ("most", all_but_team_x()),
    ] {
        let near = ns.run(beside_db(pool, &format!("near-{name}"), "podAffinity", scope.clone())).await;
        // If the neighbour's pod counted, no node would be left.
        let far = ns.run(beside_db(pool, &format!("far-{name}"), "podAntiAffinity", scope)).await;
        assert_eq!([node_of(&near), node_of(&far)], [&ours.name, &theirs.name], "{name}");
    }
    for (name, scope) in [("own", json!({})), ("other", json!({"namespaceSelector": {"matchLabels": {"team": "x"}}}))] {
        ns.tenant.create(POD, beside_db(pool, name, "podAffinity", scope)).await;
        let stuck = ns.tenant.wait(POD, name, is_unschedulable).await;
        assert!(text(&condition(&stuck, "PodScheduled")["message"]).contains("pod affinity"), "{}", stuck["status"]);
        ns.tenant.wait_event(name, "FailedScheduling").await;
    }
}

/// A scheduler that misses the change tries again after five minutes, which is longer than any wait here.
#[tokio::test]
async fn a_pod_that_waits_on_another_namespaces_pod_is_scheduled_when_that_comes_or_goes() {
    let stage = Stage::shared().await;
    let (rig, pool) = (&stage.rig, "wake");
    let _node = stage.node(pool).await;
    let ns = rig.namespace("wake").await;
    let scopes = [("all", json!({"namespaceSelector": {}})), ("most", all_but_team_x())];
    let term = |app: &str, scope: &Value| {
        let term = merged(json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST}), scope.clone());
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
    };
    let wait_on = async |kind: &str, app: &str| {
        for (name, scope) in &scopes {
            let (name, affinity) = (format!("{app}-{name}"), json!({"affinity": {kind: term(app, scope)}}));
            ns.tenant.create(POD, pod_in(pool, &name).spec(affinity)).await;
            ns.tenant.wait(POD, &name, is_unschedulable).await;
        }
    };
    let wait_scheduled = async |app: &str| {
        for (name, _) in &scopes {
            ns.tenant.wait(POD, &format!("{app}-{name}"), is_ready).await;
        }
    };

    wait_on("podAffinity", "friend").await;
    let later = rig.namespace("later").await;
    later.run(pod_in(pool, "friend").label("app", "friend")).await;
    wait_scheduled("friend").await;

    later.run(pod_in(pool, "rival").label("app", "rival")).await;
    wait_on("podAntiAffinity", "rival").await;
    later.tenant.delete(POD, "rival").await;
    wait_scheduled("rival").await;

    // A running pod's term keeps the tenant's pods away, and nobody else's.
    later.run(pod_in(pool, "hermit").spec(json!({"affinity": {"podAntiAffinity": term("guest", &scopes[0].1)}}))).await;
    ns.tenant.create(POD, pod_in(pool, "guest").label("app", "guest")).await;
    ns.tenant.wait(POD, "guest", is_unschedulable).await;
    let (neighbour, stranger) = (rig.super_.within("default"), unique("stranger"));
    neighbour.create(POD, pod_in(pool, &stranger).label("app", "guest").label(TENANT_LABEL, "neighbour")).await;
    neighbour.wait(POD, &stranger, is_ready).await;
}

#[tokio::test]
async fn replicas_spread_by_revision() {
    let stage = Stage::shared().await;
    let (ns, pool) = (stage.rig.namespace("spread").await, "spread");
    let nodes = [stage.node(pool).await, stage.node(pool).await];
    // Of another revision, so they must not count. If they did, both replicas would go to the other node.
    for name in ["old-1", "old-2"] {
        ns.run(pod(name).label("tier", "web").label("revision", "1").spec(json!({"nodeName": nodes[0].name}))).await;
    }
    let spread = json!({
        "maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"tier": "web"}}, "matchLabelKeys": ["revision"],
    });
    let replica = |name| {
        pod_in(pool, name)
            .label("tier", "web")
            .label("revision", "2")
            .spec(json!({"topologySpreadConstraints": [spread]}))
    };
    assert_ne!(node_of(&ns.run(replica("a")).await), node_of(&ns.run(replica("b")).await));
    assert_eq!(reports(&ns, "a").await, [""; 0]);
}

#[tokio::test]
async fn replicas_spread_unasked() {
    let stage = Stage::shared().await;
    let (ns, pool) = (stage.rig.namespace("unasked").await, "unasked");
    let (fuller, _emptier) = (stage.node(pool).await, stage.node(pool).await);
    // By their load alone, all replicas would go to the emptier node.
    let load = json!({"resources": {"requests": {"cpu": "200m", "memory": "200Mi"}}});
    ns.run(pod("load").container(load).spec(json!({"nodeName": fuller.name}))).await;
    let small = json!({"resources": {"requests": {"cpu": "1m", "memory": "1Mi"}}});
    for (side, name) in [(&stage.rig.super_.within("default"), &unique("proof")), (&ns.tenant, &unique("web"))] {
        side.create(DEPLOYMENT, deployment(pod_in(pool, name).container(small.clone()), 6)).await;
        side.wait(DEPLOYMENT, name, |deployment| deployment["status"]["readyReplicas"] == 6).await;
        let replicas = side.select(POD, &format!("app={name}")).await;
        let on_fuller = replicas.iter().filter(|replica| node_of(replica) == fuller.name).count();
        assert!((2..=3).contains(&on_fuller), "{on_fuller} replicas of {name}");
    }
}

#[tokio::test]
async fn a_preset_node_name_goes_through_the_scheduler() {
    let stage = Stage::shared().await;
    let (rig, ns) = (&stage.rig, stage.rig.namespace("preset").await);
    let node = stage.node("preset").await;
    let taints = |taints: Value| json!({"spec": {"taints": taints}});
    rig.super_.patch(NODE, &node.name, taints(json!([{"key": "reserved", "effect": "NoExecute"}]))).await;
    ns.tenant.create(POD, pod("app").spec(json!({"nodeName": node.name}))).await;
    ns.tenant.wait(POD, "app", is_unschedulable).await;
    assert_eq!(node_of(&ns.super_.get(POD, "app").await), "");
    let softened = json!([{"key": "reserved", "effect": "NoSchedule"}]);
    rig.tenant.wait(NODE, &node.name, |mirror| mirror["spec"]["taints"] == softened).await;

    rig.super_.patch(NODE, &node.name, taints(Value::Null)).await;
    let running = ns.tenant.wait(POD, "app", is_ready).await;
    assert_eq!(condition(&running, "PodScheduled")["status"], "True");
    assert_eq!(node_of(&ns.super_.get(POD, "app").await), node.name);
    rig.tenant.wait(NODE, &node.name, |mirror| mirror["spec"]["taints"].is_null()).await;
}

#[tokio::test]
async fn daemon_sets_follow_the_mirrors_and_an_idle_mirror_goes() {
    let stage = Stage::shared().await;
    let (rig, ns, pool) = (&stage.rig, stage.rig.namespace("daemons").await, "daemons");
    let (kept, idle, unused) = (stage.node(pool).await, stage.node(pool).await, stage.node(pool).await);
    for (name, node) in [("stays", &kept), ("goes", &idle)] {
        ns.run(pod(name).spec(json!({"nodeSelector": {HOST: node.name}}))).await;
    }
    ns.tenant.create(DAEMON_SET, daemon_set(pod_in(pool, "agent"))).await;
    wait_daemons(&ns, 2).await;
    for agent in ns.tenant.select(POD, "app=agent").await {
        assert_eq!(node_of(&agent), node_of(&ns.super_.get(POD, name(&agent)).await));
        assert_eq!(reports(&ns, name(&agent)).await, [""; 0], "Kubernetes has added those tolerations");
    }
    assert_eq!(rig.tenant.find(NODE, &unused.name).await, None);

    let mirror = rig.tenant.get(NODE, &kept.name).await;
    ns.tenant.delete(POD, "goes").await;
    rig.tenant.wait_gone(NODE, &idle.name).await;
    rig.tenant.within("kube-node-lease").wait_gone(LEASE, &idle.name).await;
    eventually("the daemon's copy has left the idle node", async || {
        ensure(ns.super_.list(POD).await.iter().all(|copy| node_of(copy) != idle.name), "it is there")
    })
    .await;
    let mirrors = rig.tenant.select(NODE, &format!("{POOL}={pool}")).await;
    assert_eq!(mirrors.iter().map(uid).collect::<Vec<_>>(), [uid(&mirror)]);
}

#[tokio::test]
async fn a_pod_bound_to_another_node_than_its_copy_is_deleted() {
    let stage = Stage::shared().await;
    let ns = stage.rig.namespace("mismatch").await;
    let (one, other) = (stage.node("mismatch").await, stage.node("mismatch").await);
    ns.tenant.create(POD, pod("app").unschedulable()).await;
    ns.super_.wait_exists(POD, "app").await;
    bind(&ns.tenant, "app", &one.name).await;
    bind(&ns.super_, "app", &other.name).await;
    wait_report(&ns, "app", "NodeMismatch", &[&one.name, &other.name, "--cordon-mirrors"]).await;
    ns.tenant.wait_gone(POD, "app").await;
    assert_eq!(ns.super_.find(POD, "app").await, None);
}

#[tokio::test]
async fn cordoned_mirrors_keep_the_tenants_own_scheduler_off() {
    let stage = Stage::shared().await;
    let (rig, pool) = (stage.another_tenant(tenant_spec().scheduler()).await, "cordon");
    let _syncer = rig.syncer().flag("--cordon-mirrors").start().await;
    let ns = rig.namespace("cordon").await;
    let first = stage.node(pool).await;
    ns.run(pod_in(pool, "first")).await;
    let cordoned = json!("node.kubernetes.io/unschedulable");
    let only_cordoned = |mirror: &Value| items(&mirror["spec"]["taints"]).iter().map(|t| &t["key"]).eq([&cordoned]);
    rig.tenant.wait(NODE, &first.name, only_cordoned).await;

    // The mirror looks empty to the tenant's scheduler, and only the super cluster's knows that it is full.
    let whole_node = json!({"resources": {"requests": {"cpu": "1"}}});
    let filler = pod(&unique("filler")).container(whole_node.clone()).spec(json!({"nodeName": first.name}));
    rig.super_.within("default").create(POD, filler).await;
    ns.tenant.create(POD, pod_in(pool, "big").container(whole_node)).await;
    eventually("both schedulers have turned the pod down", async || {
        let said: String = ns.tenant.events("big").await.iter().map(|event| text(&event["message"])).collect();
        ensure(said.contains("were unschedulable") && said.contains("Insufficient cpu"), said)
    })
    .await;
    wait_quiet(&rig, &ns).await;
    let second = stage.node(pool).await;
    assert_eq!(node_of(&ns.tenant.wait(POD, "big", is_ready).await), second.name);

    // These tolerate the cordon, so both schedulers bind them.
    ns.tenant.create(DAEMON_SET, daemon_set(pod_in(pool, "agent"))).await;
    wait_daemons(&ns, 2).await;
    assert!(ns.tenant.list(EVENT).await.iter().all(|event| event["reason"] != "NodeMismatch"));
}
