//! `--sync`: any namespaced kind goes down, and its status comes up.

use e2e::definitions::{define, define_with, wait_defined};
use e2e::prelude::*;

const WIDGET: Kind = Kind::namespaced("sync.example/v1", "Widget", "widgets");
/// It has no status subresource, and its kind has the name of a built-in one.
const GADGET: Kind = Kind::namespaced("sync.example/v1", "Service", "gadgets");

fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

#[tokio::test]
async fn custom_resources_sync_once_the_tenant_has_their_definition() {
    let rig = Rig::private(PlaneSpec::default()).await;
    tokio::join!(define(&rig.super_, WIDGET), define_with(&rig.super_, GADGET, false));
    // So that the syncer starts before the tenant has the definitions.
    let proxy = rig.tenant.proxy();
    let _forbidden = proxy.inject(Fault::Refuse(403), |request| request.resource == CRD.plural);
    let mut syncer = rig
        .syncer()
        .tenant_kubeconfig(proxy.kubeconfig())
        .flags(["--sync=widgets.sync.example", "--sync=gadget"])
        .start()
        .await;
    let ns = rig.namespace("kinds").await;
    tokio::join!(define(&rig.tenant, WIDGET), define_with(&rig.tenant, GADGET, false));

    for kind in [WIDGET, GADGET] {
        let spec = json!({"size": 1, "old": true, "deep": {"list": [{"ratio": 0.1, "big": i64::MAX}]}});
        ns.tenant.create(kind, merged(named("thing"), json!({"spec": spec, "beside": "spec"}))).await;
        let copy = ns.super_.wait_exists(kind, "thing").await;
        assert_eq!((&copy["spec"], &copy["beside"]), (&spec, &json!("spec")));

        // A controller of the super cluster fills in a field, which the tenant's next change leaves alone.
        ns.super_.patch(kind, "thing", json!({"spec": {"zone": "a"}})).await;
        let original = ns.tenant.patch(kind, "thing", json!({"spec": {"size": 2, "old": null}})).await;
        let copy = ns.super_.wait(kind, "thing", |copy| copy["spec"]["size"] == 2).await;
        assert_eq!(copy["spec"], merged(original["spec"].clone(), json!({"zone": "a"})));

        let status = json!({"status": {"state": "Ready", "observedGeneration": copy["metadata"]["generation"]}});
        ns.super_.patch(kind, if kind == WIDGET { "thing/status" } else { "thing" }, status).await;
        let reported = ns.tenant.wait(kind, "thing", |original| original["status"]["state"] == "Ready").await;
        assert_eq!(reported["spec"], original["spec"]);
        if kind == WIDGET {
            assert_ne!(copy["metadata"]["generation"], original["metadata"]["generation"]);
            assert_eq!(reported["status"]["observedGeneration"], original["metadata"]["generation"]);
        }
        ns.super_.patch(kind, "thing", json!({"spec": {"size": 9}})).await;
        ns.super_.wait(kind, "thing", |copy| copy["spec"]["size"] == 2).await;

        let subject = json!({
            "apiVersion": "sync.example/v1", "kind": kind.name, "namespace": ns.super_name, "name": "thing", "uid": uid(&copy),
        });
        let event = json!({"involvedObject": subject, "reason": kind.plural, "type": "Normal"});
        ns.super_.create(EVENT, merged(named(kind.plural), event)).await;
        assert_eq!(ns.tenant.wait_event("thing", kind.plural).await["involvedObject"]["uid"], uid(&original));
    }

    // The last of its kind goes unseen, so only a search can find its copy.
    syncer.kill();
    ns.tenant.patch(WIDGET, "thing", finalizers(&[])).await;
    ns.tenant.delete(WIDGET, "thing").await;
    let audits = [rig.tenant.audit(), rig.super_.audit()];
    syncer.restart().await;
    ns.super_.wait_gone(WIDGET, "thing").await;
    let writes = format!("{:?}", audits.map(|audit| audit.writes()));
    assert!(!writes.contains("gadgets"), "{writes}");

    // By the time that the syncer hears of it, nothing can be asked about this kind.
    ns.tenant.patch(GADGET, "thing", json!({"spec": {"size": 3}})).await;
    ns.super_.wait(GADGET, "thing", |copy| copy["spec"]["size"] == 3).await;
    syncer.signal("STOP");
    ns.tenant.patch(GADGET, "thing", finalizers(&[])).await;
    rig.tenant.delete(CRD, "gadgets.sync.example").await;
    rig.tenant.wait_gone(CRD, "gadgets.sync.example").await;
    syncer.signal("CONT");
    ns.super_.wait_gone(GADGET, "thing").await;

    // The commands find a kind without being told of it.
    ns.tenant.create(WIDGET, named("last")).await;
    ns.super_.wait_exists(WIDGET, "last").await;
    syncer.kill();
    let foreign = json!({"metadata": {"annotations": {"syncer.internal/identity": "before-a-restore"}}});
    rig.super_.patch(NAMESPACE, &ns.super_name, foreign).await;
    let plan = rig.syncer().command(&["adopt"]).run().await;
    assert!(plan.contains("hand over Widget last"), "{plan}");
}

