//! What is watched, and which keys each change wakes.

use super::{CopyMode, Settings, Syncer, identity, index, leftovers, namespace, pod, service, token, unseen};
use crate::api::{Cluster, Kind, Object};
use crate::engine::{self, Cache, Change, Key, Observer, Priority, Scope, Slim};
use crate::translate::marks::{self, Marks};
use crate::translate::{self, Rules, names};
use serde::Deserialize;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::task::JoinSet;

const PAGE_SIZE: u32 = 250;
/// A Secret or ConfigMap can take a mebibyte, and a page is in memory whole.
const CONTENT_PAGE_SIZE: u32 = 16;
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// Where a cache's objects live.
#[derive(Clone)]
pub enum Place {
    Tenant,
    /// The super cluster, outside any namespace.
    Shared,
    /// The super namespace of this tenant namespace.
    Copies(Arc<str>),
}

struct Router {
    syncer: Weak<Syncer>,
    kind: Kind,
    place: Place,
}

pub fn cache(syncer: &Weak<Syncer>, cluster: &Cluster, rules: &Rules, kind: Kind, place: Place) -> Arc<Cache> {
    let is_content = kind == Kind::SECRET || kind == Kind::CONFIG_MAP;
    let ours = Some(marks::selector(&rules.tenant));
    let (label_selector, slim): (Option<String>, Option<Slim>) = match place {
        _ if is_content => (None, Some(translate::content::slimmer(kind))),
        Place::Tenant if kind == Kind::EVENT => (ours, Some(translate::event::slim)),
        Place::Tenant if kind == Kind::ENDPOINT_SLICE => (Some(translate::endpoints::UNMANAGED_SLICES.into()), None),
        Place::Shared if kind == Kind::NAMESPACE => (ours, None),
        Place::Shared if kind == Kind::NODE => (None, Some(translate::node::slim)),
        _ => (None, None),
    };
    let namespace = match &place {
        Place::Copies(namespace) => rules.tenant.namespace(namespace).into(),
        _ => "".into(),
    };
    let page_size = if is_content { CONTENT_PAGE_SIZE } else { PAGE_SIZE };
    let scope = Scope { kind, namespace, label_selector, page_size, slim };
    Arc::new(Cache::new(cluster.clone(), scope, Router { syncer: syncer.clone(), kind, place }))
}

fn mirrored_kinds(settings: &Settings) -> impl Iterator<Item = Kind> {
    [Kind::NAMESPACE, Kind::NODE, Kind::STORAGE_CLASS]
        .into_iter()
        .chain(settings.extra(Kind::INGRESS).map(|_| Kind::INGRESS_CLASS))
}

pub fn tenant_caches(
    syncer: &Weak<Syncer>,
    tenant: &Cluster,
    rules: &Rules,
    settings: &Settings,
) -> HashMap<Kind, Arc<Cache>> {
    let kinds = settings.copied_kinds().chain(mirrored_kinds(settings)).chain([
        Kind::VOLUME,
        Kind::EVENT,
        Kind::NETWORK_POLICY,
    ]);
    kinds.map(|kind| (kind, cache(syncer, tenant, rules, kind, Place::Tenant))).collect()
}

pub fn shared_caches(
    syncer: &Weak<Syncer>,
    host: &Cluster,
    rules: &Rules,
    settings: &Settings,
) -> HashMap<Kind, Arc<Cache>> {
    mirrored_kinds(settings).map(|kind| (kind, cache(syncer, host, rules, kind, Place::Shared))).collect()
}

/// What is announced when a cache has been listed. The namespace is empty for the tenant's caches.
pub fn listed_topic(kind: Kind, namespace: &str) -> Key {
    Key::new(kind, namespace, "")
}

