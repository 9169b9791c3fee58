//! Invariant 4: the syncer deletes nothing that lives, loses no claim's data, and stays in its namespaces.

use super::{Findings, Invariant, needs};
use crate::chaos::history::{History, Id, Position, Side, Step, Write, is_deleting, origin};
use crate::kinds::{CLAIM, NAMESPACE, NODE, POD, VOLUME};
use crate::objects::uid;

pub fn check(history: &History, findings: &mut Findings) {
    for write in &history.writes {
        findings.count("checked: the syncer's writes");
        let outcome = match write.target.side {
            Side::Super => within_bounds(history, write).and_then(|()| deletes_no_live_copy(history, write, findings)),
            Side::Tenant => deletes_no_original(history, write),
        };
        if let Err(what) = outcome {
            findings.violate(Invariant::NoHarm, &[&write.target], what);
        }
    }
    empty_substitutes(history, findings);
    foreign_data(history, findings);
}

fn within_bounds(history: &History, write: &Write) -> Result<(), &'static str> {
    let id = &write.target;
    if write.is_heartbeat() && id.name == format!("syncer-{}", history.tenant) {
        return Ok(());
    }
    let is_foreign = |id: &Id| {
        let steps = history.steps(id);
        !steps.is_empty() && !steps.iter().any(|step| history.is_marked(&step.object))
    };
    if history.tenant_namespace(id).is_none() || is_foreign(&id.sibling(NAMESPACE, &id.namespace)) {
        return Err("the syncer wrote outside the tenant's namespaces");
    }
    if write.succeeded() && is_foreign(id) { Err("the syncer changed an object that lacks its mark") } else { Ok(()) }
}

/// The step at which the object that a write has deleted began to end.
fn victim<'a>(history: &'a History, write: &Write) -> Result<Option<&'a Step>, &'static str> {
    if write.verb != "delete" || !write.succeeded() {
        return Ok(None);
    }
    let deleted = write.precondition.as_deref().ok_or("the syncer deleted it without a UID precondition")?;
    Ok(history.steps(&write.target).iter().find(|step| uid(&step.object) == deleted && step.is_ending()))
}

fn deletes_no_live_copy(history: &History, write: &Write, findings: &mut Findings) -> Result<(), &'static str> {
    let (id, Some(end)) = (&write.target, victim(history, write)?) else { return Ok(()) };
    findings.count("checked: deletions of copies");
    let life = history.original_steps(id, &end.object, history.horizon(end));
    if id.is(CLAIM) && !was_deleted(&life) {
        return Err("the syncer deleted the data of a claim that the tenant had not deleted");
    }
    let holds_data = |(claim, _): (&Id, _)| {
        let last = history.until(claim, end.position).last().filter(|_| claim.namespace == id.name);
        last.is_some_and(|last| {
            !last.is_ending() && !was_deleted(&history.original_steps(claim, &last.object, history.horizon(end)))
        })
    };
    if id.is(NAMESPACE) && history.of_kind(Side::Super, CLAIM).any(holds_data) {
        return Err("the syncer deleted a namespace with the data of a claim that the tenant had not deleted");
    }
    let must_be_replaced = |step: &&Step| end.object["immutable"] == true && step.object["data"] != end.object["data"];
    let lives = life.iter().all(|step| !step.is_ending()) && life.last().is_some_and(|step| !must_be_replaced(step));
    if lives { Err("the syncer deleted the copy of a live object") } else { Ok(()) }
}

/// Deleted by a user, and not lost in a restore.
fn was_deleted(life: &[&Step]) -> bool {
    life.iter().any(|step| is_deleting(&step.object) || step.gone && step.position.revision > 0)
}

fn deletes_no_original(history: &History, write: &Write) -> Result<(), &'static str> {
    let (id, Some(end)) = (&write.target, victim(history, write)?) else { return Ok(()) };
    if id.is(VOLUME) || id.is(NODE) {
        return Ok(());
    }
    let mut copies = history.steps(&history.copy_id(id)).iter().map(|step| &step.object);
    let lost_a_copy = copies.any(|copy| origin(copy) == uid(&end.object) && history.meddled.contains(uid(copy)));
    let last = history.steps(id).iter().rfind(|step| uid(&step.object) == uid(&end.object)).unwrap_or(end);
    let was_restored = last.position.era > end.position.era;
    // With no grace period it ends a deletion that has begun.
    let had_begun = end.object["metadata"]["deletionGracePeriodSeconds"] != 0 || end.at < write.at;
    if id.is(POD) && (write.grace == Some(0) && had_begun || lost_a_copy || was_restored) {
        return Ok(());
    }
    Err("the syncer deleted a tenant's object whose copy nobody had touched")
}

fn empty_substitutes(history: &History, findings: &mut Findings) {
    for (id, birth) in history.births(CLAIM) {
        findings.count("checked: claims' copies");
        let life = history.original_steps(id, &birth.object, Position::END);
        let era = history.horizon(birth).era;
        let had_data =
            |step: &&Step| step.position.era == era && step.at < birth.at && step.object["status"]["phase"] == "Bound";
        let is_earlier = |step: &Step| step.position < birth.position && origin(&step.object) == origin(&birth.object);
        if life.iter().any(had_data) && history.steps(id).iter().any(is_earlier) {
            findings.violate(Invariant::NoHarm, &[id], "a bound claim got a new, empty copy");
        }
    }
}

fn foreign_data(history: &History, findings: &mut Findings) {
    for (id, birth) in history.births(POD) {
        let horizon = history.horizon(birth);
        let Some(pod) = history.original_steps(id, &birth.object, horizon).first().copied() else { continue };
        for claim in needs::claims(&birth.object).map(|name| id.sibling(CLAIM, name)) {
            let Some(copy) = history.until(&claim, birth.position).last().and_then(Step::state) else { continue };
            let window = history.states(&history.original_id(&claim, copy), pod.position, horizon);
            if !window.iter().flatten().any(|original| uid(original) == origin(copy)) {
                findings.violate(Invariant::NoHarm, &[id, &claim], "it mounts the data of another claim of that name");
            }
        }
    }
}