#[tokio::test]
async fn a_deleted_object_stays_until_its_copy_is_gone_and_no_longer() {
    const DATABASE: Kind = Kind::namespaced("held.example/v1", "Database", "databases");
    const QUEUE: Kind = Kind::namespaced("held.example/v1", "Queue", "queues");
    let rig = Rig::private(PlaneSpec::default()).await;
    tokio::join!(define(&rig.super_, DATABASE), define(&rig.super_, QUEUE));
    let launch = rig.syncer().flag("--sync=databases.held.example,queues.held.example");
    let mut syncer = launch.clone().start().await;
    let (ns, doomed) = (rig.namespace("held").await, rig.namespace("doomed").await);
    tokio::join!(wait_defined(&rig.tenant, DATABASE), wait_defined(&rig.tenant, QUEUE));
    let make = async |ns: &Namespace, kind: Kind, name: &str| {
        ns.tenant.create(kind, merged(named(name), json!({"spec": {"force": false}}))).await;
        ns.super_.wait_exists(kind, name).await;
    };

    // The controller will not let go until it is told to, and says so.
    make(&ns, DATABASE, "db").await;
    ns.super_.patch(DATABASE, "db", finalizers(&["held.example/controller"])).await;
    ns.tenant.delete(DATABASE, "db").await;
    ns.super_.wait(DATABASE, "db", is_terminating).await;
    ns.super_.patch(DATABASE, "db/status", json!({"status": {"state": "NotEmpty"}})).await;
    ns.tenant.wait(DATABASE, "db", |it| is_terminating(it) && it["status"]["state"] == "NotEmpty").await;
    ns.tenant.patch(DATABASE, "db", json!({"spec": {"force": true}})).await;
    ns.super_.wait(DATABASE, "db", |copy| copy["spec"]["force"] == true).await;
    ns.super_.patch(DATABASE, "db", finalizers(&[])).await;
    ns.tenant.wait_gone(DATABASE, "db").await;

    // The copy's garbage collector is told to spare what it owns.
    make(&ns, DATABASE, "parent").await;
    let mut copies = ns.super_.watch(DATABASE).await;
    ns.tenant.try_delete(DATABASE, "parent", json!({"propagationPolicy": "Orphan"})).await.unwrap();
    ns.super_.wait_gone(DATABASE, "parent").await;
    eventually("the copy was deleted alone", async || {
        let seen = copies.drain();
        ensure(seen.iter().any(|it| it.object["metadata"]["finalizers"] == json!(["orphan"])), seen.len())
    })
    .await;

    // A finalizer of the tenant's own neither keeps the copy nor is taken off.
    ns.tenant.create(DATABASE, merged(named("own"), finalizers(&["held.example/tenant"]))).await;
    ns.super_.wait_exists(DATABASE, "own").await;
    ns.tenant.delete(DATABASE, "own").await;
    ns.tenant.wait(DATABASE, "own", |it| it["metadata"]["finalizers"] == json!(["held.example/tenant"])).await;
    assert_eq!(ns.super_.find(DATABASE, "own").await, None);
    ns.tenant.patch(DATABASE, "own", finalizers(&[])).await;

    // What never had a copy goes, and leaves alone what was in its way.
    let foreign = ns.super_.create(DATABASE, named("blocked")).await;
    ns.tenant.create(DATABASE, named("blocked")).await;
    ns.tenant.wait_event("blocked", "CopyBlocked").await;
    ns.tenant.delete(DATABASE, "blocked").await;
    ns.tenant.wait_gone(DATABASE, "blocked").await;
    assert_eq!(ns.super_.get(DATABASE, "blocked").await, foreign);

    // The super cluster loses a definition.
    make(&ns, QUEUE, "jobs").await;
    rig.super_.delete(CRD, "queues.held.example").await;
    rig.super_.wait_gone(CRD, "queues.held.example").await;
    ns.tenant.delete(QUEUE, "jobs").await;
    ns.tenant.wait_gone(QUEUE, "jobs").await;
    define(&rig.super_, QUEUE).await;

    // The tenant deletes a definition and a namespace while the syncer is away.
    tokio::join!(make(&ns, QUEUE, "mail"), make(&doomed, DATABASE, "db"), make(&ns, DATABASE, "last"));
    syncer.kill();
    rig.tenant.delete(CRD, "queues.held.example").await;
    rig.tenant.delete(NAMESPACE, &doomed.name).await;
    ns.tenant.wait(QUEUE, "mail", is_terminating).await;
    syncer.restart().await;
    ns.super_.wait_gone(QUEUE, "mail").await;
    rig.tenant.wait_gone(NAMESPACE, &doomed.name).await;

    // Nothing waits for a syncer that will not come back.
    syncer.kill();
    let plan = rig.syncer().tenant_name(&unique("moved")).command(&["move"]).run().await;
    assert!(plan.contains(&format!("remove the finalizer of Database {}/last", ns.name)), "{plan}");
    rig.syncer().command(&["cleanup", "--yes", "--timeout=0"]).run().await;
    assert_eq!(ns.tenant.get(DATABASE, "last").await["metadata"]["finalizers"], Value::Null);
}

