//! Passes what a cache hears on to the kinds that have asked for it.

use super::registry::Registry;
use crate::api::{self, Kind, Object, Write};
use crate::engine::{Change, Flow, Intent, Key, Observer, Priority, Source, Topic};
use crate::sync::context::caches::Place;
use crate::sync::context::shared::Context;
use crate::sync::context::super_namespace;
use crate::sync::flow::{proof, referenced, write};
use crate::sync::kind::declaration::{Admission, Hook, Seen};
use crate::sync::watch::copies;
use futures::future::LocalBoxFuture;
use std::rc::{Rc, Weak};
use std::sync::Arc;

/// The observer of one cache.
pub(in crate::sync) struct Router {
    pub cx: Weak<Context>,
    pub registry: Rc<Registry>,
    pub place: Place,
    pub kind: Kind,
    /// The tenant's namespace, for a cache of copies.
    pub namespace: Arc<str>,
    pub wakes_after_own_write: bool,
}

impl Router {
    fn hooks(&self) -> &[Hook] {
        self.registry.hooks(self.place, self.kind)
    }

    fn admission(&self, name: &str) -> Option<(&'static dyn Admission, Rc<Context>, Key)> {
        let admission =
            self.hooks().iter().find_map(|hook| if let Hook::Admit(it) = hook { Some(*it) } else { None })?;
        Some((admission, self.cx.upgrade()?, Key::down(self.kind, self.namespace.clone(), name)))
    }
}

impl Observer for Router {
    fn changed(&self, change: &Change<'_>) {
        let Some(cx) = self.cx.upgrade() else { return };
        let priority = if change.initial { Priority::Background } else { Priority::Fresh };
        let seen = seen((self.place, self.kind), &self.namespace, change.object, priority);
        match self.place {
            Place::Tenant => original_changed(&cx, &seen, change),
            Place::Copies if change.new.is_none() => {
                let next = cx.term().refused_writes.next_for_quota(self.kind, &self.namespace);
                next.into_iter().for_each(|key| cx.queue.add(key, Priority::Fresh));
            }
            Place::Copies | Place::Super => {}
        }
        for hook in self.hooks() {
            if let Hook::Change(changed) = hook {
                changed(&cx, &seen, change);
            }
        }
        if change.source != Source::OwnWrite || self.wakes_after_own_write {
            wake(&cx, self.hooks(), &seen);
        }
    }

    /// An object can be written and undone, or come and go, between two lists. No change tells of that, so a list
    /// wakes all keys of its kind: those of its own objects, and those of their counterparts in the other cluster.
    fn listed(&self) {
        let Some(cx) = self.cx.upgrade() else { return };
        let Self { registry, place, kind, namespace, .. } = self;
        let listed = if namespace.is_empty() { "".into() } else { cx.rules.tenant.namespace(namespace).into() };
        cx.queue.announce(Topic::Listed(*kind, listed));
        cx.state.listed.notify_waiters();
        if *place == Place::Copies {
            // Its super namespace has gone.
            let Some(copies) = cx.caches.copies(*kind, namespace) else { return };
            wake_each(&cx, registry, (*place, *kind), namespace, copies.all());
            let originals = cx.caches.tenant.get(kind).map(|it| it.in_namespace(namespace)).unwrap_or_default();
            wake_each(&cx, registry, (Place::Tenant, *kind), namespace, originals);
        } else {
            [Place::Tenant, Place::Super, Place::Copies].into_iter().for_each(|it| wake_all(&cx, registry, it, *kind));
        }
        for hook in self.hooks() {
            if let Hook::List(listed) = hook {
                listed(&cx, *kind, namespace);
            }
        }
    }

    /// Keys that wait for this list make no request of their own, which would find that the binding is gone.
    fn forbidden(&self) {
        if let Some(cx) = self.cx.upgrade().filter(|_| self.place == Place::Copies) {
            super_namespace::recheck(&cx, &self.namespace);
        }
    }

    fn admit<'a>(
        &'a self,
        name: &'a str,
        write: Write<'a>,
        intent: Intent,
    ) -> Option<LocalBoxFuture<'a, Result<(), api::Error>>> {
        let (admission, cx, key) = self.admission(name)?;
        Some(Box::pin(async move { admission.admit(&cx, &key, write, intent).await }))
    }

    fn undo(&self, name: &str) {
        self.admission(name).into_iter().for_each(|(admission, cx, key)| admission.undo(&cx, &key));
    }
}

/// Wakes the keys of all cached objects of a kind in one place.
pub(super) fn wake_all(cx: &Context, registry: &Registry, place: Place, kind: Kind) {
    for (namespace, cache) in cx.caches.of(place, kind) {
        wake_each(cx, registry, (place, kind), &namespace, cache.all());
    }
}

fn wake_each(cx: &Context, registry: &Registry, from: (Place, Kind), namespace: &Arc<str>, objects: Vec<Rc<Object>>) {
    for object in objects.iter().filter(|_| cx.is_leading()) {
        wake(cx, registry.hooks(from.0, from.1), &seen(from, namespace, object, Priority::Background));
    }
}

fn wake(cx: &Context, hooks: &[Hook], seen: &Seen<'_>) {
    for hook in hooks {
        if let Hook::Wake(wake) = hook {
            wake(cx, seen);
        }
    }
}

/// `namespace` is the tenant's, and counts only for a copy.
fn seen<'a>((place, kind): (Place, Kind), namespace: &'a Arc<str>, object: &'a Object, priority: Priority) -> Seen<'a> {
    Seen { kind, namespace: if place == Place::Copies { namespace } else { &object.namespace }, object, priority }
}

fn original_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    let key = seen.key(Flow::Down);
    referenced::update(cx, &key, change.new.map(|object| &**object));
    match (change.old, change.new) {
        (None, Some(_)) => copies::start_needed(cx, seen.namespace),
        (Some(_), Some(_)) => {}
        (_, None) => {
            [Flow::Down, Flow::Up].into_iter().for_each(|flow| write::forget(cx, &seen.key(flow)));
            if change.source == Source::Watch
                && cx.is_leading()
                && cx.catalog.get(seen.kind).is_some_and(|it| it.is_optional)
            {
                proof::saw_deletion(cx, key, &change.object.uid);
            }
        }
    }
}
