//! A super cluster with a real scheduler and real controllers, whose nodes the tests play and may disturb.

use std::sync::{Arc, Weak};

use e2e::prelude::*;
use e2e::watch::Action;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::{node_of, tenant_spec};

/// The node label that keeps each test's pods on its own nodes.
pub const POOL: &str = "pool";

pub struct Stage {
    _syncer: Syncer,
    pub rig: Rig,
}

impl Stage {
    /// Tests that run at the same time share one. It ends with the last of them.
    pub async fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Stage>> = Mutex::const_new(Weak::new());
        let mut running = RUNNING.lock().await;
        if let Some(stage) = running.upgrade() {
            return stage;
        }
        // Played nodes send no heartbeats: a test says when one is lost.
        let super_ = PlaneSpec::default().scheduler().controller_flag("--node-monitor-grace-period=1h");
        let rig = Rig::isolated(tenant_spec(), super_).await;
        let stage = Arc::new(Self { _syncer: rig.syncer().flag("--mirror-idle-timeout=3s").start().await, rig });
        *running = Arc::downgrade(&stage);
        stage
    }

    /// One more tenant on this super cluster. No syncer runs for it yet.
    pub async fn another_tenant(&self, spec: PlaneSpec) -> Rig {
        Rig::new(&unique("t"), Cluster::start(spec).await, self.rig.super_.for_another_syncer().await)
    }

    /// Adds a Ready node with one CPU.
    pub async fn node(&self, pool: &str) -> Node {
        let (name, cluster) = (unique(pool), Client::clone(&self.rig.super_));
        let resources = json!({"cpu": "1", "memory": "1Gi", "pods": "20"});
        let node = json!({
            "metadata": {"name": name, "labels": {POOL: pool, "kubernetes.io/hostname": name}},
            "status": {"capacity": resources, "allocatable": resources, "conditions": [condition_now("Ready", "True")]},
        });
        cluster.create(NODE, node).await;
        cluster.wait(NODE, &name, |node| node["spec"]["taints"].is_null()).await;
        Node { kubelet: tokio::spawn(play_kubelet(cluster.clone(), name.clone())), name, cluster }
    }
}

/// A pod for the nodes of one pool.
pub fn pod_in(pool: &str, name: &str) -> Pod {
    pod(name).spec(json!({"nodeSelector": {POOL: pool}}))
}

/// A node on which pods start and stop at once.
pub struct Node {
    pub name: String,
    cluster: Client,
    kubelet: JoinHandle<()>,
}

impl Node {
    /// Falls silent, and is marked as the node controller marks such a node.
    pub async fn lose(&self) {
        self.kubelet.abort();
        let status = json!({"status": {"conditions": [condition_now("Ready", "Unknown")]}});
        self.cluster.patch(NODE, &format!("{}/status", self.name), status).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kubelet.abort();
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn condition_now(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "lastTransitionTime": now()})
}

async fn play_kubelet(cluster: Client, node: String) {
    let mut pods = cluster.watch(POD).await;
    loop {
        // `next` would give up on a quiet cluster.
        let Ok(change) = tokio::time::timeout(Duration::from_secs(60), pods.next()).await else { continue };
        let pod = &change.object;
        if change.action == Action::Deleted || node_of(pod) != node {
            continue;
        }
        // A write that fails has lost to another, whose change is yet to come.
        let client = cluster.within(text(&pod["metadata"]["namespace"]));
        let status = match (text(&pod["status"]["phase"]), pod["metadata"]["deletionTimestamp"].is_string()) {
            ("Pending", false) => status(pod, "Running", json!({"running": {"startedAt": now()}})),
            ("Running", true) => status(pod, "Failed", json!({"terminated": {"exitCode": 143}})),
            (_, true) => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
                let _ = client.try_delete(POD, name(pod), options).await;
                continue;
            }
            (_, false) => continue,
        };
        let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
        let _ = client.try_patch(POD, &format!("{}/status", name(pod)), patch).await;
    }
}

fn status(pod: &Value, phase: &str, state: Value) -> Value {
    let ready = phase == "Running";
    let mut conditions = items(&pod["status"]["conditions"]).to_vec();
    conditions.retain(|condition| condition["type"] != "Ready");
    conditions.push(condition_now("Ready", if ready { "True" } else { "False" }));
    let container = json!({"name": "app", "image": IMAGE, "imageID": "", "ready": ready, "state": state});
    json!({"phase": phase, "startTime": now(), "conditions": conditions, "containerStatuses": [container]})
}
