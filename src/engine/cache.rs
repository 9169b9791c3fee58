//! One watched collection: reads that see this process's own writes, and writes that keep it so.

use super::store::{Difference, Slim, Store};
use crate::api::{Cluster, Error, Kind, Object, Write};
use futures::future::LocalBoxFuture;
use serde_json::Value;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::Notify;
use tokio::time::Instant;

/// What a cache holds.
pub struct Scope {
    pub kind: Kind,
    /// Empty for the whole cluster.
    pub namespace: Arc<str>,
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
    /// Of the first page. The others go by the size of its objects.
    pub page_size: usize,
    pub slim: Option<Slim>,
    pub redact: Option<Redact>,
}

impl Scope {
    /// One object, for which the right to that one is enough.
    pub fn of_one(kind: Kind, namespace: &str, name: &str) -> Self {
        let (namespace, field_selector) = (namespace.into(), Some(format!("metadata.name={name}")));
        Self { kind, namespace, label_selector: None, field_selector, page_size: 1, slim: None, redact: None }
    }

    pub(super) fn selectors(&self) -> Vec<(&str, &str)> {
        let selectors = [("labelSelector", &self.label_selector), ("fieldSelector", &self.field_selector)];
        selectors.into_iter().filter_map(|(name, selector)| Some((name, selector.as_deref()?))).collect()
    }
}

/// A server's message about a write, without what must not be repeated of the body that was sent.
pub type Redact = fn(&str, &Value) -> String;

/// An object appeared, changed or went.
pub struct Change<'a> {
    /// What the cache held before.
    pub old: Option<&'a Rc<Object>>,
    pub new: Option<&'a Rc<Object>>,
    /// The object as it is, or as it ended.
    pub object: &'a Rc<Object>,
    /// The watch told of it, and not a list or an answer.
    pub watched: bool,
    /// Part of the first list: probably no news.
    pub initial: bool,
}

impl Change<'_> {
    /// Whether the object that the cache held is gone, even if another has taken its name.
    pub fn has_ended(&self) -> bool {
        self.new.is_none_or(|new| self.old.is_some_and(|old| old.uid != new.uid))
    }
}

/// Whether a write is meant to be stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Store,
    DryRun,
}

/// Hears of everything that changes a cache, whatever the source.
pub trait Observer {
    fn changed(&self, change: &Change<'_>);
    /// After a break in the watch, an object still looks as it did before a write to it. A restore may have undone that.
    fn unchanged(&self, _object: &Object) {}
    /// A list is complete.
    fn listed(&self) {}
    /// A watch that had failed goes on without a list.
    fn resumed(&self) {}
    /// The server forbids the list that readers are waiting for.
    fn forbidden(&self) {}

    /// May refuse a write before it is sent. `None` lets it pass.
    fn admit<'a>(
        &'a self,
        _name: &'a str,
        _write: Write<'a>,
        _intent: Intent,
    ) -> Option<LocalBoxFuture<'a, Result<(), Error>>> {
        None
    }

    /// An admitted write has certainly changed nothing.
    fn undo(&self, _name: &str) {}
}

/// A collection in one cluster, kept current by [`super::inform`].
pub struct Cache {
    pub cluster: Cluster,
    pub scope: Scope,
    pub(super) store: RefCell<Store>,
    pub(super) observer: Box<dyn Observer>,
    /// Somebody else has been writing: trust nothing until the next list is in.
    pub(super) distrusted: Cell<bool>,
    pub(super) watched_since: Cell<Option<Instant>>,
    pub(super) failed_at: Cell<Option<Instant>>,
    pub(super) relist: Notify,
}

impl Cache {
    pub fn new(cluster: Cluster, scope: Scope, observer: impl Observer + 'static) -> Self {
        let (store, observer) = (RefCell::new(Store::new(scope.slim)), Box::new(observer));
        let (distrusted, watched_since, failed_at) = Default::default();
        Self { cluster, scope, store, observer, distrusted, watched_since, failed_at, relist: Notify::new() }
    }

    /// Whether the first list is in.
    pub fn is_listed(&self) -> bool {
        self.store.borrow().is_listed()
    }

    /// Whether it has been listed, and not distrusted since.
    pub fn is_trusted(&self) -> bool {
        self.is_listed() && !self.distrusted.get()
    }

    /// Whether it has been listed, or proved right, since its watch last failed.
    pub fn is_watched(&self) -> bool {
        self.watched_since().is_some()
    }

    /// When that was.
    pub fn watched_since(&self) -> Option<Instant> {
        self.watched_since.get()
    }

    /// Whether the cluster may have been restored after `then`. That breaks a watch, but only one that runs.
    pub fn may_be_set_back_since(&self, then: Instant) -> bool {
        let was_unwatched = self.watched_since().is_none_or(|since| since > then);
        self.failed_at.get().is_some_and(|at| at > then) || was_unwatched && self.cluster.was_away_since(then)
    }

