//! A claim's life. [`data::step`] and [`decide`] name the next step.

use super::decide::{self, DATA, FirstCopy};
use super::kept::{self, Holder};
use super::state::Claims;
use super::{binding, mounts, stand_in, translate};
use crate::api::{Kind, Object};
use crate::engine::{Change, Flow, Source};
use crate::kinds::node;
use crate::sync::data::{self, Original, Step};
use crate::sync::down::{self, Pair};
use crate::sync::inspect::Fit;
use crate::sync::slot::{self, OurCopy, Slot};
use crate::sync::write::{self, Part};
use crate::sync::{Context, Error, Job, Result, Seen, both, proof, report, super_namespace};
use crate::translate::Desired;
use crate::translate::event::Reason;
use crate::translate::json::{at, put};
use crate::translate::marks::Marks;
use crate::translate::pieces::Splitting;
use serde_json::Value;
use std::rc::Rc;

pub fn copy_changed(claims: &Claims, cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    let (ended, key) = (claims.ended_empty.get(cx), seen.key(Flow::Down));
    let is_empty = || change.object.value().is_ok_and(|copy| translate::volume_name(&copy).is_empty());
    // Only the watch tells how an object ended.
    match change.source == Source::Watch && change.new.is_none() && cx.is_leading() && is_empty() {
        true => ended.borrow_mut().insert(key, Marks::of(change.object).annotations.uid),
        false => ended.borrow_mut().remove(&key),
    };
}

pub async fn reconcile(claims: &Claims, job: &Job) -> Result {
    let original = job.original().await?;
    let value = original.as_ref().map(|original| original.value()).transpose()?.unwrap_or_default();
    let facts =
        original.as_ref().map(|it| Original { uid: &it.uid, deleting: it.deleting, in_use: decide::is_in_use(&value) });
    if facts.is_none_or(|facts| facts.deleting) {
        claims.ended_empty.get(&job.cx).borrow_mut().remove(&job.key);
    }
    let slot = data::slot_for(job, facts).await?;
    match (data::step(facts, slot.occupant()), original, slot) {
        (Step::Release, Some(original), _) => release(claims, job, &original, &value).await,
        (Step::Follow, Some(_), Slot::Ours(copy)) if decide::is_displaced(&value, &copy.object.value()?) => {
            displaced(claims, job, &copy).await
        }
        (Step::Follow, Some(original), Slot::Ours(copy)) => {
            follow(claims, job, Pair { original, value, copy: Some(copy) }).await
        }
        (Step::Create, ..) => provide(claims, job, None).await,
        (Step::Orphan, _, Slot::Ours(copy)) if proof::delete_orphan(job, &copy).await? => {
            keep(claims, job, &copy, None).await
        }
        (step @ (Step::Blocked | Step::Nothing), original, slot) => {
            data::tidy(job, &DATA, step, original.as_deref(), &slot).await
        }
        _ => Ok(()),
    }
}

/// The tenant shows the claim with another volume than its copy stands behind.
async fn displaced(claims: &Claims, job: &Job, copy: &OurCopy) -> Result {
    if copy.object.deleting {
        return Ok(());
    }
    let claim = job.live_original().await?.filter(|live| *live.uid == copy.of).map(|live| live.value()).transpose()?;
    let value = copy.object.value()?;
    let claim = claim.filter(|claim| decide::is_displaced(claim, &value)).ok_or(Error::Behind("the tenant's cache"))?;
    keep(claims, job, copy, Some(&claim)).await
}

/// For a copy that has no claim's data any more. `claim` is the one that it was made for, if that still exists.
async fn keep(claims: &Claims, job: &Job, copy: &OurCopy, claim: Option<&Value>) -> Result {
    let holder = Holder::new(&job.key.namespace, copy.object.clone())?;
    let Some(holder) = holder.dispose(job, claim).await? else { return Ok(()) };
    let reported = match translate::is_retained(&holder.value) {
        true => {
            let volume = translate::stand_in_behind(&holder.value);
            let message = format!("The tenant has retained this data as its volume {volume}");
            data::tell_operator(job, &DATA, copy, &message).await
        }
        false => data::ask_operator(job, &DATA, copy).await,
    };
    let has_successor = job.original().await?.is_some();
    both(reported, if has_successor { provide(claims, job, Some(holder)).await } else { Ok(()) })
}

