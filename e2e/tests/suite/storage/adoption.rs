//! `syncer adopt --from`: the volume of a claim that is no tenant's goes to a tenant's claim.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use e2e::backend::backend;
use e2e::command::Command;
use e2e::prelude::*;
use e2e::provisioner::Provisioner;
use e2e::syncer::Launch;

use super::{mounting, wait_bound};

const ADOPTING: &str = "syncer.internal/adopting";

/// A namespace of the super cluster's own, such as vcluster's.
pub struct OldOwner {
    pub super_: Client,
    uid: String,
}

impl OldOwner {
    pub async fn new(super_: &Client) -> Self {
        let namespace = super_.create(NAMESPACE, named(&unique("old"))).await;
        let super_ = super_.within(name(&namespace));
        super_.wait_exists(SERVICE_ACCOUNT, "default").await;
        Self { super_, uid: uid(&namespace).to_owned() }
    }

    /// What `--from` takes.
    pub fn path(&self, claim: &str) -> String {
        format!("{}/{claim}", self.super_.namespace())
    }

    fn volume(&self, claim: &str) -> String {
        format!("{}-{claim}", self.super_.namespace())
    }

    fn directory(&self, claim: &str) -> PathBuf {
        backend().directory().join(self.volume(claim))
    }

    /// A bound claim, whose volume has the claim's name in `file`, and goes with the claim or with the namespace.
    pub async fn claim(&self, storage: &Provisioner, claim: &str) {
        std::fs::create_dir(self.directory(claim)).unwrap();
        std::fs::write(self.directory(claim).join("file"), claim).unwrap();
        let namespace = self.super_.namespace();
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": self.uid});
        let labels = json!({"vcluster.loft.sh/managed-by": "old"});
        let metadata = json!({"name": self.volume(claim), "labels": labels, "ownerReferences": [owner]});
        let spec = json!({
            "storageClassName": storage.class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
            "persistentVolumeReclaimPolicy": "Delete", "hostPath": {"path": self.directory(claim)},
            "claimRef": {"namespace": namespace, "name": claim},
        });
        self.super_.create(VOLUME, json!({"metadata": metadata, "spec": spec})).await;
        let picks = json!({"spec": {"volumeName": self.volume(claim)}});
        self.super_.create(CLAIM, merged(storage.claim(claim), picks)).await;
        self.super_.wait(CLAIM, claim, |claim| claim["status"]["phase"] == "Bound").await;
    }

    pub async fn uninstall(&self) {
        self.super_.delete(NAMESPACE, self.super_.namespace()).await;
        self.super_.wait_gone(NAMESPACE, self.super_.namespace()).await;
    }
}

fn operator(rig: &Rig) -> Launch {
    rig.syncer().tenant_kubeconfig(rig.tenant.kubeconfig().path()).super_kubeconfig(rig.super_.kubeconfig().path())
}

fn adopt(launch: &Launch, ns: &Namespace, claim: &str, from: &str) -> Command {
    launch.command(&["adopt", "--claim", &format!("{}/{claim}", ns.name), "--from", from])
}

async fn assert_refused(command: Command, words: &str) {
    let output = command.args(["--yes"]).output().await;
    assert!(output.code == Some(1) && output.stderr.contains(words), "expected {words:?}: {output:?}");
}

async fn assert_each_has_its_data(ns: &Namespace, claims: &[&str]) {
    let mount = |pod: e2e::objects::Pod, claim: &&str| {
        pod.mount(&format!("/{claim}"), json!({"persistentVolumeClaim": {"claimName": claim}}))
    };
    ns.run(claims.iter().fold(pod("reader"), mount)).await;
    for claim in claims {
        assert_eq!(ns.exec("reader", &format!("cat /{claim}/file")).await, *claim);
        wait_bound(ns, claim).await;
        assert!(ns.tenant.events(claim).await.iter().all(|event| event["reason"] != "ClaimLost"), "{claim}");
    }
}

