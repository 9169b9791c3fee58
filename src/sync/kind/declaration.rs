//! How a kind says what it is: its direction, what it watches and what that wakes, its rights and its explanation.

use super::inspect::Inspect;
use super::rights::{READ, READ_WRITE, Right};
use crate::api::{self, Kind, Object, Write};
use crate::engine::{Change, Flow, Intent, Key, Priority};
use crate::sync::context::caches::Place;
use crate::sync::context::catalog::{Data, GuardRules, References, Traits};
use crate::sync::context::fixture::Fixture;
use crate::sync::context::job::{Dependency, Job};
use crate::sync::context::settings::Feature;
use crate::sync::context::shared::Context;
use crate::sync::context::super_namespace;
use crate::sync::context::watch::Watch;
use crate::sync::error::Result;
use crate::translate::policy::Policy;
use crate::translate::{marks, names};
use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use std::rc::Rc;
use std::sync::Arc;

/// An object in a cache.
pub struct Seen<'a> {
    pub kind: Kind,
    /// The tenant's namespace, also for a copy.
    pub namespace: &'a Arc<str>,
    pub object: &'a Object,
    pub priority: Priority,
}

impl Seen<'_> {
    /// Whether it is only there, as a list or the start of a term finds it, and has not just changed.
    pub fn is_from_list(&self) -> bool {
        self.priority == Priority::Background
    }

    /// The key of this object's own kind and name.
    pub fn key(&self, flow: Flow) -> Key {
        Key::new(flow, self.kind, self.namespace.clone(), self.object.name.clone())
    }

    /// The key whose copy this is, or whose copy it is in the way of. The syncer's own objects are in the way of none.
    pub fn original(&self, cx: &Context) -> Option<Key> {
        let Self { kind, namespace, object, .. } = *self;
        let origin = marks::origin(&cx.rules.tenant, kind, object);
        let name = origin.as_ref().map_or_else(|| names::original_name(&object.name), |origin| &origin.name);
        (names::copy_name(kind, name) == *object.name).then(|| Key::down(kind, namespace.clone(), name))
    }
}

/// Keeps a kind's state current. It runs on a standby too.
pub trait OnChange: Fn(&Context, &Seen<'_>, &Change<'_>) + 'static {}
impl<F: Fn(&Context, &Seen<'_>, &Change<'_>) + 'static> OnChange for F {}