    /// The cached object, which may be behind.
    pub fn peek(&self, namespace: &str, name: &str) -> Option<Rc<Object>> {
        self.store.borrow().get(namespace, name)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Rc<Object>> {
        self.store.borrow().in_namespace(namespace).cloned().collect()
    }

    pub fn has_any_in(&self, namespace: &str) -> bool {
        self.store.borrow().in_namespace(namespace).next().is_some()
    }

    pub fn all(&self) -> Vec<Rc<Object>> {
        self.store.borrow().all().cloned().collect()
    }

    /// The object, no older than this process's last write to it, whether or not that write was answered.
    pub async fn current(&self, namespace: &str, name: &str) -> Result<Option<Rc<Object>>, Error> {
        let known = {
            let store = self.store.borrow();
            store.is_certain(namespace, name).then(|| store.get(namespace, name))
        };
        match known {
            Some(known) if !self.distrusted.get() => Ok(known),
            _ => self.fetch(namespace, name).await,
        }
    }

    /// A consistent read of the object, in the form that the cache keeps.
    pub async fn fetch(&self, namespace: &str, name: &str) -> Result<Option<Rc<Object>>, Error> {
        Ok(self.live(namespace, name).await?.map(|object| Rc::new(self.store.borrow().slimmed(object))))
    }

    /// A consistent read of the whole object.
    pub async fn live(&self, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
        let epoch = self.store.borrow().epoch();
        let object = self.cluster.get(self.scope.kind, namespace, name).await?;
        match &object {
            // The watch would never tell of the end of an object that the selector leaves out.
            Some(_) if self.scope.label_selector.is_some() && self.peek(namespace, name).is_none() => {}
            Some(object) => self.update(false, |store| store.answered(epoch, object.clone())),
            None => self.store.borrow_mut().answered_absent(epoch, namespace, name),
        }
        Ok(object)
    }

    /// Returns the stored object, as the cache keeps it.
    pub async fn write(&self, namespace: &str, name: &str, write: Write<'_>) -> Result<Object, Error> {
        if let Some(admission) = self.observer.admit(name, write, Intent::Store) {
            admission.await?;
        }
        let (epoch, was_certain) = self.begin_write(namespace, name);
        match self.cluster.write(self.scope.kind, namespace, name, write).await {
            Ok(object) => Ok(self.take_in(epoch, object)),
            Err(mut error) => {
                if let (Error::Answer(answer), Some(redact)) = (&mut error, self.scope.redact) {
                    answer.message = redact(&answer.message, write.body());
                }
                if was_certain && error.changed_nothing() {
                    self.store.borrow_mut().trust(namespace, name);
                    self.observer.undo(name);
                }
                Err(error)
            }
        }
    }

    /// Whether [`Self::write`] would create this object. It stores nothing.
    pub async fn dry_run_create(&self, name: &str, body: &Value) -> Result<(), Error> {
        if let Some(admission) = self.observer.admit(name, Write::Create(body), Intent::DryRun) {
            admission.await?;
        }
        self.cluster.dry_run_create(self.scope.kind, &self.scope.namespace, body).await.map(drop)
    }

    /// Deletes this object and no other of its name.
    pub async fn delete(&self, object: &Object, grace_seconds: Option<i64>) -> Result<(), Error> {
        self.begin_write(&object.namespace, &object.name);
        self.cluster.delete(self.scope.kind, object, grace_seconds).await
    }

    /// As [`Self::delete`], for an object that an update could make worth keeping.
    pub async fn delete_unchanged(&self, object: &Object) -> Result<(), Error> {
        self.begin_write(&object.namespace, &object.name);
        self.cluster.delete_unchanged(self.scope.kind, object).await
    }

    /// Makes the next [`Self::current`] of this object ask the server.
    pub fn doubt(&self, namespace: &str, name: &str) {
        self.store.borrow_mut().doubt(namespace, name);
    }

    /// For an object that nobody will ever ask [`Self::current`] about.
    pub fn forget_doubt(&self, namespace: &str, name: &str) {
        self.store.borrow_mut().trust(namespace, name);
    }

    pub fn has_doubts(&self) -> bool {
        self.store.borrow().has_doubts()
    }

    /// Reports every object as gone.
    pub fn clear(&self) {
        self.store.borrow_mut().start_list();
        self.finish_list();
    }

    /// As if it had never been listed. For when its informer has ended.
    pub fn reset(&self) {
        self.clear();
        self.store.borrow_mut().unlist();
        self.watched_since.set(None);
    }

    /// Lists again, and has [`Self::current`] ask the server until then.
    pub fn distrust(&self) {
        self.distrusted.set(true);
        self.relist.notify_one();
    }

    /// The doubt comes first, so that it outlives a cancelled request.
    fn begin_write(&self, namespace: &str, name: &str) -> (u64, bool) {
        let mut store = self.store.borrow_mut();
        (store.epoch(), store.doubt(namespace, name))
    }

    fn take_in(&self, epoch: u64, object: Object) -> Object {
        let mut kept = None;
        self.update(false, |store| store.answered(epoch, object.clone()).inspect(|it| kept = Some(it.object.clone())));
        kept.map_or_else(|| self.store.borrow().slimmed(object), Rc::unwrap_or_clone)
    }

    pub(super) fn update<D: IntoIterator<Item = Difference>>(
        &self,
        watched: bool,
        update: impl FnOnce(&mut Store) -> D,
    ) {
        let (initial, differences) = {
            let mut store = self.store.borrow_mut();
            (!store.is_listed(), update(&mut store))
        };
        for Difference { object, old, new } in differences {
            self.observer.changed(&Change { object: &object, old: old.as_ref(), new: new.as_ref(), watched, initial });
        }
    }

    pub(super) fn finish_list(&self) {
        self.update(false, Store::finish_list);
        self.report_unchanged();
        self.observer.listed();
    }

    pub(super) fn finish_resuming(&self) {
        self.report_unchanged();
        self.observer.resumed();
    }

    fn report_unchanged(&self) {
        let objects = self.store.borrow_mut().take_unchanged();
        objects.iter().for_each(|object| self.observer.unchanged(object));
    }
}
