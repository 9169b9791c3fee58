//! How a standby hears of the Lease.

use crate::api::{Cluster, Kind, Landmarks};
use crate::engine::{Cache, Change, Observer, Scope};
use k8s_openapi::api::coordination::v1::Lease;
use std::sync::Arc;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

struct Messenger {
    landmarks: Arc<Landmarks>,
    news: UnboundedSender<Lease>,
}

impl Observer for Messenger {
    fn changed(&self, change: &Change<'_>) {
        let Some(lease) = change.new else { return };
        if change.watched {
            self.landmarks.extend(lease);
        } else {
            self.landmarks.sight(lease);
        }
        // The receiver ends with the cache.
        let _ = self.news.send(lease.view());
    }
}

/// A cache of the Lease, and each new version that it gets while it is kept current.
pub fn of(super_: &Cluster, namespace: &str, name: &str) -> (Cache, UnboundedReceiver<Lease>) {
    let (news, receiver) = unbounded_channel();
    let messenger = Messenger { landmarks: super_.landmarks.clone(), news };
    (Cache::new(super_.clone(), Scope::of_one(Kind::LEASE, namespace, name), messenger), receiver)
}