/// Every run gets one write through, so each state between two writes is one from which a run starts.
async fn adopt_write_by_write(rig: &Rig, ns: &Namespace, old: &OldOwner, claim: &str) -> usize {
    let proxies = [rig.tenant.proxy(), rig.super_.proxy()];
    let launch = rig.syncer().tenant_kubeconfig(proxies[0].kubeconfig()).super_kubeconfig(proxies[1].kubeconfig());
    for run in 1..100 {
        let writes = Arc::new(AtomicUsize::new(0));
        let _cuts = proxies.each_ref().map(|proxy| {
            let writes = writes.clone();
            proxy.inject(Fault::Refuse(500), move |request| {
                request.is_write() && !request.query.contains("dryRun") && writes.fetch_add(1, Ordering::Relaxed) > 0
            })
        });
        let output = adopt(&launch, ns, claim, &old.path(claim)).args(["--yes"]).output().await;
        let volume = rig.super_.get(VOLUME, &old.volume(claim)).await;
        let policy = &volume["spec"]["persistentVolumeReclaimPolicy"];
        if output.code == Some(0) {
            assert!(policy == "Delete" && volume["metadata"]["labels"].is_null(), "{volume}");
            return run;
        }
        assert!(writes.load(Ordering::Relaxed) > 1, "it failed by itself: {output:?}");
        let is_untouched = volume["metadata"]["labels"][ADOPTING].is_null();
        assert!(policy == "Retain" || is_untouched && volume["spec"]["claimRef"]["name"] == claim, "{volume}");
        // As vcluster or a StatefulSet would.
        if old.super_.find(CLAIM, claim).await.is_none() {
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            let spec = merged(spec, json!({"storageClassName": volume["spec"]["storageClassName"]}));
            old.super_.create(CLAIM, merged(named(claim), json!({"spec": spec}))).await;
        }
    }
    panic!("the adoption of {claim} never ends");
}

#[tokio::test]
async fn an_adoption_can_be_cut_after_every_write_and_outlives_the_old_owner() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::shared().await;
    let (ns, old) = tokio::join!(rig.namespace("cut"), OldOwner::new(&rig.super_));
    let late = Provisioner::start(&ns.super_, "WaitForFirstConsumer").await;
    let early = Provisioner::start(&ns.super_, "Immediate").await;
    ns.tenant.create(CLAIM, late.claim("pending")).await;
    ns.tenant.create(CLAIM, merged(early.claim("empty"), json!({"metadata": {"labels": {"app": "db"}}}))).await;
    let before = wait_bound(&ns, "empty").await;

    let (ns, old) = (&ns, &old);
    let cases = [(&late, "pending", 6), (&early, "empty", 8), (&late, "missing", 7), (&early, "unmade", 7)];
    let runs = cases.map(async |(storage, claim, least)| {
        old.claim(storage, claim).await;
        let runs = adopt_write_by_write(rig, ns, old, claim).await;
        assert!(runs >= least, "{claim} took only {runs} writes");
        let again = adopt(&operator(rig), ns, claim, &old.path(claim)).args(["--yes"]).run().await;
        assert!(again.contains("already"), "{again}");
    });
    futures::future::join_all(runs).await;

    old.uninstall().await;
    assert_each_has_its_data(ns, &cases.map(|(_, claim, _)| claim)).await;
    let after = ns.tenant.get(CLAIM, "empty").await;
    assert_eq!((uid(&after), annotation(&after, "syncer.internal/awaits-volume")), (uid(&before), None));
    assert_eq!(ns.super_.get(CLAIM, "empty").await["metadata"]["labels"]["app"], "db");
}

#[tokio::test]
async fn a_mounted_volume_and_a_claim_with_data_are_refused() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::shared().await;
    let (ns, old) = tokio::join!(rig.namespace("refuses"), OldOwner::new(&rig.super_));
    let storage = Provisioner::start(&ns.super_, "Immediate").await;
    let large = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
    for claim in [storage.claim("used"), merged(storage.claim("large"), large)] {
        ns.tenant.create(CLAIM, claim).await;
    }
    tokio::join!(old.claim(&storage, "data"), ns.run(mounting("writer", "used")));
    // A claim that the command makes must not use up a free volume on its way.
    let spec = json!({
        "storageClassName": storage.class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/none"},
    });
    let spare = rig.super_.create(VOLUME, merged(named(&unique("spare")), json!({"spec": spec}))).await;
    let proxy = rig.super_.proxy();
    let (launch, from) = (operator(rig).super_kubeconfig(proxy.kubeconfig()), old.path("data"));

    assert_refused(adopt(&launch, &ns, "used", &from), "the pod writer names it").await;
    ns.tenant.delete_within(POD, "writer", 1).await;
    tokio::join!(ns.tenant.wait_gone(POD, "writer"), ns.super_.wait_gone(POD, "writer"));
    assert_refused(adopt(&launch, &ns, "used", &from), "a pod may have had its volume").await;
    assert_refused(adopt(&launch, &ns, "large", &from), r#"the size "2Gi""#).await;
    assert_refused(adopt(&launch, &ns, "data", &old.path("typo")), "no such claim").await;
    assert_refused(adopt(&launch, &ns, "data", &format!("{}/used", ns.super_name)), "may still have").await;
    let plan = adopt(&launch, &ns, "data", &from).run().await;
    for words in ["create the claim", "DELETE the super cluster's claim", "the owner Namespace", "Nothing was changed"]
    {
        assert!(plan.contains(words), "{plan}");
    }
    assert_eq!(ns.tenant.find(CLAIM, "data").await, None);
    old.super_.create(POD, mounting("user", "data").unschedulable()).await;
    assert_refused(adopt(&launch, &ns, "data", &from), "mounted by the pod user").await;
    assert!(!proxy.requests().iter().any(|request| request.is_write()));

    // A pod that has finished does not keep the volume, and one that comes at the last moment does.
    let finishes = mounting("done", "data").script("cp /data/file /data/copy").spec(json!({"restartPolicy": "Never"}));
    tokio::join!(old.super_.create(POD, finishes), old.super_.delete(POD, "user"));
    old.super_.wait(POD, "done", |pod| pod["status"]["phase"] == "Succeeded").await;
    old.super_.wait_gone(POD, "user").await;
    let namespace = old.super_.namespace().to_owned();
    let held = proxy.inject(Fault::Hold, move |request| request.is("delete", CLAIM) && request.namespace == namespace);
    let intrude = async {
        held.wait_hits(1).await;
        old.super_.create(POD, mounting("late", "data").unschedulable()).await;
        drop(held);
    };
    tokio::join!(assert_refused(adopt(&launch, &ns, "data", &from), "mounted by the pod late"), intrude);
    let volume = rig.super_.get(VOLUME, &old.volume("data")).await;
    assert_eq!(volume["spec"]["claimRef"]["namespace"], old.super_.namespace());
    old.super_.delete(POD, "late").await;
    old.super_.wait_gone(POD, "late").await;
    adopt(&launch, &ns, "data", &from).args(["--yes"]).run().await;
    tokio::join!(old.uninstall(), assert_each_has_its_data(&ns, &["data"]));
    assert_eq!(ns.exec("reader", "cat /data/copy").await, "data");
    assert_eq!(rig.super_.get(VOLUME, name(&spare)).await["spec"]["claimRef"], Value::Null);
    rig.super_.delete(VOLUME, name(&spare)).await;
}

