//! The limit: the benchmark itself makes the requests that a synced pod needs, and no others.

use crate::stage::{Stage, bind, mark_running, namespace, node, reader, without_heartbeats};
use e2e::prelude::*;
use e2e::watch::Watch;
use futures::FutureExt;
use http::Method;
use std::time::{Duration, Instant};

/// It has a tenant of its own, whose pods no syncer sees.
pub struct Script<'a> {
    stage: &'a Stage,
    tenant: Cluster,
    /// A tenant's user, and the syncer's in each cluster, whose requests the servers log.
    clients: [Client; 3],
    /// The other tenant's pods are watched too.
    watch: Watch,
}

impl<'a> Script<'a> {
    pub async fn start(stage: &'a Stage) -> Self {
        let (tenant, super_) = (Cluster::start(without_heartbeats()).await, &stage.rig.super_);
        tenant.create(NODE, node()).await;
        let (user, _) = (namespace(&tenant, "bare").await, namespace(super_, "bare").await);
        let as_syncer = |cluster: &Cluster| Client::new(cluster.syncer_kubeconfig().clone());
        let clients = [user, as_syncer(&tenant), as_syncer(super_)];
        Self { stage, watch: tenant.watch(POD).await, tenant, clients }
    }

    /// Also returns the original.
    pub async fn one_pod(&self, pod: &str, reads: bool) -> (Duration, Value) {
        let start = Instant::now();
        let original = self.sync("bare", pod, reads).await;
        (self.stage.arrival(pod).await.at - start, original)
    }

    /// Binds the copy and marks it running, and does each to the original as soon as the copy has it. With
    /// `new_token`, the binding also has the token made again.
    pub async fn way_up(&mut self, mut original: Value, new_token: bool) -> Duration {
        let [_, tenant, super_] = self.clients.each_ref().map(|client| client.within("bare"));
        let (pod, cluster) = (name(&original).to_owned(), self.stage.rig.super_.within("bare"));
        let (start, pod_uid) = (Instant::now(), uid(&original).to_owned());
        bind(&cluster, &pod).await;
        let bound = bind(&tenant, &pod).shared();
        let status = async {
            let (copy, ()) = tokio::join!(mark_running(&cluster, &pod), bound.clone());
            // Unconditional, which spares the wait for the bound version.
            (original["metadata"]["resourceVersion"], original["status"]) = (Value::Null, copy["status"].clone());
            let path = format!("{}/{pod}/status?fieldValidation=Ignore", tenant.path(POD));
            tenant.request(Method::PUT, &path, Some(&original)).await.expect("the tenant takes the status");
        };
        let token = async {
            bound.clone().await;
            if new_token {
                super_.patch(SECRET, &pod, token_secret(&tenant, &pod, &pod_uid).await).await;
            }
        };
        tokio::join!(status, token);
        let changes = self.watch.until(|it| name(&it.object) == pod && it.object["status"]["phase"] == "Running").await;
        changes.last().expect("the change that was awaited").at - start
    }

    pub async fn burst(&self, pods: usize) -> Duration {
        let namespaces = Stage::burst_namespaces(&self.tenant, "bare-burst").await;
        Stage::burst_namespaces(&self.stage.rig.super_, "bare-burst").await;
        let create = async |lane: usize, pod: &str| drop(self.sync(namespaces[lane].namespace(), pod, false).await);
        self.stage.time_burst("bare-burst", pods, create).await.1
    }

    /// The four writes in a row. With `reads`, the two reads that prove the order run beside the token's.
    async fn sync(&self, namespace: &str, pod: &str, reads: bool) -> Value {
        let [user, tenant, super_] = self.clients.each_ref().map(|client| client.within(namespace));
        let original = user.create(POD, reader(pod, "app", false)).await;
        let token = async { super_.create(SECRET, token_secret(&tenant, pod, uid(&original)).await).await };
        let proof = async {
            if reads {
                tokio::join!(tenant.get(SECRET, "app"), tenant.get(CONFIG_MAP, "kube-root-ca.crt"));
            }
        };
        tokio::join!(token, proof);
        super_.create(POD, reader(pod, "app", false)).await;
        original
    }
}

/// A Secret with a new token for the tenant's pod.
async fn token_secret(tenant: &Client, pod: &str, uid: &str) -> Value {
    let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid}}});
    let answer = tenant.try_post(SERVICE_ACCOUNT, "default/token", request).await.expect("a token");
    secret(pod, &[("token", text(&answer["status"]["token"]))])
}
