//! The next step in a pod's life, from the facts about it and its copy.

/// What matters about a pod, original or copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// Its grace period, if it is being deleted.
    pub grace: Option<i64>,
    pub node: Option<&'a str>,
    pub started: bool,
    pub finished: bool,
    pub has_finalizers: bool,
}

impl Facts<'_> {
    /// An API server deletes in two steps, and only another request makes up for a failure of the second.
    pub fn is_half_deleted(&self) -> bool {
        self.grace == Some(0) && !self.has_finalizers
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
    /// The tenant's scheduler has bound a pod whose copy is from before it had a say. The copy makes way for another.
    Replace,
    /// The pod has finished and its copy has not, as after a restore of the super cluster. The copy must not run.
    RemoveCopy,
    /// The pod has started on a node where its copy is not, as after such a restore.
    Displaced,
}

pub fn without_copy(pod: &Facts<'_>) -> Step {
    match pod {
        // Only finalizers hold it now.
        Facts { grace: Some(0), finished: true, has_finalizers: true, .. } => Step::Nothing,
        Facts { grace: Some(_), .. } => Step::Release,
        Facts { finished: true, .. } => Step::Nothing,
        // A second copy would run its containers again, with the first one's volumes gone.
        Facts { started: true, .. } => Step::Lost,
        Facts { .. } => Step::Create,
    }
}

pub fn with_copy(pod: &Facts<'_>, copy: &Facts<'_>, tenant_schedules: bool) -> Step {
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
        (None, None) if pod.finished && !copy.finished => Step::RemoveCopy,
        (None, None) if pod.finished && !on_same_node => Step::Nothing,
        (None, None) if pod.started && pod.node.is_some() && !on_same_node => Step::Displaced,
        (None, None) if tenant_schedules && pod.node.is_some() && !on_same_node => Step::Replace,
        (None, None) if pod.node.is_some() && copy.node.is_some() && !on_same_node => Step::Misplaced,
        (None, None) => Step::Follow,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Facts<'static> =
        Facts { grace: None, node: None, started: false, finished: false, has_finalizers: false };
    const RUNNING: Facts<'static> = Facts { node: Some("a"), started: true, ..NEW };
    const FINISHED: Facts<'static> = Facts { finished: true, ..RUNNING };

    fn deleting(grace: i64, pod: Facts<'static>) -> Facts<'static> {
        Facts { grace: Some(grace), ..pod }
    }

    fn with_copy(pod: &Facts<'_>, copy: &Facts<'_>) -> Step {
        super::with_copy(pod, copy, false)
    }

    #[test]
    fn the_tenants_own_scheduler_overrules_a_copy_that_it_has_not_seen_start() {
        let bound = Facts { node: Some("b"), ..NEW };
        for (pod, copy, step) in [
            (bound, NEW, Step::Replace),
            (bound, RUNNING, Step::Replace),
            (bound, deleting(30, RUNNING), Step::Nothing),
            (bound, bound, Step::Follow),
            (NEW, RUNNING, Step::Follow),
            (RUNNING, bound, Step::Displaced),
        ] {
            assert_eq!(super::with_copy(&pod, &copy, true), step, "{pod:?} {copy:?}");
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
    }

    #[test]
    fn a_deletion_is_finished_unless_a_finalizer_holds_it() {
        assert_eq!(without_copy(&deleting(0, FINISHED)), Step::Release);
        assert_eq!(without_copy(&deleting(0, Facts { has_finalizers: true, ..FINISHED })), Step::Nothing);
    }

    #[test]
    fn a_copy_that_has_gone_back_in_time_never_runs_again() {
        let elsewhere = Facts { node: Some("b"), ..NEW };
        for copy in [NEW, RUNNING, elsewhere] {
            assert_eq!(with_copy(&FINISHED, &copy), Step::RemoveCopy);
        }
        assert_eq!(with_copy(&FINISHED, &Facts { node: Some("b"), ..FINISHED }), Step::Nothing);
        assert_eq!([NEW, elsewhere].map(|copy| with_copy(&RUNNING, &copy)), [Step::Displaced, Step::Displaced]);
        assert_eq!(with_copy(&RUNNING, &Facts { started: false, ..RUNNING }), Step::Follow);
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
