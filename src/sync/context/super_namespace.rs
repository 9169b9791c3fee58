//! Whether a super namespace may hold copies, and may take new ones.

use super::job::Job;
use super::shared::Context;
use crate::api::kubeconfig::Side;
use crate::api::{Kind, Object};
use crate::engine::{Change, Key, Priority};
use crate::sync::error::{Error, Result};
use crate::translate::marks::{self, Marks, Origin};
use crate::translate::names;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// Lets the failures of a namespace's many keys add up to one check.
const RECHECK_DELAY: Duration = Duration::from_secs(1);

/// The key that sets up the super namespace of this tenant namespace.
pub fn key(namespace: &str) -> Key {
    Key::down(Kind::NAMESPACE, "", namespace)
}

/// The cached super namespace of this tenant namespace.
pub fn peek(cx: &Context, namespace: &str) -> Option<Rc<Object>> {
    cx.caches.in_super(Kind::NAMESPACE).peek("", &cx.rules.tenant.namespace(namespace))
}

/// What a super namespace stands for, if it is one of this tenant's.
pub fn origin(cx: &Context, super_namespace: &Object) -> Option<Origin> {
    marks::origin(&cx.rules.tenant, Kind::NAMESPACE, super_namespace)
}

/// The tenant namespace that a super namespace of this name stands for.
pub fn tenant_namespace(cx: &Context, super_namespace: &str) -> Option<String> {
    Some(origin(cx, &*cx.caches.in_super(Kind::NAMESPACE).peek("", super_namespace)?)?.name)
}

/// As [`origin`], also if this very change has taken its marks off.
pub fn origin_in(cx: &Context, change: &Change<'_>) -> Option<Origin> {
    [Some(change.object), change.old].into_iter().flatten().find_map(|copy| origin(cx, copy))
}

/// Whether the super namespace has ever been ready, and so may hold copies.
pub fn was_set_up(cx: &Context, namespace: &str) -> bool {
    peek(cx, namespace).and_then(|copy| origin(cx, &copy)).is_some_and(|origin| !origin.ready.is_empty())
}

/// This key's super namespace, once new copies may go into it.
pub fn ready(job: &Job) -> Result<Rc<Object>> {
    job.require_current(job.cx.caches.in_super(Kind::NAMESPACE))?;
    peek_ready(&job.cx, &job.key.namespace).ok_or_else(|| job.wait_for(&key(&job.key.namespace)))
}

/// The cached super namespace, if new copies may go into it.
pub fn peek_ready(cx: &Context, namespace: &str) -> Option<Rc<Object>> {
    let is_ready = |copy: &Rc<Object>| Marks::of(copy).annotations.ready == cx.settings.set_up.fingerprint;
    peek(cx, namespace).filter(|copy| !copy.deleting && is_ready(copy))
}

/// Asks the super cluster whether this key's super namespace exists and has ever been ready.
pub(in crate::sync) async fn is_usable(job: &Job) -> Result<bool> {
    let live = job.cx.super_.get(Kind::NAMESPACE, "", &job.super_namespace()).await?;
    Ok(live.is_some_and(|live| !Marks::of(&live).annotations.ready.is_empty()))
}

/// Has the set-up gone over again soon.
pub fn recheck(cx: &Context, namespace: &Arc<str>) {
    if cx.is_leading() {
        set_suspect(cx, namespace, true);
        cx.queue.add_at(key(namespace), Instant::now() + RECHECK_DELAY, Priority::Fresh);
    }
}

/// Returns whether it was suspect.
pub fn set_suspect(cx: &Context, namespace: &Arc<str>, is_suspect: bool) -> bool {
    let mut suspects = cx.state.suspects.borrow_mut();
    if is_suspect { !suspects.insert(namespace.clone()) } else { suspects.remove(namespace) }
}

/// Somebody may have deleted the binding or the pods' account, and neither is watched.
pub(in crate::sync) fn recheck_after(job: &Job, error: &Error) {
    let Some(error) = error.api().filter(|error| error.is_answer_of(Side::Super)) else { return };
    if !job.key.namespace.is_empty() && (error.is_unauthorized() || error.to_string().contains(names::POD_ACCOUNT)) {
        recheck(&job.cx, &job.key.namespace);
    }
}
