//! What is known of a collection, from its watch and from this process's own requests.
//!
//! An answer to a request can be ahead of the watch, and can arrive behind it. Where the store cannot
//! tell which, it keeps a *doubt* about that object, and readers ask the server.

use crate::api::{Object, Summary};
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
    /// The objects that the running list has shown so far.
    listing: Option<HashSet<Name>>,
    doubts: HashSet<Name>,
    /// Changes when a list starts or ends: versions from before may belong to another history.
    generation: u64,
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

    /// Whether the watch has shown every write that `list` reflects. Once it has shown the newest object, only
    /// deletions can be missing, and those show in the count.
    pub fn has_reached(&self, list: &Summary) -> bool {
        let count: usize = self.namespaces.values().map(BTreeMap::len).sum();
        self.version >= list.version || self.version >= list.newest && count == list.count
    }

    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn is_certain(&self, namespace: &str, name: &str) -> bool {
        self.listed && (self.doubts.is_empty() || !self.doubts.contains(&(namespace.into(), name.into())))
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Returns whether the doubt is new.
    pub fn doubt(&mut self, namespace: &str, name: &str) -> bool {
        self.doubts.insert((namespace.into(), name.into()))
    }

    pub fn trust(&mut self, namespace: &str, name: &str) {
        self.doubts.remove(&(namespace.into(), name.into()));
    }

    pub fn start_list(&mut self) {
        self.generation += 1;
        self.version = 0;
        self.listing = Some(HashSet::new());
    }

    pub fn unlist(&mut self) {
        self.listed = false;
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
        self.generation += 1;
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

    /// Takes in the answer to a request that was sent in `generation`.
    pub fn answered(&mut self, generation: u64, object: Object) -> Option<Difference> {
        if self.has_crossed_a_list(generation) || object.version == 0 {
            self.doubt(&object.namespace, &object.name);
            return None;
        }
        self.trust(&object.namespace, &object.name);
        // At or below the watch's version, the watch has shown it already, and perhaps its deletion too.
        if object.version <= self.version || self.is_ahead_of(&object) {
            return None;
        }
        Some(self.put(object))
    }

    /// Takes in a "not found". Only the watch removes objects, so a doubt stays until it has.
    pub fn answered_absent(&mut self, generation: u64, namespace: &str, name: &str) {
        if self.get(namespace, name).is_some() || self.has_crossed_a_list(generation) {
            self.doubt(namespace, name);
        } else {
            self.trust(namespace, name);
        }
    }

    fn has_crossed_a_list(&self, generation: u64) -> bool {
        generation != self.generation || self.listing.is_some() || !self.listed
    }

    fn is_ahead_of(&self, object: &Object) -> bool {
        object.version != 0
            && self.get(&object.namespace, &object.name).is_some_and(|known| known.version >= object.version)
    }

    fn put(&mut self, object: Object) -> Difference {
        let new = Rc::new(self.slimmed(object).packed());
        let old = self.namespaces.entry(new.namespace.clone()).or_default().insert(new.name.clone(), new.clone());
        Difference { object: new.clone(), old, new: Some(new) }
    }

    fn remove(&mut self, last: Rc<Object>) -> Difference {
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
        let answered = store.answered(store.generation(), object("x", 2));
        for difference in [listed, answered, store.watched(object("x", 3)), store.watched_deletion(object("x", 4))] {
            assert_eq!(difference.unwrap().object.value().unwrap()["cut"], true);
        }
    }

    #[test]
    fn a_late_watch_does_not_undo_a_write() {
        let mut store = listed([object("old", 1)]);
        store.answered(store.generation(), object("new", 9));
        assert!(store.watched(object("old", 2)).is_none());
        assert!(store.watched_deletion(object("old", 3)).is_none());
        assert_eq!(version(&store), Some(9));
    }

    #[test]
    fn a_late_answer_does_not_undo_a_deletion() {
        let mut store = listed([]);
        let generation = store.generation();
        store.watched(object("x", 5));
        store.watched_deletion(object("x", 6));
        store.answered(generation, object("x", 5));
        assert_eq!(version(&store), None);
    }

    #[test]
    fn a_write_that_crosses_a_list_stays_in_doubt() {
        let mut store = listed([object("x", 1)]);
        let generation = store.generation();
        store.doubt("ns", "a");
        store.start_list();
        store.list_item(object("x", 1));
        store.finish_list();
        store.answered(generation, object("x", 2));
        assert!(!store.is_certain("ns", "a"));
        store.answered(store.generation(), object("x", 2));
        assert!(store.is_certain("ns", "a"));
    }

    #[test]
    fn an_object_known_to_be_gone_is_in_doubt_until_the_watch_agrees() {
        let mut store = listed([object("x", 1)]);
        store.answered_absent(store.generation(), "ns", "a");
        assert!(!store.is_certain("ns", "a"));
        store.watched_deletion(object("x", 2));
        store.answered_absent(store.generation(), "ns", "a");
        assert!(store.is_certain("ns", "a"));
    }

    #[test]
    fn an_answer_that_crosses_a_list_is_not_forgotten() {
        for answer in [Some(object("x", 2)), None] {
            let mut store = Store::default();
            store.start_list();
            let generation = store.generation();
            match answer {
                Some(answer) => drop(store.answered(generation, answer)),
                None => store.answered_absent(generation, "ns", "a"),
            }
            store.list_item(object("x", 1));
            store.finish_list();
            assert!(!store.is_certain("ns", "a"));
        }
    }

    #[test]
    fn a_watch_has_caught_up_with_a_list_once_it_has_shown_each_write_and_deletion() {
        let mut store = listed([object("x", 3)]);
        let reaches = |store: &Store, newest, count| store.has_reached(&Summary { version: 9, newest, count });
        assert_eq!([reaches(&store, 3, 1), reaches(&store, 5, 1), reaches(&store, 0, 0)], [true, false, false]);
        store.answered(store.generation(), object("x", 5));
        assert!(!reaches(&store, 5, 1), "an answer says nothing of the other objects");
        store.watched_deletion(object("x", 6));
        assert!(reaches(&store, 0, 0));
        store.watched(object("y", 10));
        assert!(reaches(&store, 0, 0), "a later write must not hold anybody");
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
