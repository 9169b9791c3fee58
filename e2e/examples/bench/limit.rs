//! The limit: the benchmark itself makes the requests that a synced pod needs, and no others.

use crate::stage::{Stage, namespace, reader};
use e2e::prelude::*;
use e2e::watch::Watch;
use std::time::{Duration, Instant};

/// It has a tenant of its own, whose pods no syncer sees.
pub struct Script<'a> {
    stage: &'a Stage,
    tenant: Cluster,
    /// A tenant's user, and the syncer's in each cluster, whose requests the servers log.
    clients: [Client; 3],
    /// The other tenant's pods are watched too.
    _watch: Watch,
}

impl<'a> Script<'a> {
    pub async fn start(stage: &'a Stage) -> Self {
        let (tenant, super_) = (Cluster::start(PlaneSpec::default()).await, &stage.rig.super_);
        let (user, _) = (namespace(&tenant, "bare").await, namespace(super_, "bare").await);
        let as_syncer = |cluster: &Cluster| Client::new(cluster.syncer_kubeconfig().clone());
        let clients = [user, as_syncer(&tenant), as_syncer(super_)];
        Self { stage, _watch: tenant.watch(POD).await, tenant, clients }
    }

    pub async fn one_pod(&self, pod: &str, reads: bool) -> Duration {
        let start = Instant::now();
        self.sync("bare", pod, reads).await;
        self.stage.arrival(pod).await.at - start
    }

    pub async fn burst(&self, pods: usize) -> Duration {
        let namespaces = Stage::burst_namespaces(&self.tenant, "bare-burst").await;
        Stage::burst_namespaces(&self.stage.rig.super_, "bare-burst").await;
        let create = async |lane: usize, pod: &str| self.sync(namespaces[lane].namespace(), pod, false).await;
        self.stage.time_burst("bare-burst", pods, create).await.1
    }

    /// The four writes in a row. With `reads`, the two reads that prove the order run beside the token's.
    async fn sync(&self, namespace: &str, pod: &str, reads: bool) {
        let [user, tenant, super_] = self.clients.each_ref().map(|client| client.within(namespace));
        let original = user.create(POD, reader(pod, "app", false)).await;
        let token = async {
            let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid(&original)});
            let request = json!({"spec": {"boundObjectRef": bound}});
            let answer = tenant.try_post(SERVICE_ACCOUNT, "default/token", request).await.expect("a token");
            super_.create(SECRET, secret(pod, &[("token", text(&answer["status"]["token"]))])).await;
        };
        let proof = async {
            if reads {
                tokio::join!(tenant.get(SECRET, "app"), tenant.get(CONFIG_MAP, "kube-root-ca.crt"));
            }
        };
        tokio::join!(token, proof);
        super_.create(POD, reader(pod, "app", false)).await;
    }
}
