//! The changes that Kubernetes allows on a live pod. Each starts from the live copy, so a webhook's additions stay.

use crate::translate::json::{array, at, each_mut, find, fingerprint, items, overlay, put, retain, take, text};
use crate::translate::sent::{self, Sent};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const LISTS: [&str; 2] = ["initContainers", "containers"];
/// These can change only while the pod has scheduling gates.
const WHILE_GATED: [&str; 2] = ["nodeSelector", "affinity"];
/// The prefix of the parts that only the `resize` subresource can change.
const SIZE: &str = "size/";

/// A fingerprint of each part of a copy that can change.
pub(super) fn parts(copy: &Value) -> BTreeMap<String, String> {
    let (spec, mut parts) = (&copy["spec"], BTreeMap::new());
    for container in LISTS.iter().flat_map(|list| items(&spec[list])) {
        let name = text(&container["name"]);
        parts.insert(format!("image/{name}"), fingerprint(&container["image"]));
        parts.insert(format!("{SIZE}{name}"), fingerprint(&json!([container["resources"], container["resizePolicy"]])));
    }
    parts.extend(spec.get("resources").map(|resources| (SIZE.to_owned(), fingerprint(resources))));
    for field in ["activeDeadlineSeconds", "tolerations"] {
        parts.extend(spec.get(field).map(|value| (field.to_owned(), fingerprint(value))));
    }
    for gate in items(&spec["schedulingGates"]) {
        parts.insert(format!("gate/{}", text(&gate["name"])), String::new());
        parts.extend(WHILE_GATED.map(|field| (field.to_owned(), fingerprint(&spec[field]))));
    }
    parts
}

/// Which parts differ between what was sent and what is wished.
struct Changes {
    before: BTreeMap<String, String>,
    now: BTreeMap<String, String>,
}

impl Changes {
    fn between(live: &Value, wish: &Value) -> Self {
        Self { before: Sent::of(live).parts, now: Sent::of(wish).parts }
    }

    fn has(&self, part: &str) -> bool {
        self.before.get(part) != self.now.get(part)
    }

    /// Edits each live container whose part of this prefix has changed.
    fn containers(&self, spec: &mut Value, wish: &Value, prefix: &str, edit: impl Fn(&mut Value, &Value)) {
        for list in LISTS {
            each_mut(spec, &format!("{list}/*"), &mut |container| {
                let changed = self.has(&format!("{prefix}{}", text(&container["name"])));
                if let Some(wished) = find(&wish["spec"][list], "name", &container["name"]).filter(|_| changed) {
                    edit(container, wished);
                }
            });
        }
    }
}

/// The body for the `resize` subresource, if the tenant has resized the pod.
pub fn resize(live: &Value, wish: &Value) -> Option<Value> {
    let changes = Changes::between(live, wish);
    changes.now.keys().find(|part| part.starts_with(SIZE) && changes.has(part))?;
    let mut next = live.clone();
    let spec = at(&mut next, "spec");
    changes.containers(spec, wish, SIZE, |container, wished| {
        // Laid over, since a LimitRange may have added bounds that cannot be removed.
        overlay(at(container, "resources"), &wished["resources"]);
        put(container, "resizePolicy", wished["resizePolicy"].clone());
    });
    if changes.has(SIZE) {
        overlay(at(spec, "resources"), &wish["spec"]["resources"]);
    }
    (next != *live).then_some(next)
}

/// The body of an ordinary update. Unless `resized`, it keeps on record that a resize is still due.
pub fn merge(live: &Value, wish: &Value, resized: bool) -> Value {
    let (changes, wished) = (Changes::between(live, wish), &wish["spec"]);
    let mut next = sent::merge_metadata(live, wish);
    let spec = at(&mut next, "spec");
    changes.containers(spec, wish, "image/", |container, wished| put(container, "image", wished["image"].clone()));
    // A deadline can only shrink, and the super cluster may have set a shorter one.
    let deadline = wished["activeDeadlineSeconds"].as_i64().filter(|_| changes.has("activeDeadlineSeconds"));
    if let Some(seconds) =
        deadline.filter(|seconds| spec["activeDeadlineSeconds"].as_i64().is_none_or(|set| *seconds < set))
    {
        put(spec, "activeDeadlineSeconds", seconds.into());
    }
    if changes.has("tolerations") {
        items(&wished["tolerations"])
            .iter()
            .for_each(|toleration| tolerate(array(at(spec, "tolerations")), toleration));
    }
    for field in WHILE_GATED.iter().filter(|_| !items(&live["spec"]["schedulingGates"]).is_empty()) {
        if changes.before.get(*field).is_some_and(|sent| *sent != fingerprint(&wished[field]))
            && !wished[field].is_null()
        {
            overlay(at(spec, field), &wished[field]);
        }
    }
    retain(spec, "schedulingGates", |gate| !changes.has(&format!("gate/{}", text(&gate["name"]))));

    if !resized {
        let mut record = Sent::of(&next);
        record.parts.retain(|part, _| !part.starts_with(SIZE));
        record.parts.extend(changes.before.into_iter().filter(|(part, _)| part.starts_with(SIZE)));
        record.record(&mut next);
    }
    next
}

/// A toleration can be added, or have its seconds changed.
fn tolerate(live: &mut Vec<Value>, wished: &Value) {
    let is_same =
        |known: &&mut Value| ["key", "operator", "value", "effect"].iter().all(|field| known[field] == wished[field]);
    match live.iter_mut().find(is_same) {
        Some(known) => put(known, "tolerationSeconds", wished["tolerationSeconds"].clone()),
        None => live.push(wished.clone()),
    }
}

/// The ephemeral containers of `pod`, original or wish, that the live copy lacks.
pub fn new_ephemeral_containers<'a>(live: &'a Value, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
    let known = &live["spec"]["ephemeralContainers"];
    items(&pod["spec"]["ephemeralContainers"])
        .iter()
        .filter(|container| find(known, "name", &container["name"]).is_none())
}

/// The body for the `ephemeralcontainers` subresource.
pub fn add_ephemeral_containers(live: &Value, wish: &Value) -> Value {
    let mut next = live.clone();
    array(at(&mut next, "spec/ephemeralContainers")).extend(new_ephemeral_containers(live, wish).cloned());
    next
}

/// The body that creates the copy.
pub fn initial(mut wish: Value) -> Value {
    take(at(&mut wish, "spec"), "ephemeralContainers");
    wish
}
