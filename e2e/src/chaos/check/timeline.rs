//! The story of some names on both sides, for a person to read.

use std::fmt::Write as _;

use serde_json::Value;

use crate::chaos::history::{History, Id, Side, Step, VERSION, is_deleting, origin, value};
use crate::objects::{text, uid};

/// Every change of, write to and Event about these names, among the faults that hit processes.
pub fn timeline(history: &History, about: &[Id]) -> String {
    let mut ids: Vec<Id> = Vec::new();
    for id in about {
        let last = history.steps(id).last().filter(|step| history.is_copy(&step.object));
        let twin = match id.side {
            Side::Tenant => Some(history.copy_id(id)),
            Side::Super => last.map(|step| history.original_id(id, &step.object)),
        };
        ids.extend([Some(id.clone()), twin].into_iter().flatten());
    }
    ids.sort();
    ids.dedup();

    let mut lines = history.notes.clone();
    for id in &ids {
        lines.extend(history.steps(id).iter().map(|step| (step.at, format!("{id}: {}", describe(history, step)))));
    }
    for (at, id) in history.forced.iter().filter(|(_, id)| ids.contains(id)) {
        lines.push((*at, format!("  user: delete {id} by force")));
    }
    for write in history.writes.iter().filter(|write| ids.contains(&write.target)) {
        let grace = write.grace.map(|seconds| format!("grace={seconds}")).unwrap_or_default();
        let line = format!("  syncer: {} {} {}{grace} -> {}", write.verb, write.target, write.subresource, write.code);
        lines.push((write.at, line));
    }
    for (id, steps) in history.of_kind(Side::Tenant, crate::kinds::EVENT) {
        let Step { at, object: event, position, .. } = &steps[0];
        let is_subject =
            |subject: &Id| subject.namespace == id.namespace && event["involvedObject"]["name"] == subject.name;
        if position.revision > 0 && ids.iter().any(is_subject) {
            lines.push((*at, format!("  Event {}: {}", text(&event["reason"]), text(&event["message"]))));
        }
    }
    lines.sort_by_key(|(at, _)| *at);
    lines.iter().fold(String::new(), |mut all, (at, line)| {
        let _ = writeln!(all, "{:>8.3}s {line}", at.as_secs_f64());
        all
    })
}

fn describe(history: &History, step: &Step) -> String {
    let (object, short) = (&step.object, |uid: &str| uid.chars().take(6).collect::<String>());
    let facts = [
        Some(format!("r{}.{} uid={}", step.position.era, step.position.revision, short(uid(object)))),
        history.is_copy(object).then(|| format!("of={}", short(origin(object)))),
        value(object, VERSION).map(|version| format!("version={version}")),
        object.pointer("/spec/ingress/0/ports/0/port").map(|port| format!("port={port}")),
        object["metadata"]["labels"]["syncer.internal/isolated"].as_str().map(|ways| format!("isolated={ways}")),
        object.pointer("/spec/nodeName").and_then(Value::as_str).map(str::to_owned),
        object.pointer("/status/phase").and_then(Value::as_str).map(str::to_owned),
        object["metadata"].get("finalizers").map(Value::to_string),
        is_deleting(object).then(|| format!("deleting, grace={}", object["metadata"]["deletionGracePeriodSeconds"])),
        step.gone.then(|| "GONE".into()),
        (history.is_meddling(step) || step.is_ending() && history.meddled.contains(uid(object)))
            .then(|| "(the meddler)".into()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
