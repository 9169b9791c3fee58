//! A claim's life. [`data::step`] and [`decide`] name the next step.

use super::decide::{self, DATA, FirstCopy};
use super::{retained, stand_in, translate};
use crate::api::{Kind, Object, Write};
use crate::kinds::node;
use crate::sync::data::{self, Original, Step};
use crate::sync::down::{self, Pair};
use crate::sync::slot::{self, Slot};
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, both, pairing, report, super_namespace};
use crate::translate::Desired;
use crate::translate::event::Reason;
use crate::translate::json::text;
use crate::translate::marks::Marks;
use crate::translate::pieces::Seams;
use serde_json::{Value, json};
use std::rc::Rc;

pub async fn reconcile(job: &Job) -> Result {
    let original = job.original().await?;
    let value = original.as_ref().map(|original| original.value()).transpose()?.unwrap_or_default();
    let facts =
        original.as_ref().map(|it| Original { uid: &it.uid, deleting: it.deleting, in_use: decide::is_in_use(&value) });
    let slot = data::slot_for(job, facts).await?;
    let step = data::step(facts, slot.occupant());
    if let (Step::Create | Step::Orphan, Some(original)) = (step, original.as_ref().filter(|it| !it.deleting))
        && let Some(kept) = retained::find(job, original, &value).await?
        && (step == Step::Create || kept.has_name_of(&job.key))
    {
        super_namespace::ready(job)?;
        let value = data::set_finalizer(job, &DATA, &value, true).await?;
        return kept.hand_over(job, original, translate::desired(&job.cx.rules, &value).copy).await;
    }
    match (step, original, slot) {
        (Step::Release, Some(original), _) => release(job, &original, &value).await,
        (Step::Follow, Some(original), Slot::Ours(copy)) => {
            follow(job, Pair { original, value, copy: Some(copy) }).await
        }
        (Step::Create, ..) => create(job).await,
        (step, original, slot) => data::tidy(job, &DATA, step, original.as_deref(), &slot).await,
    }
}

async fn create(job: &Job) -> Result {
    // A cache that is behind could show a claim as new that has had data since.
    let Some(original) = job.live_original().await?.filter(|live| !live.deleting) else { return Ok(()) };
    let value = original.value()?;
    let stand_in = live_volume(job, &value).await?.filter(|volume| Marks::of(volume).belong_to(&job.cx.rules.tenant));
    let cached = stand_in.as_ref().and_then(|live| job.originals(Kind::VOLUME).peek("", &live.name));
    if translate::has_picked(&value) && stand_in.is_some() && cached.is_none() {
        return Err(Error::Behind("the cache of volumes"));
    }
    match decide::first_copy(
        &job.cx.rules.policy,
        &value,
        stand_in.as_ref().and_then(|volume| volume.value().ok()).as_ref(),
    ) {
        FirstCopy::Make => {}
        FirstCopy::Lost => return report_lost(job, &original, &value, stand_in).await,
        FirstCopy::Refused(refusal) => {
            report::event(job, &original, Reason::PolicyRefused, &refusal.0).await;
            return Ok(());
        }
    }
    super_namespace::ready(job)?;
    data::require_own_source(job, &DATA, &original, &value).await?;
    let value = data::set_finalizer(job, &DATA, &value, true).await?;
    let desired = desired(job, &value, &Value::Null);
    down::send(job, &Pair { original: Rc::new(original), value, copy: None }, &desired, Seams::LOOSE).await.map(drop)
}

async fn follow(job: &Job, mut pair: Pair) -> Result {
    if !pair.original.deleting {
        pair.value = data::set_finalizer(job, &DATA, &pair.value, true).await?;
    }
    let live = pair.copy_value()?.unwrap_or_default();
    if job.cx.rules.nodes.tenant_schedules && translate::is_node_declined(&pair.value, &live) {
        let claims = job.originals(Kind::CLAIM);
        pair.value =
            write::replace(claims, Part::Body, &translate::without_selected_node(&pair.value)).await?.value()?;
    }
    let sent =
        down::send(job, &pair, &desired(job, &translate::at_least_as_large(&pair.value, &live), &live), Seams::LOOSE)
            .await;
    let copy = sent.as_ref().unwrap_or(&live);
    let up =
        if copy["status"]["phase"] == "Bound" { stand_in::show_bound(job, &pair.value, copy).await } else { Ok(()) };
    let moved = retained::finish_move(job, &pair.original, &pair.value, copy).await;
    both(sent.map(drop), both(up, moved))
}

/// No volume is made on a node that the tenant may not use. A choice that has been sent stands.
fn desired(job: &Job, claim: &Value, copy: &Value) -> Desired {
    let is_new = |name: &&str| job.cx.rules.nodes.tenant_schedules && translate::selected_node(copy) != Some(name);
    match translate::selected_node(claim).filter(is_new).filter(|name| !node::is_open(&job.cx, name)) {
        Some(name) => {
            node::wait_for_change(job, name);
            translate::desired(&job.cx.rules, &translate::without_selected_node(claim))
        }
        None => translate::desired(&job.cx.rules, claim),
    }
}

/// The claim is being deleted and no pod uses it.
async fn release(job: &Job, original: &Object, value: &Value) -> Result {
    if !data::has_finalizer(value, DATA.finalizer) {
        return Ok(());
    }
    if let Some(copy) = slot::live_copy(job, &original.uid).await?.filter(|copy| !copy.deleting) {
        let volume = live_volume(job, value).await?.map(|volume| volume.value()).transpose()?;
        if decide::is_retained(volume.as_ref()) {
            let message =
                "The volume's reclaim policy is Retain, so the data is kept; a new claim that names the volume gets it";
            report::event(job, original, Reason::ClaimKept, message).await;
        } else {
            job.cx.super_.delete(Kind::CLAIM, &copy, None).await?;
        }
    }
    data::set_finalizer(job, &DATA, value, false).await.map(drop)
}

async fn live_volume(job: &Job, claim: &Value) -> Result<Option<Object>> {
    Ok(job.cx.tenant.get(Kind::VOLUME, "", &translate::stand_in_name(claim)).await?)
}

/// Without its volume the tenant's binder marks the claim `Lost`.
async fn report_lost(job: &Job, original: &Object, value: &Value, stand_in: Option<Object>) -> Result {
    slot::confirm_no_copy(job, &original.uid).await?;
    pairing::confirm_both(&job.cx).await?;
    report::event(
        job,
        original,
        Reason::ClaimLost,
        "The claim's volume is gone from the super cluster; a new claim gets a new, empty one",
    )
    .await;
    // Until the claim is bound, the stand-in is the only record that it has had a volume.
    if let Some(stand_in) = stand_in.filter(|_| !text(&value["spec"]["volumeName"]).is_empty()) {
        job.cx.tenant.delete(Kind::VOLUME, &stand_in, None).await?;
        let unprotected = json!({"metadata": {"uid": stand_in.uid, "finalizers": null}});
        job.cx.tenant.write(Kind::VOLUME, "", &stand_in.name, Write::Patch(&unprotected)).await?;
    }
    Ok(())
}