/// Adds the keys that an object may have work for: at each change, and for all objects after a list.
pub trait Wake: Fn(&Context, &Seen<'_>) + 'static {}
impl<F: Fn(&Context, &Seen<'_>) + 'static> Wake for F {}

/// Hears of a whole cache: its kind and, for copies, its tenant namespace.
pub trait OnCache: Fn(&Context, Kind, &Arc<str>) + 'static {}
impl<F: Fn(&Context, Kind, &Arc<str>) + 'static> OnCache for F {}

/// Stands before the super cluster's own admission. The key is that of the copy's original.
#[async_trait(?Send)]
pub trait Admission {
    async fn admit(
        &self,
        cx: &Context,
        key: &Key,
        write: Write<'_>,
        intent: Intent,
    ) -> std::result::Result<(), api::Error>;
    /// An admitted write has certainly changed nothing.
    fn undo(&self, cx: &Context, key: &Key);
}

#[derive(Clone)]
pub(in crate::sync) enum Hook {
    Admit(&'static dyn Admission),
    Change(Rc<dyn OnChange>),
    Wake(Rc<dyn Wake>),
    List(Rc<dyn OnCache>),
    FullQuota(Rc<dyn OnCache>),
}

type Reconcile = Box<dyn for<'a> Fn(&'a Job) -> LocalBoxFuture<'a, Result>>;
type Routine = Box<dyn for<'a> Fn(&'a Context) -> LocalBoxFuture<'a, ()>>;

#[must_use]
pub struct Declaration {
    pub flow: Flow,
    pub kind: Kind,
    pub rights: Vec<Right>,
    /// Of each kind whose originals have copies.
    pub inspect: Option<Box<dyn Inspect>>,
    /// Why the operator's policy is not enough for this kind, if it is not.
    pub objection: fn(&Policy) -> Option<&'static str>,
    pub(in crate::sync) fixtures: Vec<Fixture>,
    pub(in crate::sync) guard: Option<GuardRules>,
    pub(in crate::sync) traits: Option<Traits>,
    pub(in crate::sync) reconcile: Reconcile,
    pub(in crate::sync) watches: Vec<Watch>,
    pub(in crate::sync) watched_everywhere: Vec<Kind>,
    pub(in crate::sync) hooks: Vec<(Place, Kind, Hook)>,
    pub(in crate::sync) puts_in_place: fn(&Context, Kind) -> Vec<Key>,
    pub(in crate::sync) before_term: Option<Routine>,
    pub(in crate::sync) during_term: Option<Routine>,
    pub(in crate::sync) dependency: Option<Dependency>,
}

impl Declaration {
    /// Keys of this flow and kind go to `reconcile`. Nothing is watched, and nothing wakes them yet.
    pub fn new(flow: Flow, kind: Kind, reconcile: impl AsyncFn(&Job) -> Result + Copy + 'static) -> Self {
        Self {
            flow,
            kind,
            // Boxed, so that a task takes the memory of its own kind and not of the largest.
            reconcile: Box::new(move |job| Box::pin(async move { reconcile(job).await })),
            rights: Vec::new(),
            inspect: None,
            objection: |_| None,
            fixtures: Vec::new(),
            guard: None,
            traits: None,
            watches: Vec::new(),
            watched_everywhere: Vec::new(),
            hooks: Vec::new(),
            puts_in_place: |_, _| Vec::new(),
            before_term: None,
            during_term: None,
            dependency: None,
        }
    }

    /// A namespaced kind whose originals get copies. Both are watched, and a change to either wakes the key.
    pub fn down(
        kind: Kind,
        reconcile: impl AsyncFn(&Job) -> Result + Copy + 'static,
        inspect: impl Inspect + 'static,
    ) -> Self {
        let traits = Traits { kind, gets_events: true, is_optional: false, data: None, references: None };
        Self { traits: Some(traits), ..Self::new(Flow::Down, kind, reconcile) }
            .explained_by(inspect)
            .watches(Watch::of(Place::Tenant, kind))
            .watches(Watch::of(Place::Copies, kind))
            .wakes(Place::Tenant, kind, |cx, seen| cx.queue.add(seen.key(Flow::Down), seen.priority))
            .wakes(Place::Copies, kind, |cx, seen| {
                seen.original(cx).into_iter().for_each(|key| cx.queue.add(key, seen.priority));
            })
            .needs(Right::to(Place::Tenant, READ, kind.resource()))
            .needs(Right::to(Place::Copies, READ_WRITE, kind.resource()))
    }

    /// A cluster-scoped kind whose objects get mirrors in the tenant. A change to either wakes the key.
    pub fn up(kind: Kind, reconcile: impl AsyncFn(&Job) -> Result + Copy + 'static) -> Self {
        let wake = |cx: &Context, seen: &Seen<'_>| cx.queue.add(seen.key(Flow::Up), seen.priority);
        Self::new(Flow::Up, kind, reconcile)
            .watches(Watch::of(Place::Super, kind))
            .watches(Watch::of(Place::Tenant, kind))
            .wakes(Place::Super, kind, wake)
            .wakes(Place::Tenant, kind, wake)
            .puts_in_place(|cx, kind| {
                let both = [cx.caches.in_super(kind).all(), cx.caches.originals(kind).all()];
                both.iter().flatten().map(|object| Key::up(kind, "", object.name.clone())).collect()
            })
            .needs(Right::to(Place::Super, READ, kind.resource()))
            .needs(Right::to(Place::Tenant, READ_WRITE, kind.resource()))
    }

    /// Keeps a cache, in the place of any that this declaration has of the same place and kind.
    pub fn watches(mut self, watch: Watch) -> Self {
        self.watches.retain(|other| (other.place, other.kind) != (watch.place, watch.kind));
        self.watches.push(watch);
        self
    }

    /// Has the copies of a kind watched in every super namespace, and not only where there are originals.
    pub fn watches_everywhere(mut self, kind: Kind) -> Self {
        self.watched_everywhere.push(kind);
        self
    }

    /// Has a say before each write of a copy of this kind.
    pub fn admits(mut self, kind: Kind, admission: &'static dyn Admission) -> Self {
        self.hooks.push((Place::Copies, kind, Hook::Admit(admission)));
        self
    }

    pub fn on_change(mut self, place: Place, kind: Kind, hook: impl OnChange) -> Self {
        self.hooks.push((place, kind, Hook::Change(Rc::new(hook))));
        self
    }

    pub fn wakes(mut self, place: Place, kind: Kind, hook: impl Wake) -> Self {
        self.hooks.push((place, kind, Hook::Wake(Rc::new(hook))));
        self
    }

    /// A list wakes the keys of its own kind's objects in both clusters. `hook` is for any others that rest on it.
    pub fn after_list(mut self, place: Place, kind: Kind, hook: impl OnCache) -> Self {
        self.hooks.push((place, kind, Hook::List(Rc::new(hook))));
        self
    }

    /// Runs each time that a quota refuses a copy of this kind.
    pub fn on_full_quota(mut self, kind: Kind, hook: impl OnCache) -> Self {
        self.hooks.push((Place::Copies, kind, Hook::FullQuota(Rc::new(hook))));
        self
    }

    /// Says what a pod needs of this kind.
    pub fn before_pods(self, dependency: Dependency) -> Self {
        Self { dependency: Some(dependency), ..self }
    }

    pub fn needs(mut self, right: Right) -> Self {
        self.rights.push(right);
        self
    }

    /// Has `syncer cleanup` remove this from the tenant. Fixtures go in the order in which they are declared.
    pub fn leaves(mut self, fixture: Fixture) -> Self {
        self.fixtures.push(fixture);
        self
    }

    /// As [`Self::leaves`], with the rights to keep it while `feature` is on.
    pub fn keeps(self, fixture: Fixture, feature: Feature) -> Self {
        let right =
            |verbs| Right::to(Place::Tenant, verbs, fixture.kind.resource()).within(fixture.namespace).with(feature);
        self.leaves(fixture).needs(right("create")).needs(right("get patch delete").named(fixture.name))
    }

    /// Has the tenant's API server refuse what this kind would not carry out.
    pub fn guarded_by(self, rules: GuardRules) -> Self {
        Self { guard: Some(rules), ..self }
    }

    pub fn explained_by(self, inspect: impl Inspect + 'static) -> Self {
        Self { inspect: Some(Box::new(inspect)), ..self }
    }

    pub fn refers(self, references: References) -> Self {
        self.with_traits(|traits| traits.references = Some(references))
    }

    /// Others wait for such an object itself and not for a verdict, and its copy keeps its super namespace.
    pub fn holds_data(self, data: Data) -> Self {
        let kind = self.kind;
        self.with_traits(|traits| traits.data = Some(data))
            .wakes(Place::Tenant, kind, |cx, seen| cx.queue.announce(&seen.key(Flow::Down)))
            .on_change(Place::Copies, kind, |cx, seen, change| {
                seen.original(cx).iter().for_each(|key| cx.queue.announce(key));
                if change.new.is_none() {
                    cx.queue.add(super_namespace::key(seen.namespace), Priority::Background);
                }
            })
    }

    pub fn gets_no_events(self) -> Self {
        self.with_traits(|traits| traits.gets_events = false)
    }

    /// The tenant may install its definition at any time, and remove it again.
    pub fn optional(mut self) -> Self {
        self.watches.iter_mut().for_each(|watch| watch.is_optional = watch.place == Place::Tenant);
        self.with_traits(|traits| traits.is_optional = true)
    }

    pub fn objects_to(self, objection: fn(&Policy) -> Option<&'static str>) -> Self {
        Self { objection, ..self }
    }

    /// The keys that must have run before the tenant works as the flags say. They may be woken with nothing to do.
    pub fn puts_in_place(self, puts_in_place: fn(&Context, Kind) -> Vec<Key>) -> Self {
        Self { puts_in_place, ..self }
    }

    /// Runs to its end before any key of a term.
    pub fn before_term(self, routine: impl AsyncFn(&Context) + Copy + 'static) -> Self {
        Self { before_term: Some(boxed(routine)), ..self }
    }

    /// Runs beside the workers, at the longest until the term ends.
    pub fn during_term(self, routine: impl AsyncFn(&Context) + Copy + 'static) -> Self {
        Self { during_term: Some(boxed(routine)), ..self }
    }

    fn with_traits(mut self, change: impl FnOnce(&mut Traits)) -> Self {
        self.traits.as_mut().map(change);
        self
    }
}

fn boxed(routine: impl AsyncFn(&Context) + Copy + 'static) -> Routine {
    Box::new(move |cx| Box::pin(async move { routine(cx).await }))
}
