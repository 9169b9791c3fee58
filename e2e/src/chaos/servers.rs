//! Control planes, and the faults that hit their processes.

use std::time::Duration;

use super::history::Side;
use super::record::Recorder;
use super::workload::NAMESPACES;
use crate::backend::Component::{ApiServer, Controllers, Etcd};
use crate::backend::EtcdData::{Erase, Restore, Save};
use crate::backend::PlaneSpec;
use crate::cluster::Cluster;
use crate::kinds::{NAMESPACE, POD, SERVICE_ACCOUNT};
use crate::objects::{named, pod};

/// Long enough for every watch of the syncer's to come back.
const IMPOSTURE: Duration = Duration::from_secs(5);

/// Without a watch cache, a watch resumes across a restart of the API server, so the history has no gap.
pub fn spec() -> PlaneSpec {
    let spec = PlaneSpec::default().apiserver_flag("--watch-cache=false").apiserver_flag("--event-ttl=2m");
    spec.controller_flag("--pvclaimbinder-sync-period=1s")
}

/// Its Nodes have no heartbeat.
pub fn super_spec() -> PlaneSpec {
    spec().controller_flag("--controllers=*,-nodelifecycle")
}

/// The controllers restart too: their own backoff would take up to half a minute of the syncer's time.
pub async fn restart(cluster: &Cluster) {
    cluster.stop(ApiServer).await;
    cluster.stop(Controllers).await;
    cluster.resume(ApiServer).await;
    cluster.resume(Controllers).await;
}

/// Serves an empty etcd for a while, with a namespace and a pod of familiar names, and then the old one again.
pub async fn impersonate(tenant: &Cluster, recorder: &Recorder) {
    recorder.set_blind(true);
    stop(tenant).await;
    tenant.change_etcd_data(Save).await;
    tenant.change_etcd_data(Erase).await;
    serve(tenant).await;
    tenant.create(NAMESPACE, named(NAMESPACES[0])).await;
    tenant.within(NAMESPACES[0]).create(SERVICE_ACCOUNT, named("default")).await;
    let impostor = pod("p0").spec(serde_json::json!({"automountServiceAccountToken": false}));
    tenant.within(NAMESPACES[0]).create(POD, impostor).await;
    tokio::time::sleep(IMPOSTURE).await;
    stop(tenant).await;
    tenant.change_etcd_data(Restore).await;
    serve(tenant).await;
    recorder.set_blind(false);
    tenant.resume(Controllers).await;
}

pub async fn snapshot(cluster: &Cluster) {
    cluster.stop(Etcd).await;
    cluster.change_etcd_data(Save).await;
    cluster.resume(Etcd).await;
    cluster.resume(ApiServer).await;
}

pub async fn restore(cluster: &Cluster, side: Side, recorders: &[&Recorder]) {
    recorders.iter().for_each(|recorder| recorder.set_blind(side == Side::Tenant));
    stop(cluster).await;
    recorders.iter().for_each(|recorder| recorder.end_era(side));
    cluster.change_etcd_data(Restore).await;
    serve(cluster).await;
    for recorder in recorders {
        recorder.begin_era(side).await;
        recorder.set_blind(false);
    }
    cluster.resume(Controllers).await;
}

async fn stop(cluster: &Cluster) {
    for component in [Controllers, ApiServer, Etcd] {
        cluster.stop(component).await;
    }
}

async fn serve(cluster: &Cluster) {
    cluster.resume(Etcd).await;
    cluster.resume(ApiServer).await;
}
