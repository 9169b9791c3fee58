//! One watched collection: reads that see this process's own writes, and writes that keep it so.

use super::store::{Difference, Slim, Store};
use crate::api::{Cluster, Error, Kind, Object, Write};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::Notify;

/// What a cache holds.
pub struct Scope {
    pub kind: Kind,
    /// Empty for the whole cluster.
    pub namespace: Arc<str>,
    pub label_selector: Option<String>,
    /// Bounds the memory that a list takes.
    pub page_size: u32,
    pub slim: Option<Slim>,
}

/// An object appeared, changed or went.
pub struct Change<'a> {
    /// What the cache held before.
    pub old: Option<&'a Arc<Object>>,
    pub new: Option<&'a Arc<Object>>,
    /// The object as it is, or as it ended.
    pub object: &'a Arc<Object>,
    /// The watch told of it, and not a list or an answer.
    pub watched: bool,
    /// Part of the first list: probably no news.
    pub initial: bool,
}

/// Hears of everything that changes a cache, whatever the source.
pub trait Observer: Send + Sync {
    fn changed(&self, change: &Change<'_>);
    /// A list is complete.
    fn listed(&self);
    /// The server forbids the list that readers are waiting for.
    fn forbidden(&self);
}

/// A collection in one cluster, kept current by [`super::inform`].
pub struct Cache {
    pub cluster: Cluster,
    pub scope: Scope,
    store: Mutex<Store>,
    pub(super) observer: Box<dyn Observer>,
    /// Somebody else has been writing: trust nothing until the next list is in.
    pub(super) distrusted: AtomicBool,
    pub(super) watched: AtomicBool,
    pub(super) relist: Notify,
}

impl Cache {
    pub fn new(cluster: Cluster, scope: Scope, observer: impl Observer + 'static) -> Self {
        let (store, observer) = (Mutex::new(Store::new(scope.slim)), Box::new(observer));
        let (distrusted, watched) = Default::default();
        Self { cluster, scope, store, observer, distrusted, watched, relist: Notify::new() }
    }

    /// Whether the first list is in.
    pub fn is_listed(&self) -> bool {
        self.store.lock().is_listed()
    }

    /// Whether it has been listed, and not distrusted since.
    pub fn is_trusted(&self) -> bool {
        self.is_listed() && !self.distrusted.load(Ordering::Relaxed)
    }

    /// Whether it has been listed since its watch last failed.
    pub fn is_watched(&self) -> bool {
        self.watched.load(Ordering::Relaxed)
    }

    /// The cached object, which may be behind.
    pub fn peek(&self, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.store.lock().get(namespace, name)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.store.lock().in_namespace(namespace).cloned().collect()
    }

    pub fn has_any_in(&self, namespace: &str) -> bool {
        self.store.lock().in_namespace(namespace).next().is_some()
    }

    pub fn all(&self) -> Vec<Arc<Object>> {
        self.store.lock().all().cloned().collect()
    }

    /// The object, no older than this process's last write to it, whether or not that write was answered.
    pub async fn current(&self, namespace: &str, name: &str) -> Result<Option<Arc<Object>>, Error> {
        let known = {
            let store = self.store.lock();
            store.is_certain(namespace, name).then(|| store.get(namespace, name))
        };
        match known {
            Some(known) if !self.distrusted.load(Ordering::Relaxed) => Ok(known),
            _ => Ok(self.live(namespace, name).await?.map(|object| Arc::new(self.store.lock().slimmed(object)))),
        }
    }

    /// A consistent read of the whole object.
    pub async fn live(&self, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
        let epoch = self.store.lock().epoch();
        let object = self.cluster.get(self.scope.kind, namespace, name).await?;
        match &object {
            // The watch would never tell of the end of an object that the selector leaves out.
            Some(_) if self.scope.label_selector.is_some() && self.peek(namespace, name).is_none() => {}
            Some(object) => self.update(false, |store| store.answered(epoch, object.clone())),
            None => self.store.lock().answered_absent(epoch, namespace, name),
        }
        Ok(object)
    }

    /// Returns the stored object, as the cache keeps it.
    pub async fn write(&self, namespace: &str, name: &str, write: Write<'_>) -> Result<Object, Error> {
        let (epoch, was_certain) = self.begin_write(namespace, name);
        match self.cluster.write(self.scope.kind, namespace, name, write).await {
            Ok(object) => Ok(self.take_in(epoch, object)),
            Err(error) => {
                if was_certain && error.changed_nothing() {
                    self.store.lock().trust(namespace, name);
                }
                Err(error)
            }
        }
    }

    /// Deletes this object and no other of its name.
    pub async fn delete(&self, object: &Object, grace_seconds: Option<i64>) -> Result<(), Error> {
        self.begin_write(&object.namespace, &object.name);
        self.cluster.delete(self.scope.kind, object, grace_seconds).await
    }

    /// Makes the next [`Self::current`] of this object ask the server.
    pub fn doubt(&self, namespace: &str, name: &str) {
        self.store.lock().doubt(namespace, name);
    }

    /// For an object that nobody will ever ask [`Self::current`] about.
    pub fn forget_doubt(&self, namespace: &str, name: &str) {
        self.store.lock().trust(namespace, name);
    }

    pub fn has_doubts(&self) -> bool {
        self.store.lock().has_doubts()
    }

    /// Reports every object as gone.
    pub fn clear(&self) {
        self.store.lock().start_list();
        self.finish_list();
    }

    /// Lists again, and has [`Self::current`] ask the server until then.
    pub fn distrust(&self) {
        self.distrusted.store(true, Ordering::Relaxed);
        self.relist.notify_one();
    }

    /// The doubt comes first, so that it outlives a cancelled request.
    fn begin_write(&self, namespace: &str, name: &str) -> (u64, bool) {
        let mut store = self.store.lock();
        (store.epoch(), store.doubt(namespace, name))
    }

    fn take_in(&self, epoch: u64, object: Object) -> Object {
        let mut kept = None;
        self.update(false, |store| store.answered(epoch, object.clone()).inspect(|it| kept = Some(it.object.clone())));
        kept.map_or_else(|| self.store.lock().slimmed(object), Arc::unwrap_or_clone)
    }

    pub(super) fn update<D: IntoIterator<Item = Difference>>(
        &self,
        watched: bool,
        update: impl FnOnce(&mut Store) -> D,
    ) {
        let (initial, differences) = {
            let mut store = self.store.lock();
            (!store.is_listed(), update(&mut store))
        };
        for Difference { object, old, new } in differences {
            self.observer.changed(&Change { object: &object, old: old.as_ref(), new: new.as_ref(), watched, initial });
        }
    }

    pub(super) fn finish_list(&self) {
        self.update(false, Store::finish_list);
        self.observer.listed();
    }
}
