//! Holds new pods until every policy that was written before them is in force.
//!
//! A policy in any namespace may concern a new pod as a peer, so there is one barrier for the tenant. Its verdict rests
//! on a consistent list that starts after the pod was seen, as a Secret's rests on a read.

use super::{isolation, opening, translate};
use crate::api::{Kind, Object};
use crate::engine::{Flow, Key, Priority};
use crate::sync::{Context, Error, Job, Result, Verdict, copies, obstacles, super_namespace, verdicts};
use crate::translate::status::has_finished;
use crate::translate::{marks, names};
use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub const BARRIER: Flow = Flow::Task("NetworkPolicies");
const KIND: Kind = Kind::NETWORK_POLICY;
/// A refusal settles a key too, and changes no cache.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// The namespaces whose policies have changed since they were last seen to be in force.
#[derive(Default)]
struct Unsettled(RefCell<HashSet<Arc<str>>>);

/// The key whose verdict a new pod needs, if policies are synced.
pub fn barrier(cx: &Context) -> Option<Key> {
    cx.settings.offers.syncs(KIND).then(|| Key::new(BARRIER, KIND, "", ""))
}

/// A policy of a pod's own namespace that has no current copy. The barrier waits neither for one that is refused, nor
/// for a namespace that was not set up yet, but the pod does.
pub fn uncopied_in(cx: &Context, namespace: &Arc<str>) -> Option<Key> {
    let uncopied = cx.caches.originals(KIND).in_namespace(namespace).into_iter().find(|it| !is_copied(cx, it))?;
    Some(Key::down(KIND, namespace.clone(), uncopied.name.clone()))
}

fn is_copied(cx: &Context, original: &Object) -> bool {
    let copy = cx.caches.peek_copy(KIND, &original.namespace, &names::copy_name(KIND, &original.name));
    let pair = copy.and_then(|copy| copy.value().ok().zip(original.value().ok()));
    pair.is_some_and(|(copy, original)| translate::is_made_from(&copy, &original))
}

pub fn unsettle(cx: &Context, namespace: &Arc<str>) {
    cx.term_memory::<Unsettled>().0.borrow_mut().insert(namespace.clone());
    wake(cx, namespace);
}

/// Something has happened in a namespace that the barrier may be waiting for.
pub fn wake(cx: &Context, namespace: &Arc<str>) {
    let is_unsettled = cx.term_memory::<Unsettled>().0.borrow().contains(namespace);
    if let Some(key) = barrier(cx).filter(|key| is_unsettled && cx.queue.is_awaited(key)) {
        cx.queue.add(key, Priority::Urgent);
    }
}

pub async fn reconcile(job: &Job) -> Result {
    if !verdicts::is_owed(job) {
        return Ok(());
    }
    let started = Instant::now();
    let result = confirm(job).await.map(|()| Verdict::Copied);
    verdicts::give(job, started, &result, None);
    result.map(drop)
}

async fn confirm(job: &Job) -> Result {
    require_settled(job)?;
    let (listed, cache) = (job.cx.tenant.list(KIND, "", &[]).await?, job.originals(KIND));
    let is_cached =
        |live: &Object| cache.peek(&live.namespace, &live.name).is_some_and(|it| it.version == live.version);
    if listed.len() != cache.all().len() || !listed.iter().all(is_cached) {
        return Err(Error::Behind("the cache of NetworkPolicies"));
    }
    require_settled(job)
}

fn require_settled(job: &Job) -> Result {
    let unsettled = job.cx.term_memory::<Unsettled>();
    let (cx, mut namespaces) = (&*job.cx, unsettled.0.borrow_mut());
    namespaces.retain(|namespace| match is_out_of_use(cx, namespace) {
        // It is looked at when it has been set up.
        true => cx.caches.originals(KIND).has_any_in(namespace),
        false => !is_settled(cx, namespace),
    });
    if namespaces.iter().all(|namespace| is_out_of_use(cx, namespace)) {
        return Ok(());
    }
    job.cx.queue.add_at(job.key.clone(), Instant::now() + LOOK_AGAIN, Priority::Urgent);
    Err(Error::Waiting)
}

/// A namespace that is not set up takes no new pod, and must hold up no other.
fn is_out_of_use(cx: &Context, namespace: &Arc<str>) -> bool {
    !super_namespace::peek(cx, namespace).is_some_and(|copy| marks::is_in_use(&copy))
        || obstacles::of(cx, &super_namespace::key(namespace)).is_some()
}

fn is_settled(cx: &Context, namespace: &Arc<str>) -> bool {
    let is_stuck = |key: Key| obstacles::of(cx, &key).is_some();
    let [Some(copies), Some(pods)] = [KIND, Kind::POD].map(|kind| copies::watch(cx, kind, namespace)) else {
        return true;
    };
    let originals = cx.caches.originals(KIND);
    let is_done = |it: &Object| is_copied(cx, it) || is_stuck(Key::down(KIND, namespace.clone(), it.name.clone()));
    let is_orphan = |copy: &Object| {
        !copy.deleting
            && marks::origin(&cx.rules.tenant, KIND, copy)
                .is_some_and(|it| originals.peek(namespace, &it.name).is_none())
    };
    let has_ended = |pod: &Object| pod.deleting || has_finished(pod);
    copies.is_trusted()
        && pods.is_trusted()
        && originals.in_namespace(namespace).iter().all(|original| is_done(original))
        && !copies.all().iter().any(|copy| is_orphan(copy))
        && !opening::outlives_a_policy(cx, namespace)
        && isolation::mislabelled(cx, namespace).all(|(key, pod)| has_ended(&pod) || is_stuck(key))
}
