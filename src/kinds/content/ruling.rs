//! Whether one reference holds a pod, from what is known of it.

use crate::sync::Verdict;

/// A Secret or ConfigMap that the pod names.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// Of a read that started after the pod was seen.
    pub verdict: Option<&'a Verdict>,
    /// A container requires it where clients look for their token.
    pub at_token_path: bool,
    /// What the cache, or an earlier read, says. It counts only if the verdict does not tell.
    pub known_as_token: Option<bool>,
    /// `--dependency-timeout` has passed.
    pub is_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling<'a> {
    Pass,
    /// It does not exist, and is a token to come if the pod's ServiceAccount lists it.
    HoldIfAccountListsIt,
    HoldForUnfilledToken,
    /// With no time limit. `cause` is why the last attempt at its copy failed.
    HoldForToken {
        cause: Option<&'a str>,
    },
    HoldUntilDeadline {
        cause: Option<&'a str>,
    },
    /// The pod goes ahead, once it has been told so.
    OvertakeRefused {
        cause: &'a str,
    },
    OvertakeOverdue,
}

pub fn rule(facts: Facts<'_>) -> Ruling<'_> {
    let (read_as_token, is_final, cause) = match facts.verdict {
        Some(Verdict::Copied) => return Ruling::Pass,
        Some(Verdict::Absent) if facts.at_token_path => return Ruling::HoldIfAccountListsIt,
        Some(Verdict::Absent) => return Ruling::Pass,
        Some(Verdict::Unfilled) => return Ruling::HoldForUnfilledToken,
        Some(Verdict::Failed { is_token, is_final, cause }) => (*is_token, *is_final, Some(cause.as_str())),
        None => (None, false, None),
    };
    match cause {
        _ if read_as_token.or(facts.known_as_token).unwrap_or(facts.at_token_path) => Ruling::HoldForToken { cause },
        Some(cause) if is_final => Ruling::OvertakeRefused { cause },
        _ if facts.is_overdue => Ruling::OvertakeOverdue,
        _ => Ruling::HoldUntilDeadline { cause },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::option::of;
    use proptest::prelude::*;

    fn failed(is_token: Option<bool>, is_final: bool) -> Verdict {
        Verdict::Failed { is_token, is_final, cause: "why".into() }
    }

    fn verdicts() -> impl Strategy<Value = Option<Verdict>> {
        let failure = (of(any::<bool>()), any::<bool>()).prop_map(|(is_token, is_final)| failed(is_token, is_final));
        of(
            prop_oneof![1 => Just(Verdict::Copied), 1 => Just(Verdict::Absent), 1 => Just(Verdict::Unfilled), 4 => failure],
        )
    }

    fn lets_go(ruling: Ruling<'_>) -> bool {
        matches!(ruling, Ruling::Pass | Ruling::OvertakeRefused { .. } | Ruling::OvertakeOverdue)
    }

    #[test]
    fn the_read_outranks_the_cache_and_the_cache_the_mount_path() {
        let late = |verdict: Option<Verdict>, known_as_token, at_token_path| {
            lets_go(rule(Facts { verdict: verdict.as_ref(), at_token_path, known_as_token, is_overdue: true }))
        };
        assert!(late(Some(failed(Some(false), false)), Some(true), true));
        assert!(!late(Some(failed(Some(true), true)), Some(false), false));
        assert!(late(None, Some(false), true));
        assert!(!late(None, Some(true), false));
        assert!(!late(Some(failed(None, true)), None, true));
        assert!(late(None, None, false));
    }

    #[test]
    fn what_does_not_exist_holds_a_pod_only_at_the_token_path() {
        let facts = Facts {
            verdict: Some(&Verdict::Absent),
            at_token_path: false,
            known_as_token: Some(true),
            is_overdue: false,
        };
        assert_eq!(rule(facts), Ruling::Pass);
        assert_eq!(rule(Facts { at_token_path: true, is_overdue: true, ..facts }), Ruling::HoldIfAccountListsIt);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_token_is_never_overtaken(is_final: bool, at_token_path: bool, known_as_token: Option<bool>, is_overdue: bool) {
            for verdict in [Verdict::Unfilled, failed(Some(true), is_final)] {
                let facts = Facts { verdict: Some(&verdict), at_token_path, known_as_token, is_overdue };
                prop_assert!(!lets_go(rule(facts)));
            }
        }

        #[test]
        fn before_the_deadline_only_a_read_lets_a_pod_go(verdict in verdicts(), at_token_path: bool, known_as_token: Option<bool>) {
            let facts = Facts { verdict: verdict.as_ref(), at_token_path, known_as_token, is_overdue: false };
            let is_decisive = matches!(verdict, Some(Verdict::Copied | Verdict::Absent | Verdict::Failed { is_final: true, .. }));
            prop_assert!(is_decisive || !lets_go(rule(facts)));
        }

        #[test]
        fn after_the_deadline_nothing_else_strands_a_pod(verdict in verdicts()) {
            let is_token = matches!(verdict, Some(Verdict::Unfilled | Verdict::Failed { is_token: Some(true), .. }));
            let facts = Facts { verdict: verdict.as_ref(), at_token_path: false, known_as_token: Some(false), is_overdue: true };
            prop_assert_eq!(lets_go(rule(facts)), !is_token);
        }
    }
}