/// Gives a copy to a claim that has none. `in_the_way` is the kept copy that has its name.
async fn provide(claims: &Claims, job: &Job, in_the_way: Option<Holder>) -> Result {
    // A cache that is behind could show a claim as new that has had data since.
    let Some(original) = job.live_original().await?.filter(|live| !live.deleting) else { return Ok(()) };
    let value = original.value()?;
    if value["metadata"]["annotations"][translate::AWAITS].is_string() {
        let message = "The claim waits for the volume that the operator is handing to it with `syncer adopt --from`";
        report::event(job, &original, Reason::WaitingForDependency, message).await;
        return Ok(());
    }
    if translate::volume_name(&value).is_empty() && binding::awaited_volume(claims, job, &value)?.is_some() {
        if mounts::has_pod(claims, job)? {
            binding::bind_for_pod(claims, job, &value, None).await?;
        }
        return Err(Error::Waiting);
    }
    let volume = job.cx.tenant.get(Kind::VOLUME, "", &translate::stand_in_name(&value)).await?;
    let volume = volume.filter(|volume| Marks::of(volume).belong_to(&job.cx.rules.tenant));
    let stand_in = volume.as_ref().map(Object::value).transpose()?;
    let source = find_data(job, &original, &value, stand_in.as_ref()).await?;
    if let Some(Err(refusal)) = source.as_ref().map(|source| decide::admit_modes(&value, &source.value)) {
        report::event(job, &original, Reason::PolicyRefused, &refusal.0).await;
        return Ok(());
    }
    match (&source, &in_the_way) {
        (Some(source), Some(kept)) if kept.has_data_of(source) => {
            return kept.take_over(job, &original, &hold(job, &value).await?).await;
        }
        (_, Some(kept)) if !translate::is_retained(&kept.value) => {
            data::tell_successor(job, &DATA, &original).await;
            return Ok(());
        }
        _ => {}
    }
    let was_empty = claims.ended_empty.get(&job.cx).borrow().get(&job.key).is_some_and(|uid| **uid == *original.uid);
    match decide::first_copy(&job.cx.rules.policy, &value, stand_in.as_ref(), was_empty) {
        FirstCopy::Lost if source.is_none() => return report_lost(job, &original, &value, volume).await,
        FirstCopy::Refused(refusal) if source.is_none() => {
            report::event(job, &original, Reason::PolicyRefused, &refusal.0).await;
            return Ok(());
        }
        _ => {}
    }
    match (source, in_the_way) {
        (_, Some(kept)) => kept.make_way(claims, job, &original).await,
        (Some(source), None) => source.start_move(job, &original, &hold(job, &value).await?).await,
        (None, None) => create(claims, job, original, &value).await,
    }
}

/// The kept copy whose data is this claim's to take. The tenant's binder has to have given it the stand-in: a
/// released volume waits for an administrator there as on any cluster.
async fn find_data(job: &Job, original: &Object, claim: &Value, stand_in: Option<&Value>) -> Result<Option<Holder>> {
    let Some(stand_in) = stand_in else { return Ok(None) };
    if stand_in["spec"]["claimRef"]["uid"] != *original.uid {
        if !translate::has_picked(claim) {
            return Ok(None);
        }
        let message =
            "The claim waits to be bound to the volume that it names. If that is Released, remove its claimRef";
        report::event(job, original, Reason::WaitingForDependency, message).await;
        // A change to the stand-in wakes the claim that it then names.
        return Err(Error::Waiting);
    }
    let holders = kept::behind(job, &translate::stand_in_name(claim), None).await?;
    for holder in &holders {
        if !holder.is_abandoned(&job.cx).await? {
            slot::require_no_copy(job, &original.uid).await?;
            let message = "The claim names a volume whose data another claim still has";
            report::event(job, original, Reason::PolicyRefused, message).await;
            return Err(job.wait_for(&holder.key()));
        }
    }
    match kept::latest(&holders) {
        // A restore has taken the copy back to before it was bound. Its binding wakes this claim.
        None if !holders.is_empty() => Err(Error::Waiting),
        latest => Ok(latest.cloned()),
    }
}

/// The finalizer comes before any copy. Returns the claim as it then is.
async fn hold(job: &Job, claim: &Value) -> Result<Value> {
    super_namespace::ready(job)?;
    data::set_finalizer(job, DATA.finalizer, claim, true).await
}

async fn create(claims: &Claims, job: &Job, original: Object, value: &Value) -> Result {
    let is_clone = (DATA.source)(value).is_some_and(|(kind, _)| kind == Kind::CLAIM);
    let fit = if is_clone { decide::fit } else { |_: &Value, _: &Value| Fit::Settled };
    data::require_own_source(job, &DATA, &original, value, fit).await?;
    let value = hold(job, value).await?;
    let mut desired = desired(job, &value, &Value::Null);
    // A pod without a node outlasts its claim, and mounts the next of that name without passing its gate again.
    if !mounts::has_pod(claims, job)? {
        put(at(&mut desired.copy, "metadata/annotations"), translate::UNUSED, "true".into());
    }
    let pair = Pair { original: Rc::new(original), value, copy: None };
    down::send(job, &pair, &desired, Splitting::LOOSE).await.map(drop)
}

