//! The invariants of a platform's features, over the super cluster's history.

use std::collections::BTreeMap;

use serde_json::Value;

use super::workload::{CAME_UP, MOST_PODS, POLICY, SHARED, number};
use crate::kinds::{Kind, NETWORK_POLICY, POD, SECRET};
use crate::objects::{annotation, name, revision, text};
use crate::rig::TENANT_LABEL;
use crate::watch::{Action, Change};

/// Gives the number of pods' births that were checked.
pub fn check(mut history: Vec<(Kind, Change)>) -> Result<usize, String> {
    history.sort_by_key(|(_, change)| revision(&change.object));
    let (mut state, mut births) = (BTreeMap::<(&str, &str, &str), &Value>::new(), 0);
    for (kind, Change { action, object, .. }) in &history {
        let namespace = text(&object["metadata"]["namespace"]);
        let key = (kind.plural, namespace, name(object));
        let is_birth =
            if *action == Action::Deleted { state.remove(&key).is_none() } else { state.insert(key, object).is_none() };
        if *kind == SECRET && name(object) == CAME_UP && object["metadata"]["labels"][TENANT_LABEL].is_string() {
            return Err(format!("what had come up went down again: {object}"));
        }
        if *kind != POD || !is_birth {
            continue;
        }
        births += 1;
        if state.keys().filter(|(plural, ..)| *plural == POD.plural).count() > MOST_PODS {
            return Err(format!("the quota was exceeded by {object}"));
        }
        let policy = format!("syncer.internal.moved.{POLICY}");
        for (kind, copy, written_before) in [(NETWORK_POLICY, &*policy, POLICY), (SECRET, SHARED, SHARED)] {
            let (held, due) = (
                state.get(&(kind.plural, namespace, copy)).map_or(0, |it| number(it)),
                annotation(object, written_before),
            );
            if due.is_some_and(|due| held < due.parse().expect("a number")) {
                return Err(format!("a pod overtook the {} {copy}, which was at {held}: {object}", kind.name));
            }
        }
        if annotation(object, POLICY).is_some() && object["metadata"]["labels"]["syncer.internal/isolated"] != "ingress"
        {
            return Err(format!("a pod was born outside its policy: {object}"));
        }
    }
    Ok(births)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::merged;
    use serde_json::json;

    fn history(objects: impl IntoIterator<Item = (Kind, Value)>) -> Vec<(Kind, Change)> {
        let change = |(index, (kind, object)): (usize, (Kind, Value))| {
            let object = merged(object, json!({"metadata": {"resourceVersion": (index + 1).to_string()}}));
            (kind, Change { action: Action::Added, object, at: std::time::Instant::now() })
        };
        objects.into_iter().enumerate().map(change).collect()
    }

    #[test]
    fn each_invariant_can_be_broken() {
        let pod = |name: usize, annotations: Value| {
            (POD, json!({"metadata": {"name": name.to_string(), "annotations": annotations}}))
        };
        let shared = || (SECRET, json!({"metadata": {"name": SHARED}, "data": {"version": "Mg=="}}));
        assert_eq!(check(history([shared(), pod(0, json!({SHARED: "2"}))])), Ok(1));
        let looped = (SECRET, json!({"metadata": {"name": CAME_UP, "labels": {TENANT_LABEL: "one"}}}));
        for (broken, why) in [
            (history([pod(0, json!({SHARED: "2"})), shared()]), "overtook the Secret"),
            (history([pod(0, json!({POLICY: "1"}))]), "overtook the NetworkPolicy"),
            (history([pod(0, json!({POLICY: "0"}))]), "outside its policy"),
            (history((0..=MOST_PODS).map(|name| pod(name, json!({})))), "quota"),
            (history([looped]), "went down again"),
        ] {
            assert!(check(broken).unwrap_err().contains(why), "{why}");
        }
    }
}
