//! What a pod's own status says while it, or one of its ephemeral containers, has no copy.

use crate::translate::event::Reason;
use crate::translate::json::{array, at, find, items, text};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Where a plain cluster says why a pod waits.
const SCHEDULED: &str = "PodScheduled";
/// For a pod whose `PodScheduled` is a scheduler's, a gate's or a binding's.
const COPIED: &str = "syncer.internal/Copied";

fn reason_of(condition: &Value) -> Option<Reason> {
    let is_candidate = condition["status"] == "False" && matches!(text(&condition["type"]), SCHEDULED | COPIED);
    is_candidate.then(|| Reason::named(text(&condition["reason"]))).flatten()
}

/// Whether [`show`] has written this condition.
pub fn is_ours(condition: &Value) -> bool {
    reason_of(condition).is_some()
}

/// The reason and message that [`show`] has written.
pub fn shown(pod: &Value) -> Option<(Reason, &str)> {
    items(&pod["status"]["conditions"]).iter().find_map(|it| Some((reason_of(it)?, text(&it["message"]))))
}

/// The pod with a condition that says why it has no copy.
pub fn show(pod: &Value, reason: Reason, message: &str, now: Timestamp) -> Value {
    let mut next = pod.clone();
    if shown(pod) == Some((reason, message)) {
        return next;
    }
    let conditions = array(at(&mut next, "status/conditions"));
    let since = conditions.iter().find(|it| is_ours(it)).map(|ours| ours["lastTransitionTime"].clone());
    conditions.retain(|condition| !is_ours(condition) && condition["type"] != COPIED);
    let is_taken = conditions.iter().any(|condition| condition["type"] == SCHEDULED);
    conditions.push(json!({
        "type": if is_taken { COPIED } else { SCHEDULED },
        "status": "False",
        "reason": format!("{reason:?}"),
        "message": message,
        "lastTransitionTime": since.unwrap_or_else(|| format!("{now:.0}").into()),
    }));
    next
}

/// The pod with a status for each of these refused ephemeral containers. One that has a status keeps its words,
/// since each write wakes the pod, and a webhook may never say the same thing twice.
pub fn show_containers(pod: &Value, refused: &[(String, String)]) -> Value {
    let mut next = pod.clone();
    for (name, message) in refused {
        let name = Value::from(name.as_str());
        if find(&pod["status"]["ephemeralContainerStatuses"], "name", &name).is_none() {
            let image = find(&pod["spec"]["ephemeralContainers"], "name", &name).map_or("", |it| text(&it["image"]));
            let waiting = json!({"reason": "CreateContainerConfigError", "message": message});
            array(at(&mut next, "status/ephemeralContainerStatuses")).push(json!({
                "name": name, "image": image, "imageID": "", "ready": false, "restartCount": 0,
                "state": {"waiting": waiting}, "lastState": {},
            }));
        }
    }
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_replaces_the_last_and_leaves_a_schedulers_condition_alone() {
        let at_second = |second: i64| Timestamp::from_second(second).unwrap();
        let theirs = json!({"type": SCHEDULED, "status": "False", "reason": "SchedulingGated"});
        for (others, kind) in [(vec![], SCHEDULED), (vec![theirs], COPIED)] {
            let first = show(&json!({"status": {"conditions": others}}), Reason::WaitingForToken, "a", at_second(0));
            let second = show(&first, Reason::CopyRefused, "b", at_second(9));
            let (last, rest) = items(&second["status"]["conditions"]).split_last().unwrap();
            assert_eq!((rest, text(&last["type"])), (&others[..], kind));
            assert_eq!(last["lastTransitionTime"], "1970-01-01T00:00:00Z");
            assert_eq!(shown(&second), Some((Reason::CopyRefused, "b")));
            assert_eq!(show(&second, Reason::CopyRefused, "b", at_second(99)), second);
        }
    }
}