async fn follow(claims: &Claims, job: &Job, mut pair: Pair) -> Result {
    if !pair.original.deleting {
        pair.value = data::set_finalizer(job, DATA.finalizer, &pair.value, true).await?;
    }
    let live = pair.copy_value()?.unwrap_or_default();
    if translate::volume_name(&pair.value).is_empty() && !pair.original.deleting && mounts::has_pod(claims, job)? {
        // Its write wakes this key again.
        binding::bind_for_pod(claims, job, &pair.value, Some(&live)).await?;
    }
    if job.cx.rules.nodes.tenant_schedules && translate::is_node_declined(&pair.value, &live) {
        let unselected = translate::without_selected_node(&pair.value);
        pair.value = write::replace(job.originals(Kind::CLAIM), Part::Body, &unselected).await?.value()?;
    }
    let mut wish = translate::at_least_as_large(&pair.value, &live);
    if let Err(refusal) = translate::admit_attributes(&job.cx.rules.policy, &wish, &live) {
        report::event(job, &pair.original, Reason::PolicyRefused, &refusal.0).await;
        wish = translate::with_attributes_of(&wish, &live);
    }
    let sent = down::send(job, &pair, &desired(job, &wish, &live), Splitting::LOOSE).await;
    let copy = sent.as_ref().unwrap_or(&live);
    let up =
        if copy["status"]["phase"] == "Bound" { stand_in::show_bound(job, &pair.value, copy).await } else { Ok(()) };
    let moved = match &pair.copy {
        Some(own) => kept::finish_move(claims, job, &Holder::new(&job.key.namespace, own.object.clone())?).await,
        None => Ok(()),
    };
    both(sent.map(drop), both(up, moved))
}

/// No volume is made on a node that the tenant may not use. A choice that has been sent stands.
fn desired(job: &Job, claim: &Value, copy: &Value) -> Desired {
    let is_new = |name: &&str| job.cx.rules.nodes.tenant_schedules && translate::selected_node(copy) != Some(name);
    match translate::selected_node(claim).filter(is_new).filter(|name| !node::is_open(&job.cx, name)) {
        Some(name) => {
            node::wait_for_change(job, name);
            translate::desired(&job.cx.rules, &translate::without_selected_node(claim), copy)
        }
        None => translate::desired(&job.cx.rules, claim, copy),
    }
}

/// The claim is being deleted and no pod uses it.
async fn release(claims: &Claims, job: &Job, original: &Object, value: &Value) -> Result {
    if !data::has_finalizer(value, DATA.finalizer) {
        return Ok(());
    }
    if let Some(copy) = slot::live_copy(job, &original.uid).await?.filter(|copy| !copy.deleting)
        && let Some(kept) = Holder::new(&job.key.namespace, Rc::new(copy))?.dispose(job, Some(value)).await?
        && translate::is_retained(&kept.value)
    {
        let message = "The volume's reclaim policy is Retain, so the data is kept for the volume's next claim";
        report::event(job, original, Reason::ClaimKept, message).await;
        // It only saves room, so it does not hold up the deletion: the next claim would gather the copies too.
        if let Err(error) = kept::finish_move(claims, job, &kept).await {
            tracing::debug!(error = error.to_string(), "leaving a move unfinished");
        }
        if mounts::has_pod(claims, job)? {
            kept.make_way(claims, job, original).await?;
        }
    }
    data::set_finalizer(job, DATA.finalizer, value, false).await.map(drop)
}

/// Without its volume the tenant's binder marks the claim `Lost`.
async fn report_lost(job: &Job, original: &Object, value: &Value, stand_in: Option<Object>) -> Result {
    slot::require_no_copy(job, &original.uid).await?;
    job.cx.pairing.confirm_both().await?;
    let message = "The claim's volume is gone from the super cluster; a new claim gets a new, empty one";
    report::event(job, original, Reason::ClaimLost, message).await;
    // Until the claim names it, the stand-in is the only record that it has had a volume.
    let is_its_own = |volume: &Object| volume.value().is_ok_and(|it| it["spec"]["claimRef"]["uid"] == *original.uid);
    kept::remove_stand_in(job, stand_in.filter(|it| is_its_own(it) && !translate::volume_name(value).is_empty())).await
}
