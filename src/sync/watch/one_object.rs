//! A watch of one object, for which the right to that one is enough.

use crate::api::{Cluster, Collection, Kind};
use crate::engine::{self, Cache, Change, Key, Observer, Priority, Scope, Slim};
use crate::sync::context::shared::Context;
use crate::translate::json::object;
use std::rc::Rc;
use tokio::sync::Notify;

struct Bell(Rc<Notify>);

impl Observer for Bell {
    fn changed(&self, _: &Change<'_>) {
        self.0.notify_one();
    }

    fn listed(&self) {
        self.0.notify_one();
    }
}

/// Wakes `key` after each list and each change, until dropped. Its worker reads the object, so no body is kept here.
pub async fn wake_on(cx: &Context, cluster: &Cluster, kind: Kind, namespace: &str, name: &str, key: &Key) {
    wake_on_any(cx, cluster, Collection::of_one(kind, namespace, name), key).await;
}

/// As [`wake_on`], for a few objects.
pub async fn wake_on_any(cx: &Context, cluster: &Cluster, collection: Collection, key: &Key) {
    let slim: Slim = |whole| object(whole).retain(|field, _| field == "metadata");
    let bell = Rc::new(Notify::new());
    let cache = Cache::new(cluster.clone(), Scope { collection, slim: Some(slim), redact: None }, Bell(bell.clone()));
    let wake = async {
        loop {
            bell.notified().await;
            cx.queue.add(key.clone(), Priority::Fresh);
        }
    };
    tokio::join!(engine::inform(&cache, async || ()), wake);
}
