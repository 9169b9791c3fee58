//! The next step in a pod's life, from the facts about it and its copy.

use crate::api::Object;
use crate::translate::json::text;
use crate::translate::pod::status;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Longer than a restart or a change of leader takes.
const NEW_FOR: SignedDuration = SignedDuration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Birth {
    creation_timestamp: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    status: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Option<IgnoredAny>,
}

/// Just created, and with nothing reported yet. This rests on two clocks, so only speed may depend on it.
pub fn is_new(pod: &Object, now: Timestamp) -> bool {
    let born = pod.metadata::<Birth>().creation_timestamp.parse();
    born.is_ok_and(|born| now.duration_since(born) < NEW_FOR) && pod.view::<Progress>().status.conditions.is_none()
}

/// What matters about a pod, original or copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// Its grace period, if it is being deleted.
    grace: Option<i64>,
    node: Option<&'a str>,
    started: bool,
    finished: bool,
}

impl<'a> Facts<'a> {
    pub fn of(pod: &'a Value) -> Self {
        let metadata = &pod["metadata"];
        Self {
            grace: metadata["deletionTimestamp"]
                .as_str()
                .map(|_| metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0)),
            node: Some(text(&pod["spec"]["nodeName"])).filter(|node| !node.is_empty()),
            started: status::has_started(pod),
            finished: status::is_finished(pod),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Create,
    /// Send changes down, bind, and bring the status up.
    Follow,
    /// The tenant is deleting the pod: pass on its grace period, if that is news, and keep the status coming.
    Stop {
        grace: Option<i64>,
    },
    /// The tenant is deleting the pod and its copy is gone: report the end, and let it go.
    Release,
    /// The super cluster is deleting the copy.
    Evict {
        grace: i64,
    },
    /// The copy of a started pod has vanished, or is being forced out.
    Lost,
    /// The pod is bound to another node than its copy.
    Misplaced,
}

pub fn without_copy(pod: &Facts<'_>) -> Step {
    match pod {
        // Only finalizers hold it now.
        Facts { grace: Some(0), finished: true, .. } => Step::Nothing,
        Facts { grace: Some(_), .. } => Step::Release,
        Facts { finished: true, .. } => Step::Nothing,
        // A second copy would run its containers again, with the first one's volumes gone.
        Facts { started: true, .. } => Step::Lost,
        Facts { .. } => Step::Create,
    }
}

pub fn with_copy(pod: &Facts<'_>, copy: &Facts<'_>) -> Step {
    let on_same_node = pod.node.is_some() && pod.node == copy.node;
    match (pod.grace, copy.grace) {
        (Some(grace), passed_on) => {
            Step::Stop { grace: passed_on.is_none_or(|passed_on| grace < passed_on).then_some(grace) }
        }
        // Cleaning up finished pods there is no reason to lose their record here.
        (None, Some(_)) if pod.finished => Step::Nothing,
        // It is about to vanish, and the end must not depend on whether this moment was seen.
        (None, Some(0)) if pod.started => Step::Lost,
        // At zero the pod would vanish before its copy.
        (None, Some(grace)) if pod.started || on_same_node => Step::Evict { grace: grace.max(1) },
        // The tenant has seen nothing of this copy, so another can follow it.
        (None, Some(_)) => Step::Nothing,
        (None, None) if pod.node.is_some() && copy.node.is_some() && !on_same_node => Step::Misplaced,
        (None, None) => Step::Follow,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Facts<'static> = Facts { grace: None, node: None, started: false, finished: false };
    const RUNNING: Facts<'static> = Facts { node: Some("a"), started: true, ..NEW };
    const FINISHED: Facts<'static> = Facts { finished: true, ..RUNNING };

    fn deleting(grace: i64, pod: Facts<'static>) -> Facts<'static> {
        Facts { grace: Some(grace), ..pod }
    }

    #[test]
    fn a_pod_is_new_until_it_has_a_condition_or_has_waited() {
        let new = |created: &str, status: Value| {
            let pod = serde_json::json!({"metadata": {"creationTimestamp": created}, "status": status});
            is_new(&Object::parse(&pod.to_string()).unwrap(), "2026-01-01T00:01:00Z".parse().unwrap())
        };
        let [pending, scheduled] =
            [r#"{"phase":"Pending"}"#, r#"{"conditions":[{}]}"#].map(|it| it.parse::<Value>().unwrap());
        assert!(new("2026-01-01T00:00:55Z", pending.clone()));
        assert!(!new("2026-01-01T00:00:55Z", scheduled));
        for created in ["2026-01-01T00:00:00Z", "-009999-01-03T00:00:00Z", "soon"] {
            assert!(!new(created, pending.clone()), "{created}");
        }
    }

    #[test]
    fn only_a_pod_that_never_started_gets_a_copy() {
        assert_eq!(without_copy(&NEW), Step::Create);
        assert_eq!(without_copy(&Facts { node: Some("preset"), ..NEW }), Step::Create);
        assert_eq!(without_copy(&RUNNING), Step::Lost);
        assert_eq!(without_copy(&FINISHED), Step::Nothing);
        assert_eq!(without_copy(&deleting(30, NEW)), Step::Release);
        assert_eq!(without_copy(&deleting(0, RUNNING)), Step::Release);
        assert_eq!(without_copy(&deleting(0, FINISHED)), Step::Nothing);
    }

    #[test]
    fn a_grace_period_goes_down_only_when_it_is_shorter() {
        assert_eq!(with_copy(&deleting(30, RUNNING), &RUNNING), Step::Stop { grace: Some(30) });
        assert_eq!(with_copy(&deleting(5, RUNNING), &deleting(30, RUNNING)), Step::Stop { grace: Some(5) });
        assert_eq!(with_copy(&deleting(30, RUNNING), &deleting(30, RUNNING)), Step::Stop { grace: None });
    }

    #[test]
    fn the_super_cluster_can_end_a_pod_that_it_runs() {
        assert_eq!(with_copy(&RUNNING, &deleting(0, RUNNING)), Step::Lost);
        assert_eq!(with_copy(&RUNNING, &deleting(30, RUNNING)), Step::Evict { grace: 30 });
        assert_eq!(with_copy(&Facts { started: false, ..RUNNING }, &deleting(0, RUNNING)), Step::Evict { grace: 1 });
        assert_eq!(with_copy(&NEW, &deleting(30, RUNNING)), Step::Nothing);
        assert_eq!(with_copy(&FINISHED, &deleting(0, FINISHED)), Step::Nothing);
        assert_eq!(with_copy(&Facts { node: Some("b"), ..NEW }, &RUNNING), Step::Misplaced);
        assert_eq!(with_copy(&NEW, &RUNNING), Step::Follow);
    }
}
