//! What is known of a collection, from its watch and from this process's own requests.
//!
//! An answer to a request can be ahead of the watch, and can arrive behind it. Where the store cannot
//! tell which, it keeps a *doubt* about that object, and readers ask the server.

use crate::api::Object;
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

type Name = (Arc<str>, Arc<str>);

fn name_of(object: &Object) -> Name {
    (object.namespace.clone(), object.name.clone())
}

/// Cuts an object down to what is worth keeping.
pub type Slim = fn(&mut Value);

/// What replaced what.
#[derive(Debug)]
pub struct Difference {
    /// The object as it is, or as it ended.
    pub object: Rc<Object>,
    pub old: Option<Rc<Object>>,
    pub new: Option<Rc<Object>>,
}

#[derive(Default)]
pub struct Store {
    namespaces: BTreeMap<Arc<str>, BTreeMap<Arc<str>, Rc<Object>>>,
    /// The watch has delivered everything up to here.
    version: u64,
    /// Of the newest answer that was taken in since the last list.
    answered_version: u64,
    /// The objects that the running list has shown so far.
    listing: Option<HashSet<Name>>,
    doubts: HashSet<Name>,
    /// Held objects that have been in doubt, or whose answer was not taken in, and that have not changed here since.
    unchanged: HashSet<Name>,
    /// Changes when a list starts or ends, or a watch resumes: versions from before may belong to another history.
    epoch: u64,
    listed: bool,
    slim: Option<Slim>,
}

impl Store {
    pub fn new(slim: Option<Slim>) -> Self {
        Self { slim, ..Self::default() }
    }

