//! One file per kind: a decision from an original and its copy, then the writes.
//!
//! All of it runs on one thread, so nothing happens between two awaits. A worker can therefore look
//! for something, find it missing and ask to be woken by it, without missing its arrival.

mod claim;
mod class;
mod content;
mod copies;
mod directory;
mod echo;
mod endpoints;
mod error;
mod event;
mod eviction_guard;
mod identity;
mod index;
mod ingress;
mod job;
mod leftovers;
mod namespace;
mod node;
mod order;
mod pair;
mod plain;
mod pod;
mod report;
mod service;
mod term;
mod token;
mod turns;
mod unseen;
mod vitals;
mod watches;

pub use identity::{foreign_identity, identity_of, wrong_identity};
pub use vitals::Vitals;

use crate::api::{Cluster, Gate, Kind, Offered};
use crate::engine::{Cache, Key, Pacer, Queue};
use crate::translate::Rules;
use error::{Error, Result};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

const WORKERS: usize = 32;
const WORKERS_PER_NAMESPACE: usize = 24;

/// The namespaced kinds that always have copies.
pub const BUILT_IN_KINDS: [Kind; 8] = [
    Kind::POD,
    Kind::SECRET,
    Kind::CONFIG_MAP,
    Kind::SERVICE,
    Kind::ENDPOINTS,
    Kind::ENDPOINT_SLICE,
    Kind::CLAIM,
    Kind::BUDGET,
];

/// Which Secrets and ConfigMaps go down.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum CopyMode {
    /// Every one
    All,
    /// Only those that a pod or an Ingress names
    Referenced,
}

/// What the operator has chosen, beyond the [`Rules`] of translation.
pub struct Settings {
    pub copy: CopyMode,
    pub dependency_timeout: Duration,
    pub mirror_idle_timeout: Duration,
    pub max_namespaces: usize,
    /// The kinds of `--sync`.
    pub extra_kinds: Vec<Offered>,
    /// The RoleBinding that lets the syncer into each super namespace, if it needs one.
    pub access_binding: Option<Value>,
    /// The operator's objects for each super namespace.
    pub template: Vec<(Kind, Value)>,
}

impl Settings {
    fn extra(&self, kind: Kind) -> Option<&Offered> {
        self.extra_kinds.iter().find(|extra| extra.kind == kind)
    }

    /// The namespaced kinds that have copies.
    pub fn copied_kinds(&self) -> impl Iterator<Item = Kind> {
        BUILT_IN_KINDS.into_iter().chain(self.extra_kinds.iter().map(|extra| extra.kind))
    }
}

/// One tenant's caches, queue and working memory.
pub struct Syncer {
    pub rules: Rules,
    pub settings: Settings,
    pub tenant: Cluster,
    /// The super cluster.
    pub host: Cluster,
    pub vitals: Vitals,
    gate: Arc<Gate>,
    queue: Queue,
    pacer: Pacer,
    /// The tenant's objects, by kind.
    originals: HashMap<Kind, Arc<Cache>>,
    /// The super cluster's cluster-scoped objects, by kind.
    shared: HashMap<Kind, Arc<Cache>>,
    copies: copies::Copies,
    /// Signalled after each list.
    listed: Notify,
    bulk: content::Bulk,
    directory: directory::Directory,
    echoes: echo::Echoes,
    index: index::Index,
    namespaces: namespace::Memory,
    nodes: node::Memory,
    order: order::Order,
    pods: pod::Memory,
    released: service::Released,
    reports: report::Unsent,
    /// The UIDs of deleted originals of `--sync` kinds, until their copies have gone. Once their definition has gone
    /// too, no read can confirm the deletion.
    seen_deleted: Mutex<HashMap<Key, Box<str>>>,
}

impl Syncer {
    /// Nothing is read until [`Self::watch`], and nothing is written until [`Self::lead`].
    pub fn new(rules: Rules, settings: Settings, tenant: Cluster, host: Cluster, gate: Arc<Gate>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            originals: watches::tenant_caches(this, &tenant, &rules, &settings),
            shared: watches::shared_caches(this, &host, &rules, &settings),
            copies: copies::Copies::default(),
            queue: Queue::new(WORKERS_PER_NAMESPACE),
            pacer: Pacer::default(),
            listed: Notify::new(),
            bulk: content::Bulk::default(),
            directory: directory::Directory::default(),
            echoes: echo::Echoes::default(),
            index: index::Index::default(),
            namespaces: namespace::Memory::default(),
            nodes: node::Memory::default(),
            order: order::Order::default(),
            pods: pod::Memory::default(),
            released: service::Released::default(),
            reports: report::Unsent::default(),
            seen_deleted: Mutex::default(),
            vitals: Vitals::default(),
            rules,
            settings,
            tenant,
            host,
            gate,
        })
    }

    /// The tenant's cache of a kind that is synced.
    fn originals(&self, kind: Kind) -> &Cache {
        &self.originals[&kind]
    }

    /// The super cluster's cache of a cluster-scoped kind that is synced.
    fn shared(&self, kind: Kind) -> &Cache {
        &self.shared[&kind]
    }
}
