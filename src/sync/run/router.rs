//! Passes what a cache hears on to the kinds that have asked for it.

use super::registry::Registry;
use crate::api::{self, Kind, Object, Write};
use crate::engine::{Change, Flow, Intent, Key, Observer, Priority, Topic};
use crate::sync::context::caches::Place;
use crate::sync::context::refused_writes::RefusedWrites;
use crate::sync::context::shared::Context;
use crate::sync::context::super_namespace;
use crate::sync::flow::{proof, referenced, write};
use crate::sync::kind::declaration::{Admission, Hook, Seen};
use crate::sync::watch::{copies, list_schedule};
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
}

impl Router {
    fn seen<'a>(&'a self, object: &'a Object, priority: Priority) -> Seen<'a> {
        let namespace = if self.place == Place::Copies { &self.namespace } else { &object.namespace };
        Seen { kind: self.kind, namespace, object, priority }
    }

    fn hooks(&self) -> &[Hook] {
        self.registry.hooks(self.place, self.kind)
    }

    fn admission(&self, name: &str) -> Option<(Admission, Rc<Context>, Key)> {
        let admission =
            self.hooks().iter().find_map(|hook| if let Hook::Admit(it) = hook { Some(*it) } else { None })?;
        Some((admission, self.cx.upgrade()?, Key::down(self.kind, self.namespace.clone(), name)))
    }

    /// Wakes all that this object may have work for.
    pub fn wake(&self, cx: &Context, object: &Object, priority: Priority) {
        for hook in self.hooks() {
            if let Hook::Wake(wake) = hook {
                wake(cx, &self.seen(object, priority));
            }
        }
    }
}

impl Observer for Router {
    fn changed(&self, change: &Change<'_>) {
        let Some(cx) = self.cx.upgrade() else { return };
        let seen = self.seen(change.object, if change.initial { Priority::Background } else { Priority::Fresh });
        match self.place {
            Place::Tenant => original_changed(&cx, &seen, change),
            Place::Copies if change.new.is_none() => {
                let next = cx.term_memory::<RefusedWrites>().next_for_quota(self.kind, &self.namespace);
                next.into_iter().for_each(|key| cx.queue.add(key, Priority::Fresh));
            }
            Place::Copies | Place::Super => {}
        }
        for hook in self.hooks() {
            if let Hook::Change(changed) = hook {
                changed(&cx, &seen, change);
            }
        }
        self.wake(&cx, change.object, seen.priority);
    }

    fn unchanged(&self, object: &Object) {
        self.cx.upgrade().iter().for_each(|cx| self.wake(cx, object, Priority::Background));
    }

    fn listed(&self) {
        let Some(cx) = self.cx.upgrade() else { return };
        for namespace in [&self.namespace, &"".into()] {
            cx.queue.announce(Topic::Listed(self.kind, namespace.clone()));
        }
        // Not for the cache of a super namespace that has gone.
        if self.place != Place::Copies || cx.caches.copies(self.kind, &self.namespace).is_some() {
            for hook in self.hooks() {
                if let Hook::List(listed) = hook {
                    listed(&cx, self.kind, &self.namespace);
                }
            }
        }
        list_schedule::listed(&cx);
    }

    fn resumed(&self) {
        self.cx.upgrade().iter().for_each(|cx| list_schedule::listed(cx));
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
        Some(Box::pin(async move { (admission.admit)(&cx, &key, write, intent).await }))
    }

    fn undo(&self, name: &str) {
        self.admission(name).into_iter().for_each(|(admission, cx, key)| (admission.undo)(&cx, &key));
    }
}

fn original_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    let key = seen.key(Flow::Down);
    referenced::update(cx, &key, change.new.map(|object| &**object));
    match (change.old, change.new) {
        (None, Some(_)) => copies::start_needed(cx, seen.namespace),
        (Some(_), Some(_)) => {}
        (_, None) => {
            [Flow::Down, Flow::Up].into_iter().for_each(|flow| write::forget(cx, &seen.key(flow)));
            if change.watched && cx.is_leading() && cx.catalog.get(seen.kind).is_some_and(|it| it.is_optional) {
                proof::saw_deletion(cx, key, &change.object.uid);
            }
        }
    }
}
