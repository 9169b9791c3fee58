//! One tenant's syncer: it watches all the time, and writes for as long as it leads.

use super::registry::Registry;
use super::router::Router;
use super::{in_place, one_key};
use crate::api::kubeconfig::Side;
use crate::api::{Cluster, Kind, WriteSwitch};
use crate::engine::{self, Cache, Priority, Queue};
use crate::supervisor::essential;
use crate::sync::context::caches::{Caches, Followed, Place};
use crate::sync::context::job::Job;
use crate::sync::context::settings::Settings;
use crate::sync::context::shared::{Context, Memories};
use crate::sync::context::watch::Watch;
use crate::sync::flow::verdicts;
use crate::sync::watch::{copies, lean, list_schedule, pairing, standby};
use crate::translate::Rules;
use crate::translate::names::TenantName;
use futures::future::join_all;
use std::cell::RefCell;
use std::panic::resume_unwind;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Only reached while the requests of many namespaces hang.
const MOST_WORKERS: usize = 256;
const WORKERS_PER_NAMESPACE: usize = 24;
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

pub struct Syncer {
    pub cx: Rc<Context>,
    wiring: Wiring,
}

/// What ties a cache to the kinds.
#[derive(Clone)]
struct Wiring {
    cx: Weak<Context>,
    registry: Rc<Registry>,
}

impl Wiring {
    fn router(&self, watch: &Watch, namespace: &Arc<str>) -> Router {
        let Self { cx, registry } = self.clone();
        Router { cx, registry, place: watch.place, kind: watch.kind, namespace: namespace.clone() }
    }

    fn cache(&self, cluster: &Cluster, tenant: &TenantName, watch: &Watch, namespace: &Arc<str>) -> Rc<Cache> {
        Rc::new(Cache::new(cluster.clone(), watch.scope(tenant, namespace), self.router(watch, namespace)))
    }

    fn follow(&self, kind: Kind, namespace: &Arc<str>) -> Option<Followed> {
        let (cx, watch) = (self.cx.upgrade()?, self.registry.catalog.watch(Place::Copies, kind)?);
        let (cache, urgency) = (self.cache(&cx.super_, &cx.rules.tenant, watch, namespace), watch.urgency);
        let informed = cache.clone();
        let informer = async move { list_schedule::inform(&cx, &informed, urgency).await };
        Some(Followed { cache, _informer: AbortOnDropHandle::new(spawn_local(essential("an informer", informer))) })
    }
}

impl Syncer {
    /// Nothing is read until [`Self::watch`], and nothing is written until [`Self::lead`].
    pub fn new(
        registry: Registry,
        rules: Rules,
        settings: Settings,
        tenant: Cluster,
        super_: Cluster,
        switch: Arc<WriteSwitch>,
    ) -> Self {
        let registry = Rc::new(registry);
        let cx = Rc::new_cyclic(|cx| {
            let wiring = Wiring { cx: cx.clone(), registry: registry.clone() };
            let caches = |cluster: &Cluster, place: Place| {
                let cache = |watch: &Watch| (watch.kind, wiring.cache(cluster, &rules.tenant, watch, &"".into()));
                registry.catalog.watches_in(place).map(cache).collect()
            };
            let (originals, in_super) = (caches(&tenant, Place::Tenant), caches(&super_, Place::Super));
            let caches =
                Caches::new(originals, in_super, Box::new(move |kind, namespace| wiring.follow(kind, namespace)));
            let (catalog, queue) = (registry.catalog.clone(), Queue::new(WORKERS_PER_NAMESPACE));
            Context { rules, settings, tenant, super_, catalog, caches, queue, switch, memories: Memories::default() }
        });
        Self { wiring: Wiring { cx: Rc::downgrade(&cx), registry }, cx }
    }

