//! Telling the tenant what the syncer could not do.

use crate::api::kubeconfig::Side;
use crate::api::{self, Kind, Object, Write};
use crate::engine::{Flow, Key, Priority};
use crate::sync::context::caches::Place;
use crate::sync::context::job::Job;
use crate::sync::context::obstacles::Obstacle;
use crate::sync::context::shared::Context;
use crate::sync::context::watch::{Selector, Watch};
use crate::sync::error::{Error, Result};
use crate::sync::kind::declaration::Declaration;
use crate::sync::kind::rights::Right;
use crate::translate::event::{self, Reason};
use crate::translate::json::{self, text};
use crate::translate::{Desired, names};
use jiff::Timestamp;
use serde_json::{Value, json};

const UNSENT: Flow = Flow::Task("Report");
/// Enough for every waiting pod in an outage, and a bound on what a tenant can make the syncer hold.
const MOST_UNSENT: usize = 10_000;

/// The syncer's Events in the tenant, and the task that sends those that had to wait.
pub(in crate::sync) fn declare() -> Declaration {
    Declaration::new(UNSENT, Kind::EVENT, send_unsent)
        .watches(Watch { selector: Selector::Ours, slim: Some(event::slim), ..Watch::of(Place::Tenant, Kind::EVENT) })
        .on_change(Place::Tenant, Kind::EVENT, |cx, seen, change| {
            if change.new.is_none() {
                cx.queue.announce(&seen.key(UNSENT));
            }
        })
        .needs(Right::to(Place::Tenant, "get list watch create patch", "events"))
        // For what only the operator can act on.
        .needs(Right::to(Place::Copies, "get create", "events"))
}

/// Puts an Event on this job's object, unless it has the same one already.
pub async fn event(job: &Job, subject: &Object, reason: Reason, message: &str) {
    event_on(job, job.key.kind, subject, reason, message).await;
}

/// As [`event()`], for a subject of another kind than the job's.
pub async fn event_on(job: &Job, kind: Kind, subject: &Object, reason: Reason, message: &str) {
    let Some((key, event)) = news(job, kind, subject, reason, message) else { return };
    let unsent = &job.cx.state.unsent_events;
    if create(job, &key, &event).await.is_err() && unsent.borrow().len() < MOST_UNSENT {
        unsent.borrow_mut().insert(key.clone(), event);
        job.cx.queue.add(key, Priority::Background);
    }
}

/// As [`event()`], for a step that must wait until it is on record: a crash loses an unsent Event.
pub async fn event_first(job: &Job, subject: &Object, reason: Reason, message: &str) -> Result {
    match news(job, job.key.kind, subject, reason, message) {
        Some((key, event)) => create(job, &key, &event).await,
        None => Ok(()),
    }
}

/// Puts an Event on an object in a super namespace, for what only the operator can act on, and logs it.
pub async fn to_operator(cx: &Context, kind: Kind, subject: &Object, reason: Reason, message: &str) -> Result {
    let event = event::report(&cx.rules.tenant, kind, subject, reason, message, Timestamp::now());
    let (namespace, name) = (&subject.namespace, text(&event["metadata"]["name"]));
    if cx.super_.get(Kind::EVENT, namespace, name).await?.is_none() {
        tracing::warn!(object = format!("{namespace}/{}", subject.name), "{message}");
        cx.super_.write(Kind::EVENT, namespace, name, Write::Create(&event)).await?;
    }
    Ok(())
}

/// Whether the tenant has this Event. One that is still unsent wakes the key that it holds up when it gets through.
pub fn is_written(job: &Job, event: &Key) -> bool {
    job.originals(Kind::EVENT).peek(&event.namespace, &event.name).is_some()
}

/// The Event, unless it has been written or waits to be.
fn news(job: &Job, kind: Kind, subject: &Object, reason: Reason, message: &str) -> Option<(Key, Value)> {
    let event = event::report(&job.cx.rules.tenant, kind, subject, reason, message, Timestamp::now());
    let key = Key::new(UNSENT, Kind::EVENT, text(&event["metadata"]["namespace"]), text(&event["metadata"]["name"]));
    if reason.standing().is_some() {
        // Events expire, and this one has to be there for as long as it is true.
        job.cx.queue.add_on(&job.key, &key, Priority::Background);
        let obstacle = Obstacle { reason, message: event::shortened(message).into(), event: key.clone() };
        if job.obstacle().is_none_or(|earlier| obstacle.outranks(&earlier)) {
            job.obstacle.replace(Some(obstacle));
        }
    }
    if is_written(job, &key) || job.cx.state.unsent_events.borrow().contains_key(&key) {
        return None;
    }
    tracing::info!(?reason, detail = message, "reported to the tenant");
    Some((key, event))
}

