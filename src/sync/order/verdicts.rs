//! The verdicts that runs have given.

use super::verdict::{Verdict, is_timely};
use crate::api::kubeconfig::Side;
use crate::engine::Key;
use crate::sync::error::Error;
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::Instant;

impl Verdict {
    /// The verdict of a run that ended in `error`. One that only needs another go says nothing yet.
    pub fn of_failure(error: &Error, is_token: Option<bool>, cause: impl FnOnce() -> String) -> Option<Self> {
        let is_final = match error {
            Error::Waiting | Error::Behind(_) => return None,
            Error::Api(error) if error.is_stale() => return None,
            Error::Api(error) => error.is_refusal() && error.is_answer_of(Side::Super),
            Error::StillRefused | Error::Unreadable | Error::WrongPairing => false,
        };
        Some(Self::Failed { is_token, is_final, cause: cause() })
    }
}

/// The last verdict on each key, with the time at which its run started.
#[derive(Default)]
pub struct Verdicts(HashMap<Key, (Instant, Verdict)>);

impl Verdicts {
    pub fn give(&mut self, key: &Key, started: Instant, verdict: Verdict) {
        self.0.insert(key.clone(), (started, verdict));
    }

    /// The verdict that holds for a pod which was `seen` then.
    pub fn since(&self, key: &Key, seen: Instant) -> Option<&Verdict> {
        self.0.get(key).filter(|(started, _)| is_timely(*started, seen)).map(|(_, verdict)| verdict)
    }

    /// Whether a pod may be waiting on the strength of the last verdict, which the next run must then replace.
    pub fn is_provisional(&self, key: &Key) -> bool {
        matches!(self.0.get(key), Some((_, Verdict::Unfilled | Verdict::Failed { .. })))
    }

    pub fn withdraw(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// Losing a verdict costs another read and nothing else.
    pub fn forget_older_than(&mut self, age: Duration, now: Instant) {
        self.0.retain(|_, (started, _)| now.duration_since(*started) < age);
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{self, Kind};
    use proptest::prelude::*;

    #[test]
    fn only_the_super_clusters_own_refusal_is_final() {
        let finality = |error: Error| match Verdict::of_failure(&error, None, String::new) {
            Some(Verdict::Failed { is_final, .. }) => Some(is_final),
            _ => None,
        };
        let answer = |side, code, body| Error::Api(api::Error::example(side, code, body));
        let status = r#"{"kind": "Status"}"#;
        assert_eq!(finality(answer(Side::Super, 403, status)), Some(true));
        for passing in
            [answer(Side::Super, 403, ""), answer(Side::Super, 500, status), answer(Side::Tenant, 403, status)]
        {
            assert_eq!(finality(passing), Some(false));
        }
        for again in [Error::Waiting, Error::Behind(""), answer(Side::Super, 409, status)] {
            assert_eq!(finality(again), None);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Each step is a run that starts at the next second, or the withdrawal of what it said.
        #[test]
        fn a_pod_gets_only_the_last_verdict_and_only_of_a_later_read(steps in prop::collection::vec(any::<bool>(), 0..8), seen in 0..10u64) {
            let (key, start, mut verdicts) = (Key::down(Kind::SECRET, "n", "s"), Instant::now(), Verdicts::default());
            let at = |second: u64| start + Duration::from_secs(second);
            let said = |second: u64| Verdict::Failed { is_token: None, is_final: false, cause: second.to_string() };
            for (second, is_run) in (1..).zip(&steps) {
                if *is_run { verdicts.give(&key, at(second), said(second)) } else { verdicts.withdraw(&key) }
            }
            let last = steps.len() as u64;
            let expected = (steps.last() == Some(&true) && last > seen).then(|| said(last));
            prop_assert_eq!(verdicts.since(&key, at(seen)), expected.as_ref());
            prop_assert_eq!(verdicts.is_provisional(&key), steps.last() == Some(&true));
            verdicts.forget_older_than(Duration::from_secs(1), at(last + 1));
            prop_assert_eq!(verdicts.since(&key, start), None);
        }
    }
}
