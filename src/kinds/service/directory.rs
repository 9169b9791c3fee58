//! What the DNS server answers from: the copies of Services, and the slices beside them.

use super::records::{Records, Service, Slice};
use super::shared;
use super::slice_labels::Labels;
use crate::api::{Kind, Object};
use crate::engine::Change;
use crate::sync::{Context, Seen};
use crate::translate::marks;
use serde_json::json;
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

/// A Service's namespace and name in the tenant.
type Name = (Arc<str>, Arc<str>);

/// Indexes over the caches, so that no query takes a scan or reads JSON.
#[derive(Default)]
pub struct Directory {
    /// The Services that are this tenant's copies.
    copies: RefCell<HashMap<Name, Rc<Service>>>,
    /// Those in the super cluster, and those that headless shares have in the tenant.
    slices: Lists<Name, (Rc<Object>, Rc<Slice>)>,
    /// A Service is listed once for each object that gives it the address.
    services: Lists<IpAddr, Name>,
}

impl Directory {
    pub fn copy(&self, namespace: &str, name: &str) -> Option<Rc<Service>> {
        self.copies.borrow().get(&(namespace.into(), name.into())).cloned()
    }

    /// The super cluster's slices of a Service, whoever made them.
    pub fn slices(&self, namespace: &str, service: &str) -> Vec<Rc<Object>> {
        let slices = self.slices.get(&(namespace.into(), service.into())).into_iter();
        slices.map(|(slice, _)| slice).filter(|slice| *slice.namespace != *namespace).collect()
    }

    pub fn service_changed(&self, cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
        let copy = change.new.filter(|copy| marks::origin(&cx.rules.tenant, Kind::SERVICE, copy).is_some());
        let name = (seen.namespace.clone(), seen.object.name.clone());
        let old = self.copies.borrow_mut().remove(&name);
        for address in old.iter().flat_map(|old| &old.addresses) {
            self.services.remove(address, |service| *service == name);
        }
        if let Some(copy) = copy.map(|copy| copy.view::<Service>()) {
            copy.addresses.iter().for_each(|address| self.services.add(*address, name.clone()));
            self.copies.borrow_mut().insert(name, Rc::new(copy));
        }
    }

    /// `namespace` is the tenant's.
    pub fn slice_changed(&self, namespace: &Arc<str>, [old, new]: [Option<&Rc<Object>>; 2]) {
        let service_of = |slice: &Object| -> Name { (namespace.clone(), Labels::of(slice).service.into()) };
        if let Some(old) = old {
            let name = service_of(old);
            let removed =
                self.slices.remove(&name, |(slice, _)| (&slice.namespace, &slice.name) == (&old.namespace, &old.name));
            for ready in removed.iter().flat_map(|(_, slice)| &slice.ready) {
                self.services.remove(&ready.address, |service| *service == name);
            }
        }
        if let Some(new) = new {
            let (name, slice) = (service_of(new), new.view::<Slice>());
            slice.ready.iter().for_each(|ready| self.services.add(ready.address, name.clone()));
            self.slices.add(name, (new.clone(), Rc::new(slice)));
        }
    }
}

/// A map to lists that keeps no empty one.
struct Lists<K, V>(RefCell<HashMap<K, Vec<V>>>);

impl<K, V> Default for Lists<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Eq + Hash, V: Clone> Lists<K, V> {
    fn get(&self, key: &K) -> Vec<V> {
        self.0.borrow().get(key).cloned().unwrap_or_default()
    }

    fn add(&self, key: K, value: V) {
        self.0.borrow_mut().entry(key).or_insert_with(|| Vec::with_capacity(1)).push(value);
    }

    fn remove(&self, key: &K, is_it: impl Fn(&V) -> bool) -> Option<V> {
        let mut lists = self.0.borrow_mut();
        let list = lists.get_mut(key)?;
        let removed = list.swap_remove(list.iter().position(is_it)?);
        if list.is_empty() {
            lists.remove(key);
        }
        Some(removed)
    }
}

/// Where a plain cluster has its DNS. Many configurations of nginx name it.
const NAME_SERVER: (&str, &str) = ("kube-system", "kube-dns");
const SOURCES: [Kind; 2] = [Kind::SERVICE, Kind::ENDPOINT_SLICE];

/// The copies that DNS answers from, and that have not been listed yet.
pub fn unlisted_copies(cx: &Context) -> Vec<String> {
    let unlisted =
        SOURCES.into_iter().filter(|kind| cx.caches.all_copies(*kind).iter().any(|(_, it)| !it.has_been_listed()));
    unlisted.map(|kind| format!("the super cluster's {}", kind.0.plural)).collect()
}

pub struct Answers {
    pub directory: &'static Directory,
    pub cx: Rc<Context>,
}

impl Records for Answers {
    /// These lists decide which copies are watched.
    fn ready(&self) -> bool {
        let caches = &self.cx.caches;
        let deciding =
            [caches.originals(Kind::NAMESPACE), caches.originals(Kind::SERVICE), caches.in_super(Kind::NAMESPACE)];
        deciding.iter().all(|cache| cache.has_been_listed())
    }

    fn is_loading(&self, namespace: &str, name: &str) -> bool {
        let Context { caches, settings, .. } = &*self.cx;
        let mut copies = SOURCES.into_iter().filter_map(|kind| caches.copies(kind, namespace));
        let is_unlisted_share = !caches.originals(Kind::ENDPOINT_SLICE).has_been_listed()
            && settings.offers.share(Kind::SERVICE, namespace, name).is_some();
        (is_unlisted_share || copies.any(|cache| !cache.has_been_listed()))
            && caches.originals(Kind::SERVICE).peek(namespace, name).is_some()
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        self.cx.caches.originals(Kind::NAMESPACE).peek("", namespace).is_some()
    }

    fn service(&self, namespace: &str, name: &str) -> Option<Rc<Service>> {
        if (namespace, name) == NAME_SERVER && self.cx.caches.originals(Kind::SERVICE).peek(namespace, name).is_none() {
            let ports = json!([{"name": "dns", "protocol": "UDP", "port": 53}, {"name": "dns-tcp", "protocol": "TCP", "port": 53}]);
            return Some(Rc::new(json!({"spec": {"clusterIPs": [self.cx.rules.cluster_dns?], "ports": ports}}).into()));
        }
        shared::records(&self.cx, namespace, name).map(Rc::new).or_else(|| self.directory.copy(namespace, name))
    }

    fn slices(&self, namespace: &str, service: &str) -> Vec<Rc<Slice>> {
        self.directory.slices.get(&(namespace.into(), service.into())).into_iter().map(|(_, slice)| slice).collect()
    }

    fn services_at(&self, address: IpAddr) -> Option<Vec<(String, String)>> {
        let found = self.directory.services.get(&address);
        (!found.is_empty() || unlisted_copies(&self.cx).is_empty())
            .then(|| found.iter().map(|(namespace, name)| (namespace.to_string(), name.to_string())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slice(name: &str, service: &str, address: &str) -> Rc<Object> {
        let metadata =
            json!({"namespace": "acme--shop", "name": name, "labels": {"kubernetes.io/service-name": service}});
        let slice = json!({"metadata": metadata, "endpoints": [{"addresses": [address]}]});
        Rc::new(Object::parse(&slice.to_string()).unwrap())
    }

    #[test]
    fn the_indexes_follow_a_slice_and_end_empty() {
        let directory = Directory::default();
        let change = |old, new| directory.slice_changed(&"shop".into(), [old, new]);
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
        assert!(directory.slices.0.borrow().is_empty() && directory.services.0.borrow().is_empty());
    }
}