/// Puts this run's obstacle on record, and wakes those who pass it on.
pub(in crate::sync) async fn conclude(job: &Job, failed: bool) {
    let (earlier, found) = (job.cx.obstacle_of(&job.key), job.obstacle.take());
    if !job.cx.term().obstacles.ran(&job.key, found.clone(), failed) {
        return;
    }
    job.cx.queue.announce(&job.key);
    let events = job.originals(Kind::EVENT);
    let version = |obstacle: &Obstacle| Some(events.peek(&obstacle.event.namespace, &obstacle.event.name)?.version);
    // `syncer status` believes the newest Event, so one that has become true again is renewed.
    if let Some((earlier, found)) = earlier.zip(found)
        && version(&earlier).zip(version(&found)).is_some_and(|(earlier, found)| found < earlier)
    {
        let _ = patch(job, &found.event, &json!({"lastTimestamp": format!("{:.0}", Timestamp::now())})).await;
    }
}

pub(in crate::sync) async fn unreadable(job: &Job) {
    let cache = job.cx.caches.tenant.get(&job.key.kind).filter(|_| job.key.flow == Flow::Down);
    if let Some(original) = cache.and_then(|cache| cache.peek(&job.key.namespace, &job.key.name)) {
        event(job, &original, Reason::PolicyRefused, &event::too_deep()).await;
    }
}

/// Something that is no copy has the copy's name.
pub async fn blocked(job: &Job, original: &Object) {
    let kind = job.key.kind;
    let message =
        format!("The super cluster has a {kind} of this name that is not this cluster's; choose another name");
    event(job, original, Reason::CopyBlocked, &message).await;
}

/// What the operator's policy has taken off the copy.
pub async fn removed(job: &Job, original: &Object, desired: &Desired) {
    for removed in &desired.removed {
        event(job, original, Reason::PolicyRemoved, removed).await;
    }
}

/// The fields that were `sent` and are not in what the super cluster has `stored`.
pub async fn dropped(job: &Job, original: &Object, sent: &Value, stored: &Value) {
    let dropped = json::dropped(&sent["spec"], &stored["spec"]);
    if !dropped.is_empty() {
        let fields =
            Vec::from_iter(dropped.iter().map(|path| format!("spec.{}", path.replace("/*", "[]").replace('/', "."))));
        let message = format!("The super cluster dropped {}: it does not know or allow that", fields.join(", "));
        event(job, original, Reason::FieldDropped, &message).await;
    }
}

/// Passes on the result of a write to the super cluster, after telling the tenant of a refusal.
pub async fn refusal<T>(job: &Job, subject: &Object, result: Result<T>) -> Result<T> {
    if let Err(error) = &result
        && error.api().is_some_and(is_tenants_business)
    {
        event(job, subject, Reason::CopyRefused, &refusal_message(job, error)).await;
    }
    result
}

pub fn refusal_message(job: &Job, error: &Error) -> String {
    format!("The super cluster refused this {}: {}", job.key.kind, in_tenant_words(job, error))
}

/// A failure in words that the tenant may read: no address or account of the super cluster's.
pub fn in_tenant_words(job: &Job, error: &Error) -> String {
    let Some(error) = error.api() else { return error.to_string() };
    match error.answer() {
        Some(answer) if answer.side == Side::Tenant || is_tenants_business(error) => {
            names::in_tenant_terms(&job.cx.rules.tenant, &job.key.namespace, &answer.message)
        }
        Some(answer) => format!("the super cluster answered {}", answer.code),
        None => "the syncer cannot reach or write to an API server".into(),
    }
}

/// Whether the super cluster's validation or admission has stopped a write.
pub(in crate::sync) fn is_tenants_business(error: &api::Error) -> bool {
    error.is_answer_of(Side::Super)
        && (error.is_refusal() || error.answer().is_some_and(|answer| answer.message.contains("webhook")))
}

async fn send_unsent(job: &Job) -> Result {
    let unsent = &job.cx.state.unsent_events;
    let Some(event) = unsent.borrow().get(&job.key).cloned() else { return Ok(()) };
    create(job, &job.key, &event).await?;
    unsent.borrow_mut().remove(&job.key);
    job.cx.queue.announce(&job.key);
    Ok(())
}

/// An Event that exists, or that the tenant will not take, as in a namespace that is going, is done with.
pub async fn create(job: &Job, key: &Key, event: &Value) -> Result {
    match send(job, key, Write::Create(event)).await {
        Err(error) if !error.is_refusal() && !error.is_stale() => Err(error.into()),
        _ => Ok(()),
    }
}

/// A change that the tenant will not take is done with.
pub async fn patch(job: &Job, key: &Key, change: &Value) -> Result {
    match send(job, key, Write::Patch(change)).await {
        Err(error) if !error.is_refusal() => Err(error.into()),
        _ => Ok(()),
    }
}

async fn send(job: &Job, key: &Key, write: Write<'_>) -> std::result::Result<Object, api::Error> {
    let events = job.originals(Kind::EVENT);
    let result = events.write(&key.namespace, &key.name, write).await;
    events.forget_doubt(&key.namespace, &key.name);
    result
}