/// Adds or removes a condition as a controller does, which leaves the others as they are.
async fn set_condition(client: &Client, kind: Kind, name: &str, condition: &str, is_set: bool) {
    eventually(format!("{name} takes the condition {condition}"), async || {
        let live = client.get(kind, name).await;
        let mut conditions = items(&live["status"]["conditions"]).to_vec();
        conditions.retain(|it| it["type"] != condition);
        let time = "2020-01-01T00:00:00Z";
        let new =
            json!({"type": condition, "status": "True", "reason": "Set", "message": "", "lastTransitionTime": time});
        conditions.splice(0..0, is_set.then_some(new));
        let version = json!({"resourceVersion": live["metadata"]["resourceVersion"]});
        let change = json!({"metadata": version, "status": {"conditions": conditions}});
        client.try_patch(kind, &format!("{name}/status"), change).await.map_err(|error| format!("{error:?}"))
    })
    .await;
}

#[tokio::test]
async fn the_tenants_conditions_stay_and_those_of_the_super_cluster_come_and_go() {
    const CACHE: Kind = Kind::namespaced("conditions.example/v1", "Cache", "caches");
    const TIER: Kind = Kind::global("conditions.example/v1", "Tier", "tiers");
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    tokio::join!(define(&rig.super_, CACHE), define(&rig.super_, TIER));
    let flags = ["--sync=caches.conditions.example", "--mirror=tiers.conditions.example", "--mirror-nodes=all"];
    let mut syncer = rig.syncer().flags(flags).start().await;
    let ns = rig.namespace("conditions").await;
    tokio::join!(wait_defined(&rig.tenant, CACHE), wait_defined(&rig.tenant, TIER));
    ns.tenant.create(CACHE, named("it")).await;
    ns.tenant.create(SERVICE, merged(named("it"), json!({"spec": {"ports": [{"port": 80}]}}))).await;
    ns.tenant.create(POD, pod("it").unschedulable()).await;
    rig.super_.create(TIER, named("it")).await;
    rig.super_.create(NODE, named("it")).await;
    let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
    let volume =
        json!({"storageClassName": "it", "capacity": size, "accessModes": modes, "hostPath": {"path": "/none"}});
    rig.super_.create(STORAGE_CLASS, merged(named("it"), json!({"provisioner": "kubernetes.io/no-provisioner"}))).await;
    rig.super_.create(VOLUME, merged(named("it"), json!({"spec": volume}))).await;
    let claim = json!({"storageClassName": "it", "resources": {"requests": size}, "accessModes": modes});
    ns.tenant.create(CLAIM, merged(named("it"), json!({"spec": claim}))).await;
    ns.tenant.wait(CLAIM, "it", |claim| claim["status"]["phase"] == "Bound").await;
    let kinds = [CACHE, SERVICE, POD, TIER, NODE, CLAIM];
    let has = |object: &Value, kind: &str| !condition(object, kind).is_null();

    for kind in kinds {
        tokio::join!(ns.tenant.wait_exists(kind, "it"), ns.super_.wait_exists(kind, "it"));
        set_condition(&ns.tenant, kind, "it", "Own", true).await;
        set_condition(&ns.super_, kind, "it", "Passing", true).await;
        let shown = ns.tenant.wait(kind, "it", |it| has(it, "Passing")).await;
        assert!(has(&shown, "Own"), "{shown}");
    }

    // Only the clusters remember whose each one is.
    syncer.kill();
    for kind in kinds {
        set_condition(&ns.super_, kind, "it", "Passing", false).await;
        set_condition(&ns.super_, kind, "it", "Lasting", true).await;
    }
    syncer.restart().await;
    for kind in kinds {
        let is_recorded = |it: &Value| annotation(it, "syncer.internal/conditions") == Some(r#"["Lasting"]"#);
        let shown = ns.tenant.wait(kind, "it", |it| has(it, "Lasting") && is_recorded(it)).await;
        assert!(has(&shown, "Own") && !has(&shown, "Passing"), "{shown}");
    }

    // The tenant's next writes, one of a type that was the super cluster's, are not answered.
    let audit = rig.tenant.audit();
    for kind in kinds {
        set_condition(&ns.tenant, kind, "it", "Passing", true).await;
    }
    syncer.restart().await;
    ns.tenant.create(CONFIG_MAP, named("last")).await;
    ns.super_.wait_exists(CONFIG_MAP, "last").await;
    for kind in kinds {
        assert!(has(&ns.tenant.get(kind, "it").await, "Passing"), "{kind:?}");
    }
    let answers = Vec::from_iter(audit.writes().into_iter().filter(|write| write.name == "it"));
    assert!(answers.is_empty(), "{answers:?}");
}

#[tokio::test]
async fn kinds_that_would_bypass_policy_are_refused_by_name() {
    let rig = Rig::shared().await;
    let refusals = [
        ("persistentvolumes", "cluster-scoped"),
        ("nothings.sync.example", "no such resource"),
        ("rolebindings.rbac.authorization.k8s.io", "rights"),
        ("sa", "rights"),
        ("resourcequotas", "quotas"),
        ("deployments.apps", "pods"),
        ("cronjobs", "pods"),
        ("ReplicationController", "pods"),
        ("ingresses", "--ingress-domain"),
    ];
    for (kind, why) in refusals {
        let mut syncer = rig.syncer().tenant_name("refused").flag(format!("--sync={kind}")).spawn();
        assert!(!syncer.wait_exit().await.success());
        let log = syncer.log();
        assert!(log.contains(&format!("--sync {kind}:")) && log.contains(why) && log.lines().count() == 1, "{log}");
    }
    assert_eq!(rig.super_.find(NAMESPACE, "refused--default").await, None);
}