impl Observer for Router {
    fn changed(&self, change: &Change<'_>) {
        let Some(syncer) = self.syncer.upgrade() else { return };
        let priority = if change.initial { Priority::Background } else { Priority::Fresh };
        if self.kind == Kind::SERVICE {
            syncer.released.note(change);
        }
        match &self.place {
            Place::Tenant => {
                syncer.original_changed(self.kind, change);
                syncer.wake_for_original(self.kind, change.object, priority);
            }
            Place::Shared => {
                if self.kind == Kind::NAMESPACE {
                    identity::check_super_namespaces(&syncer, change);
                    namespace::copy_changed(&syncer, change);
                }
                syncer.wake_for_shared(self.kind, change.object, priority);
            }
            Place::Copies(namespace) => {
                syncer.copy_changed(self.kind, namespace, change);
                syncer.wake_for_copy(self.kind, namespace, change.object, priority);
            }
        }
    }

    fn listed(&self) {
        let Some(syncer) = self.syncer.upgrade() else { return };
        match &self.place {
            Place::Copies(namespace) => {
                syncer.queue.announce(&listed_topic(self.kind, namespace));
                if self.kind == Kind::POD {
                    syncer.queue.announce(&index::address_topic(None));
                }
            }
            _ => syncer.queue.announce(&listed_topic(self.kind, "")),
        }
        unseen::wake_after_list(&syncer, self.kind, &self.place);
        syncer.listed.notify_waiters();
    }

