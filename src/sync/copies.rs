//! The super cluster is watched per namespace, and a kind only where it has or needs copies.

use super::job::Job;
use super::watches::{self, Place};
use super::{Result, Syncer};
use crate::api::{Kind, Object, Resource};
use crate::engine::{self, Cache};
use crate::translate::marks;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

/// The key of a namespace's search for copies whose originals went while nobody was looking.
pub const SWEEP: Kind = Kind(&Resource { group: "syncer.internal", version: "", plural: "sweeps", name: "Sweep" });

/// The running watches, by tenant namespace and kind.
#[derive(Default)]
pub struct Copies(Mutex<HashMap<Arc<str>, HashMap<Kind, Watch>>>);

struct Watch {
    cache: Arc<Cache>,
    _informer: AbortOnDropHandle<()>,
}

impl Copies {
    /// The cache, if this kind is watched in this tenant namespace's super namespace.
    pub fn get(&self, kind: Kind, namespace: &str) -> Option<Arc<Cache>> {
        Some(self.0.lock().get(namespace)?.get(&kind)?.cache.clone())
    }

    /// What the cache has under this name in the super namespace. It may be behind, and need not be ours.
    pub fn peek(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Object>> {
        let cache = self.get(kind, namespace)?;
        cache.peek(&cache.scope.namespace, name)
    }

    pub fn all(&self) -> Vec<(Kind, Arc<str>, Arc<Cache>)> {
        let namespaces = self.0.lock();
        let watches =
            namespaces.iter().flat_map(|(namespace, watches)| watches.iter().map(move |watch| (namespace, watch)));
        watches.map(|(namespace, (kind, watch))| (*kind, namespace.clone(), watch.cache.clone())).collect()
    }

    pub fn are_listed(&self, kind: Kind) -> bool {
        self.0.lock().values().filter_map(|watches| watches.get(&kind)).all(|watch| watch.cache.is_listed())
    }

    /// Order rests on knowing the last write to each Secret and ConfigMap, and that was another replica's.
    pub fn distrust_content(&self) {
        let content = self.all().into_iter().filter(|(kind, ..)| *kind == Kind::SECRET || *kind == Kind::CONFIG_MAP);
        content.for_each(|(.., cache)| cache.distrust());
    }

    /// The super namespace is gone, and with it all that was in it.
    pub fn forget_namespace(&self, namespace: &str) {
        let watches = self.0.lock().remove(namespace).unwrap_or_default();
        watches.into_values().for_each(|watch| watch.cache.clear());
    }
}

impl Syncer {
    /// The cache of this kind's copies, whose watch starts now if it must. `None` without a super namespace.
    pub(super) fn follow(self: &Arc<Self>, kind: Kind, namespace: &Arc<str>) -> Option<Arc<Cache>> {
        if let Some(cache) = self.copies.get(kind, namespace) {
            return Some(cache);
        }
        self.was_set_up(namespace).then_some(())?;
        let cache =
            watches::cache(&Arc::downgrade(self), &self.host, &self.rules, kind, Place::Copies(namespace.clone()));
        let (syncer, informed) = (self.clone(), cache.clone());
        let informer = tokio::spawn(async move { engine::inform(&informed, || syncer.turn_to_list(&informed)).await });
        let watch = Watch { cache: cache.clone(), _informer: AbortOnDropHandle::new(informer) };
        self.copies.0.lock().entry(namespace.clone()).or_default().insert(kind, watch);
        Some(cache)
    }

    pub(super) fn start_needed_watches(self: &Arc<Self>, namespace: &Arc<str>) {
        for kind in self.settings.copied_kinds().chain([Kind::EVENT]) {
            if !namespace.is_empty() && self.copies.get(kind, namespace).is_none() && self.needs_watch(kind, namespace)
            {
                self.follow(kind, namespace);
            }
        }
    }

    pub(super) fn stop_idle_watches(&self) {
        for (kind, namespace, cache) in self.copies.all() {
            let idle = cache.is_listed() && (kind == Kind::EVENT || !cache.has_any_in(&cache.scope.namespace));
            // Besides this list, the map and the informer, only a worker in mid-write would hold it.
            let unused = Arc::strong_count(&cache) <= 3 && !cache.has_doubts();
            if idle && unused && !self.needs_watch(kind, &namespace) {
                self.copies.0.lock().get_mut(&namespace).map(|watches| watches.remove(&kind));
            }
        }
    }

    fn needs_watch(&self, kind: Kind, namespace: &str) -> bool {
        let has = |kind: Kind| self.originals(kind).has_any_in(namespace);
        match kind {
            // The syncer keeps one of its own in every namespace.
            _ if kind == Kind::CONFIG_MAP => true,
            // Most have no copy, so their workers decide.
            _ if kind == Kind::ENDPOINTS => false,
            // DNS answers from them.
            _ if kind == Kind::ENDPOINT_SLICE => has(kind) || has(Kind::SERVICE),
            _ if kind == Kind::EVENT => {
                self.settings.copied_kinds().any(|kind| kind != Kind::SECRET && kind != Kind::CONFIG_MAP && has(kind))
            }
            _ => has(kind),
        }
    }
}

/// Starts a watch for each kind that has copies in this namespace and no originals.
pub async fn sweep(job: &Job) -> Result {
    let (namespace, selector) = (&job.key.namespace, marks::selector(&job.rules.tenant));
    for kind in job.settings.copied_kinds() {
        if job.was_set_up(namespace) && job.copies.get(kind, namespace).is_none() {
            let _slot = job.pacer.slot(false).await;
            let page =
                job.host.page(kind, &job.super_namespace(), &[("labelSelector", &selector), ("limit", "1")]).await?;
            if !page.items.is_empty() {
                job.syncer.follow(kind, namespace);
            }
        }
    }
    Ok(())
}
