//! What the DNS server answers from: the copies of Services, and the slices beside them.

use super::Syncer;
use crate::api::{Kind, Object};
use crate::engine::Change;
use crate::serve::dns::{Records, Service, Slice};
use crate::translate::{endpoints, marks};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

/// A Service's namespace and name in the tenant.
type Name = (Arc<str>, Arc<str>);

/// Indexes over the caches, so that no query takes a scan.
#[derive(Default)]
pub struct Directory {
    slices: Lists<Name, Arc<Object>>,
    /// A Service is listed once for each object that gives it the address.
    services: Lists<IpAddr, Name>,
}

impl Directory {
    /// The super cluster's slices of a Service, whoever made them.
    pub fn slices(&self, namespace: &str, service: &str) -> Vec<Arc<Object>> {
        self.slices.get(&(namespace.into(), service.into()))
    }

    /// Takes in a change to a Service or a slice in the super namespace of `namespace`.
    pub fn changed(&self, kind: Kind, namespace: &Arc<str>, change: &Change<'_>) {
        if let Some(old) = change.old {
            let name = service_of(kind, namespace, old);
            addresses(kind, old).iter().for_each(|address| self.services.remove(address, |service| *service == name));
            self.slices.remove(&name, |slice| kind == Kind::ENDPOINT_SLICE && slice.name == old.name);
        }
        if let Some(new) = change.new {
            let name = service_of(kind, namespace, new);
            addresses(kind, new).into_iter().for_each(|address| self.services.add(address, name.clone()));
            if kind == Kind::ENDPOINT_SLICE {
                self.slices.add(name, new.clone());
            }
        }
    }
}

fn service_of(kind: Kind, namespace: &Arc<str>, object: &Object) -> Name {
    let name = if kind == Kind::SERVICE { object.name.clone() } else { endpoints::Labels::of(object).service.into() };
    (namespace.clone(), name)
}

fn addresses(kind: Kind, object: &Object) -> Vec<IpAddr> {
    match kind == Kind::SERVICE {
        true => object.view::<Service>().addresses().to_vec(),
        false => object.view::<Slice>().ready().map(|(address, _)| address).collect(),
    }
}

/// A map to lists that keeps no empty one.
struct Lists<K, V>(Mutex<HashMap<K, Vec<V>>>);

impl<K, V> Default for Lists<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Lists<K, V> {
    fn get(&self, key: &K) -> Vec<V> {
        self.0.lock().get(key).cloned().unwrap_or_default()
    }

    fn add(&self, key: K, value: V) {
        self.0.lock().entry(key).or_insert_with(|| Vec::with_capacity(1)).push(value);
    }

    fn remove(&self, key: &K, is_it: impl Fn(&V) -> bool) {
        let mut lists = self.0.lock();
        let Some(list) = lists.get_mut(key) else { return };
        list.iter().position(is_it).map(|index| list.swap_remove(index));
        if list.is_empty() {
            lists.remove(key);
        }
    }
}

const SOURCES: [Kind; 2] = [Kind::SERVICE, Kind::ENDPOINT_SLICE];

impl Records for Syncer {
    /// These lists decide which copies are watched.
    fn ready(&self) -> bool {
        [self.originals(Kind::NAMESPACE), self.originals(Kind::SERVICE), self.shared(Kind::NAMESPACE)]
            .iter()
            .all(|cache| cache.is_listed())
    }

    fn is_loading(&self, namespace: &str, name: &str) -> bool {
        SOURCES.into_iter().filter_map(|kind| self.copies.get(kind, namespace)).any(|cache| !cache.is_listed())
            && self.originals(Kind::SERVICE).peek(namespace, name).is_some()
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        self.originals(Kind::NAMESPACE).peek("", namespace).is_some()
    }

    fn service(&self, namespace: &str, name: &str) -> Option<Service> {
        let copy = self.copies.peek(Kind::SERVICE, namespace, name)?;
        marks::origin(&self.rules.tenant, Kind::SERVICE, &copy).map(|_| copy.view())
    }

    fn slices(&self, namespace: &str, service: &str) -> Vec<Slice> {
        self.directory.slices(namespace, service).iter().map(|slice| slice.view()).collect()
    }

    fn services_at(&self, address: IpAddr) -> Option<Vec<(String, String)>> {
        let found = self.directory.services.get(&address);
        (!found.is_empty() || self.unlisted_copies().is_empty())
            .then(|| found.iter().map(|(namespace, name)| (namespace.to_string(), name.to_string())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn slice(name: &str, service: &str, address: &str) -> Arc<Object> {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": service}});
        let slice = json!({"metadata": metadata, "endpoints": [{"addresses": [address]}]});
        Arc::new(Object::parse(&slice.to_string()).unwrap())
    }

    #[test]
    fn the_indexes_follow_a_slice_and_end_empty() {
        let directory = Directory::default();
        let change = |old, new: Option<_>| {
            let change = Change { old, new, object: new.or(old).unwrap(), watched: true, initial: false };
            directory.changed(Kind::ENDPOINT_SLICE, &"shop".into(), &change);
        };
        let at = |address: &str| {
            Vec::from_iter(directory.services.get(&address.parse().unwrap()).into_iter().map(|name| name.1))
        };
        let (first, twin, moved) =
            (slice("a", "web", "10.0.0.1"), slice("b", "web", "10.0.0.1"), slice("a", "db", "10.0.0.2"));
        change(None, Some(&first));
        change(None, Some(&twin));
        change(Some(&first), Some(&moved));
        assert_eq!((at("10.0.0.1"), at("10.0.0.2")), (vec!["web".into()], vec!["db".into()]));
        assert_eq!(*directory.slices("shop", "web")[0].name, *"b");

        change(Some(&twin), None);
        change(Some(&moved), None);
        assert!(directory.slices.0.lock().is_empty() && directory.services.0.lock().is_empty());
    }
}