    /// The form in which the store keeps an object. Only news is cut down: most of what comes in is known.
    pub fn slimmed(&self, object: Object) -> Object {
        self.slim.and_then(|slim| object.edited(slim).ok()).unwrap_or(object)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Rc<Object>> {
        self.namespaces.get(namespace)?.get(name).cloned()
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Rc<Object>> {
        self.namespaces.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.namespaces.values().flat_map(BTreeMap::values)
    }

    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn is_certain(&self, namespace: &str, name: &str) -> bool {
        self.listed && (self.doubts.is_empty() || !self.doubts.contains(&(namespace.into(), name.into())))
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Returns whether the doubt is new.
    pub fn doubt(&mut self, namespace: &str, name: &str) -> bool {
        self.await_change(namespace, name);
        self.doubts.insert((namespace.into(), name.into()))
    }

    pub fn trust(&mut self, namespace: &str, name: &str) {
        self.doubts.remove(&(namespace.into(), name.into()));
    }

    /// The objects for which a restore may have undone a write before the watch told of it. They look as they did.
    pub fn take_unchanged(&mut self) -> Vec<Rc<Object>> {
        let names = std::mem::take(&mut self.unchanged);
        names.iter().filter_map(|(namespace, name)| self.get(namespace, name)).collect()
    }

    pub fn start_list(&mut self) {
        self.epoch += 1;
        (self.version, self.answered_version) = (0, 0);
        self.listing = Some(HashSet::new());
    }

    pub fn unlist(&mut self) {
        self.listed = false;
    }

    pub fn resume(&mut self) {
        self.epoch += 1;
    }

    pub fn holds_answer_after(&self, version: u64) -> bool {
        self.answered_version > version
    }

    /// A list is the truth, even where its versions are lower, as after a restore.
    pub fn list_item(&mut self, object: Object) -> Option<Difference> {
        self.listing.get_or_insert_default().insert(name_of(&object));
        self.version = self.version.max(object.version);
        let known = self.get(&object.namespace, &object.name);
        let same = known.is_some_and(|known| known.uid == object.uid && known.version == object.version);
        (!same || object.version == 0).then(|| self.put(object))
    }

    pub fn finish_list(&mut self) -> Vec<Difference> {
        self.epoch += 1;
        self.listed = true;
        let shown = self.listing.take().unwrap_or_default();
        let gone: Vec<Rc<Object>> = self.all().filter(|object| !shown.contains(&name_of(object))).cloned().collect();
        gone.into_iter().map(|object| self.remove(object)).collect()
    }

    pub fn watched(&mut self, object: Object) -> Option<Difference> {
        self.version = self.version.max(object.version);
        (!self.is_ahead_of(&object)).then(|| self.put(object))
    }

    pub fn watched_deletion(&mut self, object: Object) -> Option<Difference> {
        self.version = self.version.max(object.version);
        let known = self.get(&object.namespace, &object.name)?;
        (known.uid == object.uid || !self.is_ahead_of(&object)).then(|| self.remove(Rc::new(self.slimmed(object))))
    }

    /// Takes in the answer to a request that was sent in `epoch`.
    pub fn answered(&mut self, epoch: u64, object: Object) -> Option<Difference> {
        if epoch != self.epoch || self.listing.is_some() || !self.listed || object.version == 0 {
            self.await_change(&object.namespace, &object.name);
            return None;
        }
        self.trust(&object.namespace, &object.name);
        // At or below the watch's version, the watch has shown it already, and perhaps its deletion too.
        if object.version <= self.version || self.is_ahead_of(&object) {
            return None;
        }
        self.answered_version = self.answered_version.max(object.version);
        Some(self.put(object))
    }

    /// Takes in a "not found". Only the watch removes objects, so a doubt stays until it has.
    pub fn answered_absent(&mut self, epoch: u64, namespace: &str, name: &str) {
        if self.get(namespace, name).is_some() {
            self.doubt(namespace, name);
        } else if epoch == self.epoch && self.listing.is_none() {
            self.trust(namespace, name);
        }
    }

    fn await_change(&mut self, namespace: &str, name: &str) {
        self.unchanged.extend(self.get(namespace, name).as_deref().map(name_of));
    }

    fn is_ahead_of(&self, object: &Object) -> bool {
        object.version != 0
            && self.get(&object.namespace, &object.name).is_some_and(|known| known.version >= object.version)
    }

    fn put(&mut self, object: Object) -> Difference {
        self.unchanged.remove(&name_of(&object));
        let new = Rc::new(self.slimmed(object).packed());
        let old = self.namespaces.entry(new.namespace.clone()).or_default().insert(new.name.clone(), new.clone());
        Difference { object: new.clone(), old, new: Some(new) }
    }

    fn remove(&mut self, last: Rc<Object>) -> Difference {
        self.unchanged.remove(&name_of(&last));
        let old = self.get(&last.namespace, &last.name);
        if let Some(objects) = self.namespaces.get_mut(&last.namespace) {
            objects.remove(&last.name);
            if objects.is_empty() {
                self.namespaces.remove(&last.namespace);
            }
        }
        Difference { object: last, old, new: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn object(uid: &str, version: u64) -> Object {
        let metadata = json!({"namespace": "ns", "name": "a", "uid": uid, "resourceVersion": version.to_string()});
        Object::parse(&json!({"metadata": metadata}).to_string()).unwrap()
    }

    fn listed(objects: impl IntoIterator<Item = Object>) -> Store {
        let mut store = Store::default();
        store.start_list();
        objects.into_iter().for_each(|object| drop(store.list_item(object)));
        store.finish_list();
        store
    }

    fn version(store: &Store) -> Option<u64> {
        store.get("ns", "a").map(|object| object.version)
    }

    #[test]
    fn every_way_in_cuts_the_object_down() {
        let mut store = Store::new(Some(|object| object["cut"] = true.into()));
        store.start_list();
        let listed = store.list_item(object("x", 1));
        store.finish_list();
        let answered = store.answered(store.epoch(), object("x", 2));
        for difference in [listed, answered, store.watched(object("x", 3)), store.watched_deletion(object("x", 4))] {
            assert_eq!(difference.unwrap().object.value().unwrap()["cut"], true);
        }
    }

    #[test]
    fn a_late_watch_does_not_undo_a_write() {
        let mut store = listed([object("old", 1)]);
        store.answered(store.epoch(), object("new", 9));
        assert!(store.watched(object("old", 2)).is_none());
        assert!(store.watched_deletion(object("old", 3)).is_none());
        assert_eq!(version(&store), Some(9));
    }

    #[test]
    fn a_late_answer_does_not_undo_a_deletion() {
        let mut store = listed([]);
        let epoch = store.epoch();
        store.watched(object("x", 5));
        store.watched_deletion(object("x", 6));
        store.answered(epoch, object("x", 5));
        assert_eq!(version(&store), None);
    }

    #[test]
    fn a_write_that_crosses_a_list_stays_in_doubt() {
        let mut store = listed([object("x", 1)]);
        let epoch = store.epoch();
        store.doubt("ns", "a");
        store.start_list();
        store.list_item(object("x", 1));
        store.finish_list();
        store.answered(epoch, object("x", 2));
        assert!(!store.is_certain("ns", "a"));
        store.answered(store.epoch(), object("x", 2));
        assert!(store.is_certain("ns", "a"));
    }

    #[test]
    fn an_object_known_to_be_gone_is_in_doubt_until_the_watch_agrees() {
        let mut store = listed([object("x", 1)]);
        store.answered_absent(store.epoch(), "ns", "a");
        assert!(!store.is_certain("ns", "a"));
        store.watched_deletion(object("x", 2));
        store.answered_absent(store.epoch(), "ns", "a");
        assert!(store.is_certain("ns", "a"));
    }

    #[test]
    fn a_write_that_the_store_never_saw_is_named_once_even_after_a_read() {
        let mut store = listed([object("x", 1)]);
        store.doubt("ns", "a");
        store.answered(store.epoch(), object("x", 1));
        assert!(store.is_certain("ns", "a"));
        assert_eq!([store.take_unchanged().len(), store.take_unchanged().len()], [1, 0]);

        store.doubt("ns", "a");
        store.watched(object("x", 2));
        assert!(store.unchanged.is_empty());
        store.answered_absent(store.epoch(), "ns", "a");
        assert_eq!(store.unchanged.len(), 1);
        store.watched_deletion(object("x", 3));
        assert!(store.unchanged.is_empty());
    }

    #[test]
    fn an_answer_that_was_not_taken_in_is_named_if_the_list_lacks_it() {
        let mut store = listed([object("x", 1)]);
        store.start_list();
        store.answered(store.epoch(), object("x", 2));
        store.list_item(object("x", 1));
        store.finish_list();
        assert_eq!(store.take_unchanged().len(), 1);
    }

    #[test]
    fn a_list_reports_deletions_and_may_go_backwards() {
        let mut store = listed([object("x", 9)]);
        store.start_list();
        store.list_item(object("x", 4));
        assert!(store.finish_list().is_empty());
        assert!(store.watched(object("x", 5)).is_some());
        store.start_list();
        assert_eq!(store.finish_list().len(), 1);
        assert_eq!(version(&store), None);
    }
}
