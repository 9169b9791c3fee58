//! What the metrics show. A run adds only a count and a time; the rest is read from the caches when somebody asks.

use super::Syncer;
use crate::api::{Kind, Object};
use crate::engine::{Key, Outcome, Priority};
use crate::translate::event::{Reason, Standing};
use crate::translate::marks::Marks;
use crate::translate::pod::status::is_finished;
use crate::translate::token;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use std::collections::{BTreeMap, HashMap};
use tokio::time::Instant;

const LAG_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];

/// What the workers have recorded.
pub struct Vitals {
    /// From a change's arrival to the end of the run that it woke.
    pub lag: Histogram,
    /// Runs that will be tried again.
    pub failures: Counter,
    reports: Mutex<HashMap<Key, Report>>,
}

/// Why a key's object has no current copy.
struct Report {
    kind: Kind,
    reason: Reason,
    /// Said in the run that is under way.
    repeated: bool,
}

impl Default for Vitals {
    fn default() -> Self {
        Self { lag: Histogram::new(LAG_BUCKETS), failures: Counter::default(), reports: Mutex::default() }
    }
}

impl Vitals {
    pub(super) fn reported(&self, key: &Key, kind: Kind, reason: Reason) {
        if reason.standing().is_some() {
            self.reports.lock().insert(key.clone(), Report { kind, reason, repeated: true });
        }
    }

    /// Every run says anew what is wrong, so a report that is not repeated is over. A failed run proves nothing.
    pub(super) fn ran(&self, key: &Key, priority: Priority, woken: Instant, outcome: &Outcome) {
        let failed = matches!(outcome, Outcome::Failed { .. });
        if failed {
            self.failures.inc();
        } else if priority != Priority::Background {
            self.lag.observe(woken.elapsed().as_secs_f64());
        }
        let mut reports = self.reports.lock();
        if reports.get_mut(key).is_some_and(|report| !std::mem::take(&mut report.repeated) && !failed) {
            reports.remove(key);
        }
    }

    pub(super) fn end_term(&self) {
        self.reports.lock().clear();
    }

    /// How many objects of each kind are refused.
    pub fn refused(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::from([(Kind::POD.name(), 0)]);
        for report in self.reports.lock().values().filter(|report| report.reason.standing() == Some(Standing::Refused))
        {
            *counts.entry(report.kind.name()).or_default() += 1;
        }
        counts
    }
}

impl Syncer {
    pub fn is_leading(&self) -> bool {
        self.queue.is_open()
    }

    /// Whether a wrong identity has stopped all writes.
    pub fn is_halted(&self) -> bool {
        self.gate.is_halted()
    }

    pub fn queue_depth(&self) -> usize {
        self.queue.depth()
    }

    /// The copies that DNS answers from, and that have not been listed yet.
    pub fn unlisted_copies(&self) -> Vec<String> {
        let unlisted = [Kind::SERVICE, Kind::ENDPOINT_SLICE].into_iter().filter(|kind| !self.copies.are_listed(*kind));
        unlisted.map(|kind| format!("the super cluster's {}", kind.0.plural)).collect()
    }

    /// How many pods have no copy yet, by what they wait for. Only the leader knows.
    pub fn waiting_pods(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::from(["token", "dependency", "namespace", "other"].map(|reason| (reason, 0)));
        let pods = if self.is_leading() { self.originals(Kind::POD).all() } else { Vec::new() };
        for reason in pods.iter().filter_map(|pod| self.awaited_by(pod)) {
            *counts.entry(reason).or_default() += 1;
        }
        counts
    }

    fn awaited_by(&self, pod: &Object) -> Option<&'static str> {
        let key = Key::new(Kind::POD, pod.namespace.clone(), pod.name.clone());
        let reason = self.vitals.reports.lock().get(&key).map(|report| report.reason);
        let has_copy = self.copies.peek(Kind::POD, &pod.namespace, &pod.name).is_some();
        if has_copy || reason.and_then(Reason::standing) == Some(Standing::Refused) || !is_live(pod) {
            return None;
        }
        let namespace = self.shared(Kind::NAMESPACE).peek("", &self.rules.tenant.namespace(&pod.namespace));
        Some(match reason {
            Some(Reason::WaitingForToken) => "token",
            Some(_) => "dependency",
            None if namespace.is_none_or(|copy| Marks::of(&copy).annotations.ready.is_empty()) => "namespace",
            None => "other",
        })
    }

    /// Seconds until the first token of a live pod expires. Negative once it has.
    pub fn nearest_token_expiry(&self) -> Option<i64> {
        let mut expiries = Vec::new();
        for (_, namespace, secrets) in self.copies.all().into_iter().filter(|(kind, ..)| *kind == Kind::SECRET) {
            for secret in secrets.all() {
                expiries.extend(token::first_expiry(&secret).map(|expiry| (expiry, namespace.clone(), secret)));
            }
        }
        expiries.sort_unstable_by_key(|(expiry, ..)| *expiry);
        let (expiry, ..) = expiries.into_iter().find(|(_, namespace, secret)| {
            token::owner(&self.rules.tenant, secret).is_some_and(|owner| {
                let pod = self.originals(Kind::POD).peek(namespace, &owner.name);
                pod.is_some_and(|pod| is_live(&pod))
            })
        })?;
        Some(expiry.saturating_sub(Timestamp::now().as_second()))
    }
}

fn is_live(pod: &Object) -> bool {
    !pod.deleting && pod.value().is_ok_and(|pod| !is_finished(&pod))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_refusal_stands_until_a_run_gets_by_without_it() {
        let (vitals, key) = (Vitals::default(), Key::new(Kind::POD, "n", "p"));
        let failed = Outcome::Failed { at_least: Duration::ZERO, at_most: Duration::ZERO };
        let runs = [
            (Some(Reason::PolicyRemoved), &Outcome::Done, 0),
            (Some(Reason::PolicyRefused), &Outcome::Done, 1),
            (Some(Reason::CopyRefused), &failed, 1),
            (None, &failed, 1),
            (None, &Outcome::Done, 0),
        ];
        for (reason, outcome, refused) in runs {
            reason.into_iter().for_each(|reason| vitals.reported(&key, Kind::POD, reason));
            vitals.ran(&key, Priority::Fresh, Instant::now(), outcome);
            assert_eq!(vitals.refused()["Pod"], refused, "{reason:?}");
        }
    }
}
