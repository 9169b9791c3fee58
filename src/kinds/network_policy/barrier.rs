//! Holds new pods until every policy that was written before them is in force. A policy in any namespace may concern a
//! new pod as a peer, so there is one barrier for the tenant. It has two steps:
//!
//! 1. The cache of policies catches up with a consistent list that starts after the pod was seen. Every earlier write
//!    has then put its policy into the backlog.
//! 2. The pod waits for the backlog as it is at that moment. A policy's run passes its place on to the pods that have
//!    to get another label.
//!
//! There is no timeout for the policies of the pod's own namespace, since a pod cannot unsend a packet.

use super::opening;
use super::state::Policies;
use crate::api::Kind;
use crate::engine::{Flow, Key};
use crate::sync::{
    Age, Context, Declaration, Dependency, Error, Gate, Hold, Job, Need, Place, Result, Seen, Verdict, Waiter,
    ordering, slot, super_namespace,
};
use crate::translate::event::Reason;
use crate::translate::marks;
use std::sync::Arc;
use tokio::time::Instant;

const KIND: Kind = Kind::NETWORK_POLICY;
const CATCH_UP: Flow = Flow::Task("NetworkPolicies");
const RELABEL: Flow = Flow::Task("Isolation");
const WAITS_FOR_ALL: &str = "The pod waits for the NetworkPolicies that were written before it";

pub fn declare(policies: &'static Policies) -> [Declaration; 2] {
    let barrier = Declaration::new(CATCH_UP, KIND, catch_up)
        .before_pods(Dependency::new(check))
        .wakes(Place::Tenant, KIND, |cx, seen| add(cx, seen, Some(seen.key(Flow::Down))))
        .wakes(Place::Copies, KIND, |cx, seen| add(cx, seen, seen.original(cx)));
    [barrier, Declaration::new(RELABEL, KIND, async move |job: &Job| relabel(job, policies).await)]
}

fn add(cx: &Context, seen: &Seen<'_>, policy: Option<Key>) {
    let age = if seen.is_from_list() { Age::Unknown } else { Age::Since(Instant::now()) };
    policy.into_iter().for_each(|policy| ordering::add_to_backlog(cx, policy, age));
}

/// The task that sees to what follows from the policies of a namespace.
pub fn relabelling(namespace: &Arc<str>) -> Key {
    Key::new(RELABEL, KIND, namespace.clone(), "")
}

async fn check(job: &Job, _: &Waiter<'_>, gate: &mut Gate<'_>) -> Result {
    let (catch_up, reason) = (Key::new(CATCH_UP, KIND, "", ""), Reason::WaitingForDependency);
    if gate.passed(&catch_up).is_none() && gate.ask(&catch_up) == Some(Verdict::Copied) {
        gate.pass(&catch_up);
    }
    let hold = match gate.passed(&catch_up) {
        Some(time) => ordering::backlog_before(job, time, |key| need(&job.cx, &job.key.namespace, key)),
        None => Some(Hold::Open(catch_up, None)),
    };
    let waits_for = |key: &Key| match key.flow == Flow::Down && key.kind == KIND {
        true if key.namespace == job.key.namespace => format!("The pod waits for NetworkPolicy {}", key.name),
        _ => WAITS_FOR_ALL.into(),
    };
    match hold {
        Some(Hold::Refused(key, why)) => gate.hold(&key, reason, format!("{}: {why}", waits_for(&key))),
        Some(Hold::Open(key, end)) => {
            gate.hold_quietly(&key, reason, waits_for(&key));
            end.into_iter().for_each(|end| gate.look_again_at(end));
        }
        None => {}
    }
    Ok(())
}

/// How a new pod in `namespace` depends on a key of the backlog. A fault in another namespace must not hold it.
fn need(cx: &Context, namespace: &str, key: &Key) -> Need {
    let is_set_up = super_namespace::peek(cx, &key.namespace).is_some_and(|copy| marks::is_in_use(&copy));
    if opening::is_key(key) && !opening::outlives_a_policy(cx, &key.namespace) {
        Need::None
    } else if *key.namespace == *namespace && key.kind == KIND {
        Need::Strict
    } else if is_set_up && cx.obstacle_of(&super_namespace::key(&key.namespace)).is_none() {
        Need::Lenient
    } else {
        Need::None
    }
}

async fn catch_up(job: &Job) -> Result {
    if !ordering::owes_verdict(job) {
        return Ok(());
    }
    // The verdict says only that the backlog is complete.
    let result = fill_backlog(job).await.map(|()| Verdict::Copied);
    ordering::give_verdict(job, &result, None);
    result.map(drop)
}

async fn fill_backlog(job: &Job) -> Result {
    let (cx, policies) = (&*job.cx, job.originals(KIND));
    job.require_current(policies)?;
    let list = cx.tenant.summary(KIND).await?;
    policies.until(|| !policies.is_current() || policies.has_reached(&list)).await;
    if !policies.is_current() {
        return Err(Error::Behind("the cache of NetworkPolicies"));
    }
    // Only its next list can show what a restore has done to the copies in a namespace.
    for namespace in policies.namespaces() {
        if [KIND, Kind::POD].iter().filter_map(|kind| cx.caches.copies(*kind, &namespace)).any(|it| !it.is_current()) {
            ordering::add_to_backlog(cx, relabelling(&namespace), Age::Unknown);
        }
    }
    Ok(())
}

async fn relabel(job: &Job, policies: &Policies) -> Result {
    let (cx, namespace) = (&*job.cx, &job.key.namespace);
    for kind in [KIND, Kind::POD] {
        job.require_current(job.originals(kind))?;
        slot::cache(job, kind, false)?;
    }
    let openings = opening::outlives_a_policy(cx, namespace).then(|| opening::key(namespace));
    policies.mislabelled(cx, namespace).into_iter().chain(openings).for_each(|key| ordering::pass_on(job, key));
    Ok(())
}
