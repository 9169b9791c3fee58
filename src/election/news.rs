//! How a standby hears of the Lease.

use crate::api::{Cluster, Kind};
use crate::engine::{Cache, Change, Observer, Scope};
use k8s_openapi::api::coordination::v1::Lease;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

impl Observer for UnboundedSender<Lease> {
    fn changed(&self, change: &Change<'_>) {
        // The receiver ends with the cache.
        change.new.into_iter().for_each(|lease| drop(self.send(lease.view())));
    }
}

/// A cache of the Lease, and each new version that it gets while it is kept current.
pub fn of(super_: &Cluster, namespace: &str, name: &str) -> (Cache, UnboundedReceiver<Lease>) {
    let (news, receiver) = unbounded_channel();
    (Cache::new(super_.clone(), Scope::of_one(Kind::LEASE, namespace, name), news), receiver)
}
