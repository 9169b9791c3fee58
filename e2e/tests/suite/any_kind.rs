//! `--sync`: any namespaced kind goes down, and its status comes up.

use e2e::definitions::{define, define_with};
use e2e::prelude::*;

const WIDGET: Kind = Kind::namespaced("sync.example/v1", "Widget", "widgets");
/// It has no status subresource, and its kind has the name of a built-in one.
const GADGET: Kind = Kind::namespaced("sync.example/v1", "Service", "gadgets");

#[tokio::test]
async fn custom_resources_sync_once_the_tenant_has_their_definition() {
    let rig = Rig::private(PlaneSpec::default()).await;
    tokio::join!(define(&rig.super_, WIDGET), define_with(&rig.super_, GADGET, false));
    // As under the first release's roles, which do not let it install the definitions.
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
