//! All that is watched. The super cluster is watched per namespace, and a kind only where it has or needs copies.

use crate::api::{Kind, Object};
use crate::engine::Cache;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

/// Where a cache's objects live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Tenant,
    /// The super cluster, outside any namespace.
    Super,
    /// The super namespaces, each with a cache of its own.
    Copies,
}

/// The cache of one kind in one super namespace, and the informer that ends with it.
pub(in crate::sync) struct Watched {
    pub cache: Rc<Cache>,
    pub _informer: AbortOnDropHandle<()>,
}

type StartWatch = Box<dyn Fn(Kind, &Arc<str>) -> Option<Watched>>;

pub struct Caches {
    pub(in crate::sync) tenant: HashMap<Kind, Rc<Cache>>,
    pub(in crate::sync) super_: HashMap<Kind, Rc<Cache>>,
    /// By tenant namespace.
    copies: RefCell<HashMap<Arc<str>, HashMap<Kind, Watched>>>,
    start: StartWatch,
}

impl Caches {
    /// `start` starts the watch of a kind in the super namespace of a tenant namespace.
    pub(in crate::sync) fn new(
        tenant: HashMap<Kind, Rc<Cache>>,
        super_: HashMap<Kind, Rc<Cache>>,
        start: StartWatch,
    ) -> Self {
        Self { tenant, super_, copies: RefCell::default(), start }
    }

    /// The tenant's cache of a kind that some declaration watches there.
    pub fn originals(&self, kind: Kind) -> &Cache {
        &self.tenant[&kind]
    }

    /// The super cluster's cache of a cluster-scoped kind that some declaration watches there.
    pub fn in_super(&self, kind: Kind) -> &Cache {
        &self.super_[&kind]
    }

    /// The cache, if this kind is watched in this tenant namespace's super namespace.
    pub fn copies(&self, kind: Kind, namespace: &str) -> Option<Rc<Cache>> {
        Some(self.copies.borrow().get(namespace)?.get(&kind)?.cache.clone())
    }

    /// What the cache has under this name in the super namespace. It may be behind, and need not be ours.
    pub fn peek_copy(&self, kind: Kind, namespace: &str, name: &str) -> Option<Rc<Object>> {
        let cache = self.copies(kind, namespace)?;
        cache.peek(&cache.scope.namespace, name)
    }

    /// The caches of a kind's copies, each with its tenant namespace.
    pub fn all_copies(&self, kind: Kind) -> Vec<(Arc<str>, Rc<Cache>)> {
        let namespaces = self.copies.borrow();
        namespaces.iter().filter_map(|(name, kinds)| Some((name.clone(), kinds.get(&kind)?.cache.clone()))).collect()
    }

    /// The caches of a kind in one place, each with its tenant namespace if it has copies.
    pub fn of(&self, place: Place, kind: Kind) -> Vec<(Arc<str>, Rc<Cache>)> {
        let whole = match place {
            Place::Tenant => &self.tenant,
            Place::Super => &self.super_,
            Place::Copies => return self.all_copies(kind),
        };
        Vec::from_iter(whole.get(&kind).map(|cache| ("".into(), cache.clone())))
    }

    pub(in crate::sync) fn start_watching(&self, kind: Kind, namespace: &Arc<str>) -> Option<Rc<Cache>> {
        let watched = (self.start)(kind, namespace)?;
        let cache = watched.cache.clone();
        self.copies.borrow_mut().entry(namespace.clone()).or_default().insert(kind, watched);
        Some(cache)
    }

    pub(in crate::sync) fn stop_watching(&self, kind: Kind, namespace: &str) {
        self.copies.borrow_mut().get_mut(namespace).map(|kinds| kinds.remove(&kind));
    }

    /// The super namespace is gone, and with it all that was in it.
    pub(in crate::sync) fn forget_namespace(&self, namespace: &str) {
        let kinds = self.copies.borrow_mut().remove(namespace).unwrap_or_default();
        kinds.into_values().for_each(|watched| watched.cache.clear());
    }
}