    /// Keys that wait for this list make no request of their own, which would find that the binding is gone.
    fn forbidden(&self) {
        if let (Some(syncer), Place::Copies(namespace)) = (self.syncer.upgrade(), &self.place) {
            namespace::recheck(&syncer, namespace);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeView {
    spec: VolumeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: HashMap<String, String>,
}

impl Syncer {
    /// Keeps the caches current until dropped. It writes nothing, so a standby runs it too.
    pub async fn watch(self: &Arc<Self>) {
        let mut informers = JoinSet::new();
        for cache in self.originals.values() {
            let (syncer, cache) = (self.clone(), cache.clone());
            // An emptied tenant must not be mistaken for one that has deleted everything.
            informers.spawn(async move { engine::inform(&cache, || syncer.until_same_identity()).await });
        }
        for cache in self.shared.values() {
            let (syncer, cache) = (self.clone(), cache.clone());
            informers.spawn(async move { engine::inform(&cache, || syncer.turn_to_list(&cache)).await });
        }
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            self.order.forget_older_than(TIDY_INTERVAL);
            self.stop_idle_watches();
        }
    }

    /// The first lists that syncing still waits for. A kind that the tenant may install later is not among them.
    pub fn unlisted(&self) -> Vec<String> {
        let originals = self
            .originals
            .values()
            .filter(|cache| cache.scope.kind == Kind::INGRESS || self.settings.extra(cache.scope.kind).is_none());
        let unlisted = originals.chain(self.shared.values()).filter(|cache| !cache.is_listed());
        unlisted.map(|cache| format!("the {}'s {}", cache.cluster.side, cache.scope.kind.0.plural)).collect()
    }

    pub async fn until_listed(&self) {
        while !self.unlisted().is_empty() {
            self.listed.notified().await;
        }
    }

    /// Updates what is remembered about the tenant's objects.
    fn original_changed(self: &Arc<Self>, kind: Kind, change: &Change<'_>) {
        let key = Key::new(kind, change.object.namespace.clone(), change.object.name.clone());
        match change.new {
            Some(_) if change.old.is_none() => self.start_needed_watches(&key.namespace),
            Some(_) => {}
            None => self.echoes.forget(&key),
        }
        if self.settings.copy == CopyMode::Referenced && (kind == Kind::POD || kind == Kind::INGRESS) {
            index::references_changed(self, &key, change.new.map(|object| &**object));
        }
        if change.new.is_none() && change.watched && self.settings.extra(kind).is_some() && self.queue.is_open() {
            self.seen_deleted.lock().insert(key.clone(), change.object.uid.clone());
        }
        if kind == Kind::POD {
            index::placement_changed(self, change);
            pod::original_changed(self, &key, change);
        }
    }

    /// Updates what is remembered about copies.
    fn copy_changed(&self, kind: Kind, namespace: &Arc<str>, change: &Change<'_>) {
        if kind == Kind::POD {
            index::copy_changed(self, change);
            pod::copy_changed(self, namespace, change);
        } else if kind == Kind::SERVICE || kind == Kind::ENDPOINT_SLICE {
            self.directory.changed(kind, namespace, change);
            leftovers::copy_changed(self, kind, namespace, change);
        } else if kind == Kind::CONFIG_MAP && *change.object.name == *names::API_VARIABLES && change.old.is_some() {
            namespace::recheck(self, namespace);
        } else if kind == Kind::CLAIM && change.new.is_none() {
            // It may have been all that kept its namespace.
            self.queue.add(namespace::key(namespace), Priority::Background);
        }
    }

    pub(super) fn wake_for_original(&self, kind: Kind, object: &Object, priority: Priority) {
        let key = Key::new(kind, object.namespace.clone(), object.name.clone());
        let mut priority = priority;
        match kind {
            _ if kind == Kind::EVENT => return,
            _ if kind == Kind::POD && priority == Priority::Background && index::node_of(object).is_empty() => {
                priority = Priority::Fresh
            }
            // Everything in a namespace waits for it.
            _ if kind == Kind::NAMESPACE => priority = Priority::Urgent,
            _ if kind == Kind::SERVICE => self.queue.add(key.sibling(Kind::ENDPOINTS, key.name.clone()), priority),
            _ if kind == Kind::INGRESS_CLASS => self.wake_ingresses(priority),
            _ if kind == Kind::VOLUME => {
                let claim = object.view::<VolumeView>().spec.claim_ref;
                if let (Some(namespace), Some(name)) = (claim.get("namespace"), claim.get("name")) {
                    self.queue.add(Key::new(Kind::CLAIM, namespace.as_str(), name.as_str()), priority);
                }
            }
            _ => {}
        }
        self.wake(key, priority);
    }

    pub(super) fn wake_for_shared(&self, kind: Kind, object: &Object, priority: Priority) {
        if kind == Kind::NAMESPACE {
            let origin = marks::origin(&self.rules.tenant, kind, object);
            origin.into_iter().for_each(|origin| self.queue.add(namespace::key(&origin.name), priority));
        } else {
            if kind == Kind::INGRESS_CLASS {
                self.wake_ingresses(priority);
            }
            self.queue.add(Key::new(kind, "", object.name.clone()), priority);
        }
    }

    pub(super) fn wake_for_copy(&self, kind: Kind, namespace: &Arc<str>, object: &Object, priority: Priority) {
        let tenant = &self.rules.tenant;
        if kind == Kind::EVENT {
            return self.queue.add(Key::new(kind, namespace.clone(), object.name.clone()), Priority::Background);
        }
        if let Some(pod) = (kind == Kind::SECRET).then(|| translate::token::owner(tenant, object)).flatten() {
            return self.queue.add(token::key(namespace, &pod.name, &pod.uid), priority);
        }
        // An object that is not a copy can be in the way of one.
        let name = match Marks::of(object).origin(tenant, kind, &object.name) {
            Some(origin) => origin.name.into(),
            None => names::original_name(&object.name).into(),
        };
        self.wake(Key { kind, namespace: namespace.clone(), name }, priority);
    }

    fn wake(&self, key: Key, priority: Priority) {
        // Pods wait for these objects themselves. For the other kinds they wait for a worker's verdict.
        if key.kind == Kind::CLAIM || key.kind == Kind::NODE || service::is_api(&key) {
            self.queue.announce(&key);
        }
        self.queue.add(key, priority);
    }

    fn wake_ingresses(&self, priority: Priority) {
        for ingress in self.originals(Kind::INGRESS).all() {
            let key = Key::new(Kind::INGRESS, ingress.namespace.clone(), ingress.name.clone());
            if self.settings.copy == CopyMode::Referenced {
                index::references_changed(self, &key, Some(&ingress));
            }
            self.queue.add(key, priority);
        }
    }
}
