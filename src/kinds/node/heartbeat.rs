//! The Leases by which the tenant knows that its nodes are alive.

use crate::api::{self, Cluster, Kind, Object, Write};
use crate::sync::Context;
use crate::translate::marks::Marks;
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::MissedTickBehavior;

/// A kubelet's own.
const HEARTBEAT: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u32 = 40;
const HEARTBEATS_AT_ONCE: usize = 16;
pub const LEASE_NAMESPACE: &str = "kube-node-lease";

/// Renews every mirror's Lease, as a kubelet would. Two that do so harm nobody, so it needs no term.
pub async fn run(cx: &Context) {
    let mut ticks = tokio::time::interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(tenant) = &cx.tenant.for_any_replica() else { continue };
        let mut mirrors = cx.caches.originals(Kind::NODE).all();
        mirrors.retain(|node| Marks::of(node).belong_to(&cx.rules.tenant));
        let renew = |mirror: Rc<Object>| async move {
            if let Err(error) = renew_lease(tenant, &mirror).await {
                tracing::warn!(node = &*mirror.name, error = error.to_string(), "a heartbeat failed");
            }
        };
        let round = futures::stream::iter(mirrors).for_each_concurrent(HEARTBEATS_AT_ONCE, renew);
        // One that hangs must not hold up the next round.
        let _ = tokio::time::timeout(HEARTBEAT, round).await;
    }
}

pub async fn renew_lease(tenant: &Cluster, mirror: &Object) -> std::result::Result<(), api::Error> {
    let lease = lease(&mirror.name, &mirror.uid, Timestamp::now());
    let write = |write| tenant.write(Kind::LEASE, LEASE_NAMESPACE, &mirror.name, write);
    match write(Write::Patch(&lease)).await {
        Err(error) if error.is_not_found(&mirror.name) => write(Write::Create(&lease)).await.map(drop),
        other => other.map(drop),
    }
}

/// The Lease that tells the tenant's node controller that a mirror is alive. It goes when the mirror does.
fn lease(name: &str, uid: &str, now: Timestamp) -> Value {
    json!({
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": format!("{now:.6}")},
    })
}