    /// Keeps the caches current until dropped. It writes nothing, so a standby runs it too.
    pub async fn watch(&self) {
        let mut informers = JoinSet::new();
        for &watch in &self.cx.catalog.watches {
            let (cx, Watch { place, kind, .. }) = (self.cx.clone(), watch);
            let informer = async move {
                match place {
                    // An emptied tenant must not be mistaken for one that has deleted everything.
                    Place::Tenant => {
                        engine::inform(cx.caches.originals(kind), || pairing::until_same_identity(&cx, Side::Tenant))
                            .await;
                    }
                    Place::Super => inform_while_kept(&cx, &watch).await,
                    Place::Copies => {}
                }
            };
            informers.spawn_local(essential("an informer", informer));
        }
        let tidy = async {
            loop {
                sleep(TIDY_INTERVAL).await;
                verdicts::forget_older_than(&self.cx, TIDY_INTERVAL);
                copies::stop_idle(&self.cx);
                if lean::is_lean(&self.cx) {
                    standby::adjust(&self.cx);
                }
            }
        };
        tokio::join!(tidy, pairing::recheck_while_halted(&self.cx));
    }

    /// Syncs until `stop`, then finishes the writes in flight. `took_over` says that another replica has been
    /// writing since the caches were filled.
    pub async fn lead(&self, stop: &CancellationToken, took_over: bool) {
        let (cx, declarations) = (&*self.cx, self.wiring.registry.declarations());
        for declaration in declarations.iter().filter(|_| took_over) {
            declaration.at_takeover.into_iter().for_each(|hook| hook(cx, declaration.kind));
        }
        // After the hooks, or they would have these lists made twice.
        standby::set_lean(cx, false);
        let begin = async {
            self.until_listed().await;
            pairing::until_paired(cx).await;
            join_all(declarations.iter().flat_map(|it| &it.before_term).map(|routine| routine(cx))).await;
        };
        if stop.run_until_cancelled(begin).await.is_none() {
            return;
        }
        cx.queue.open();
        self.wake_everything();
        tracing::info!(tenant = %cx.rules.tenant, "syncing");
        // In a task: the runtime makes a system call each time before it polls its main future.
        let work =
            AbortOnDropHandle::new(spawn_local(work(self.cx.clone(), self.wiring.registry.clone(), stop.clone())));
        // A leader whose queue has died must not go on beating, and keep a standby out.
        let work = async { work.await.unwrap_or_else(|error| resume_unwind(error.into_panic())) };
        let routines = join_all(declarations.iter().flat_map(|it| &it.during_term).map(|routine| routine(cx)));
        tokio::join!(work, stop.run_until_cancelled(routines));
        cx.queue.close();
        cx.memories.end_term();
    }

    /// Gives up the watches that only [`Self::lead`] needs, until it is next called.
    pub fn stand_by(&self) {
        standby::set_lean(&self.cx, true);
    }

    /// Treats everything in the caches as if it had just been listed.
    fn wake_everything(&self) {
        let cx = &*self.cx;
        for watch in &cx.catalog.watches {
            let caches = match watch.place {
                Place::Tenant => vec![("".into(), cx.caches.tenant[&watch.kind].clone())],
                Place::Super => vec![("".into(), cx.caches.super_[&watch.kind].clone())],
                Place::Copies => cx.caches.all_copies(watch.kind),
            };
            for (namespace, cache) in caches {
                let router = self.wiring.router(watch, &namespace);
                cache.all().iter().for_each(|object| router.wake(cx, object, Priority::Background));
            }
        }
    }

    /// The first lists that syncing still waits for.
    pub fn unlisted(&self) -> Vec<String> {
        list_schedule::unlisted(&self.cx)
    }

    /// Something that the flags promise, and that this replica has not put into the tenant yet.
    pub fn not_in_place(&self) -> Option<String> {
        in_place::missing(&self.cx, &self.wiring.registry)
    }

    pub async fn until_listed(&self) {
        list_schedule::until_listed(&self.cx).await;
    }

    /// Whether a wrong pairing has stopped all writes.
    pub fn is_halted(&self) -> bool {
        self.cx.switch.is_halted()
    }
}

async fn inform_while_kept(cx: &Context, watch: &Watch) {
    let cache = cx.caches.in_super(watch.kind);
    loop {
        lean::until_keeping_is(cx, watch, true).await;
        tokio::select! {
            () = lean::until_keeping_is(cx, watch, false) => cache.reset(),
            () = list_schedule::inform(cx, cache, watch.urgency) => {}
        }
    }
}

async fn work(cx: Rc<Context>, registry: Rc<Registry>, stop: CancellationToken) {
    let run = |key, priority, woken| {
        one_key::run(registry.clone(), Job { cx: cx.clone(), key, priority, woken, obstacle: RefCell::default() })
    };
    engine::work(&cx.queue, MOST_WORKERS, &stop, run).await;
}
