//! Two control planes, with this process as the scheduler and the kubelet, and a record of when things showed.

use e2e::prelude::*;
use e2e::syncer::Syncer;
use e2e::watch::Watch;
use futures::StreamExt;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

const NODE_NAME: &str = "bench";
const CLIENTS: usize = 8;
const BURST_NAMESPACES: usize = 10;
/// Only a broken run waits this long.
const DEADLINE: Duration = Duration::from_secs(1200);

pub struct Stage {
    pub rig: Rig,
    watches: RefCell<[Watch; 3]>,
    seen: RefCell<Seen>,
}

/// By pod name, which is unique in a run.
#[derive(Default)]
pub struct Seen {
    pub arrived: HashMap<String, Arrival>,
    /// When the tenant first showed the pod running.
    pub running: HashMap<String, Instant>,
    /// By key in a Secret: the super cluster's revision that first held it.
    pub secret_keys: HashMap<String, u64>,
    /// By a Secret's name: when it last changed in the super cluster.
    pub secret_changes: HashMap<String, Instant>,
}

/// How a pod first showed in the super cluster.
#[derive(Clone)]
pub struct Arrival {
    pub at: Instant,
    pub revision: u64,
    namespace: String,
}

/// A pod with a projected token that reads one Secret.
pub fn reader(name: &str, secret: &str, optional: bool) -> Value {
    pod(name).label("app", "bench").env_from(json!({"secretRef": {"name": secret, "optional": optional}})).into()
}

/// A Secret with one random value of about `bytes` bytes.
pub fn random_secret(name: &str, key: &str, bytes: usize) -> Value {
    let value: String = (0..bytes / 16).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    secret(name, &[(key, &value)])
}

/// A control plane whose nodes stay ready by themselves.
pub fn without_heartbeats() -> PlaneSpec {
    PlaneSpec::default().controller_flag("--node-monitor-grace-period=24h")
}

/// The one node that every pod is on.
pub fn node() -> Value {
    merged(named(NODE_NAME), json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

pub async fn bind(namespace: &Client, pod: &str) {
    let binding = merged(named(pod), json!({"target": {"kind": "Node", "name": NODE_NAME}}));
    namespace.try_post(POD, &format!("{pod}/binding"), binding).await.expect("the pod can be bound");
}

/// Returns the pod as stored.
pub async fn mark_running(namespace: &Client, pod: &str) -> Value {
    let conditions =
        ["PodScheduled", "Initialized", "ContainersReady", "Ready"].map(|kind| json!({"type": kind, "status": "True"}));
    let container = json!({"name": "app", "image": "busybox:1", "ready": true, "state": {"running": {}}});
    let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]});
    namespace.patch(POD, &format!("{pod}/status"), json!({"status": status})).await
}

/// Runs `work` for each number below `count`, as eight clients would.
pub async fn in_parallel<T>(count: usize, work: impl AsyncFn(usize) -> T) -> Vec<T> {
    futures::stream::iter(0..count).map(|index| work(index)).buffer_unordered(CLIENTS).collect().await
}

/// Creates a namespace with the Secret `app`, and waits until it can take pods.
pub async fn namespace(cluster: &Client, name: &str) -> Client {
    cluster.create(NAMESPACE, named(name)).await;
    let inside = cluster.within(name);
    inside.create(SECRET, random_secret("app", "app", 1024)).await;
    inside.wait_exists(SERVICE_ACCOUNT, "default").await;
    inside.wait_exists(CONFIG_MAP, "kube-root-ca.crt").await;
    inside
}

impl Stage {
    pub async fn start() -> Self {
        let rig = Rig::isolated(PlaneSpec::default(), without_heartbeats()).await;
        rig.super_.create(NODE, node()).await;
        let watches = [rig.super_.watch(POD).await, rig.tenant.watch(POD).await, rig.super_.watch(SECRET).await];
        Self { rig, watches: RefCell::new(watches), seen: RefCell::default() }
    }

    /// Starts a syncer with DNS and the kubelet API on.
    pub async fn syncer(&self) -> Syncer {
        self.rig.syncer().advertised().start().await
    }