#[tokio::test]
async fn an_adoption_keeps_to_the_tenants_limits_and_needs_no_syncer_once_the_claim_has_a_copy() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::private(PlaneSpec::default()).await;
    let (ns, old) = tokio::join!(rig.namespace("limits"), OldOwner::new(&rig.super_));
    let (allowed, other) = tokio::join!(
        Provisioner::start(&ns.super_, "Immediate"),
        Provisioner::start(&ns.super_, "WaitForFirstConsumer")
    );
    let budget = "--tenant-quota=requests.storage=1Gi";
    let flags = [format!("--allow-storage-class={}", allowed.class), budget.into()];
    let mut syncer = rig.syncer().flags(flags).start().await;
    ns.tenant.create(CLAIM, allowed.claim("data")).await;
    tokio::join!(old.claim(&allowed, "data"), old.claim(&other, "other"), wait_bound(&ns, "data"));
    let public = rig.tenant.within("kube-public");
    public.wait_exists(CONFIG_MAP, "syncer.internal.quota").await;
    ns.tenant.wait_refused(CLAIM, other.claim("probe"), &["--allow-storage-class"]).await;

    let launch = operator(&rig);
    assert_refused(adopt(&launch, &ns, "other", &old.path("other")), "--allow-storage-class").await;
    ns.tenant.create(CLAIM, allowed.claim("waiting")).await;
    assert_refused(adopt(&launch, &ns, "waiting", &old.path("data")), "exceeded quota").await;
    ns.tenant.delete(CLAIM, "waiting").await;
    ns.tenant.wait_gone(CLAIM, "waiting").await;

    // What the tenant is shown of its budget is its own to edit, and no syncer puts that right now.
    syncer.kill();
    public.patch(CONFIG_MAP, "syncer.internal.quota", json!({"data": {"use": "requests.storage: 1Gi of 1Ti\n"}})).await;
    assert_refused(adopt(&launch, &ns, "second", &old.path("data")).args([budget]), "2Gi of requests.storage").await;

    // Not even for another tenant, whose syncer has crashed.
    let shared = Rig::shared().await;
    let (neighbour, copy) = (shared.namespace("neighbour").await, format!("{}/data", ns.super_name));
    assert_refused(adopt(&operator(shared), &neighbour, "data", &copy), "may still have").await;

    // The old claim has gone already, and has left its volume.
    rig.super_.patch(VOLUME, &old.volume("data"), super::policy("Retain")).await;
    old.super_.delete(CLAIM, "data").await;
    rig.super_.wait(VOLUME, &old.volume("data"), |volume| volume["status"]["phase"] == "Released").await;
    adopt(&launch, &ns, "data", &old.path("data")).args(["--yes"]).run().await;
    assert_eq!(rig.super_.get(VOLUME, &old.volume("data")).await["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    syncer.restart().await;
    tokio::join!(old.uninstall(), assert_each_has_its_data(&ns, &["data"]));
}