    /// Waits until `found` gives something. Times are taken as changes arrive, so polling does not blur them.
    pub async fn until<T>(&self, found: impl Fn(&Seen) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            self.take_in_changes();
            if let Some(found) = found(&self.seen.borrow()) {
                return found;
            }
            assert!(start.elapsed() < DEADLINE, "the benchmark is stuck");
            tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)))
                .await;
        }
    }

    fn take_in_changes(&self) {
        let ([copies, originals, secrets], seen) = (&mut *self.watches.borrow_mut(), &mut *self.seen.borrow_mut());
        for change in copies.drain() {
            let namespace = text(&change.object["metadata"]["namespace"]).to_owned();
            let arrival = Arrival { at: change.at, revision: revision(&change.object), namespace };
            seen.arrived.entry(name(&change.object).to_owned()).or_insert(arrival);
        }
        for change in originals.drain().iter().filter(|change| change.object["status"]["phase"] == "Running") {
            seen.running.entry(name(&change.object).to_owned()).or_insert(change.at);
        }
        for change in secrets.drain() {
            seen.secret_changes.insert(name(&change.object).to_owned(), change.at);
            for key in change.object["data"].as_object().into_iter().flat_map(|data| data.keys()) {
                seen.secret_keys.entry(key.clone()).or_insert(revision(&change.object));
            }
        }
    }

    pub async fn arrival(&self, pod: &str) -> Arrival {
        self.until(|seen| seen.arrived.get(pod).cloned()).await
    }

    /// From the create call until the super cluster's watch shows the pod.
    pub async fn one_pod(&self, namespace: &Client, pod: &str) -> Duration {
        self.one_pod_like(namespace, reader(pod, "app", false)).await
    }

    pub async fn one_pod_like(&self, namespace: &Client, pod: Value) -> Duration {
        let start = Instant::now();
        self.arrival(name(&namespace.create(POD, pod).await)).await.at - start
    }

    /// From binding a pod's copy and marking it running, until the tenant's watch shows that.
    pub async fn way_up(&self, pod: &str) -> Duration {
        let start = Instant::now();
        self.run_copy(pod).await;
        self.until(|seen| seen.running.get(pod).copied()).await - start
    }

    /// Binds a pod's copy and marks it running.
    pub async fn run_copy(&self, pod: &str) {
        let copies = self.rig.super_.within(&self.arrival(pod).await.namespace);
        bind(&copies, pod).await;
        mark_running(&copies, pod).await;
    }

    /// Creates pods in ten new namespaces. Gives their names, and the time until the last was in the super cluster.
    pub async fn burst(&self, cluster: &Client, prefix: &str, count: usize) -> (Vec<String>, Duration) {
        let namespaces = Self::burst_namespaces(cluster, prefix).await;
        let create = async |lane: usize, pod: &str| drop(namespaces[lane].create(POD, reader(pod, "app", false)).await);
        self.time_burst(prefix, count, create).await
    }

    pub async fn burst_namespaces(cluster: &Client, prefix: &str) -> Vec<Client> {
        in_parallel(BURST_NAMESPACES, async |index| namespace(cluster, &format!("{prefix}-{index}")).await).await
    }

    /// As [`Self::burst`], where `create` gets the number of a namespace and the name of a pod.
    pub async fn time_burst(
        &self,
        prefix: &str,
        count: usize,
        create: impl AsyncFn(usize, &str),
    ) -> (Vec<String>, Duration) {
        let pods: Vec<String> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
        let start = Instant::now();
        in_parallel(count, async |index| create(index % BURST_NAMESPACES, &pods[index]).await).await;
        let arrivals = |seen: &Seen| {
            pods.iter().rev().map(|pod| Some(seen.arrived.get(pod)?.at)).collect::<Option<Vec<Instant>>>()
        };
        let last = self.until(arrivals).await.into_iter().max().unwrap_or(start);
        (pods, last - start)
    }

    /// Runs these pods' copies, and waits until the tenant shows that.
    pub async fn run_all(&self, pods: &[String]) {
        in_parallel(pods.len(), async |index| self.run_copy(&pods[index]).await).await;
        self.until(|seen| pods.iter().rev().all(|pod| seen.running.contains_key(pod)).then_some(())).await;
    }
}
