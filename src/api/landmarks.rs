//! Proof that a cluster has not been restored to before a given version.
//!
//! A version is only a number, which a restored cluster gives out again. But each renewal of the Lease holds a time
//! to the microsecond. A cluster that still has that very write, at that very version, has all that came before it.

use super::{Error, Object};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::time::Instant;

/// A watch is seldom more than a few renewals behind.
const KEPT_VERSIONS: usize = 16;

/// The writes of the Lease that this replica has seen.
#[derive(Default)]
pub struct Landmarks(Mutex<Arc<Line>>);

/// Writes of which each is known to follow the one before, so that the last one vouches for them all.
#[derive(Default)]
pub struct Line {
    writes: Mutex<Writes>,
    /// When the cluster was last asked, and whether it had the last write. One answer serves all watches.
    checked: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

#[derive(Default)]
struct Writes {
    versions: VecDeque<u64>,
    last: Option<Object>,
}

impl Landmarks {
    /// The line that grows now.
    pub fn line(&self) -> Arc<Line> {
        self.0.lock().clone()
    }

    /// Takes in a Lease that follows the last one: it was written on that condition, or an unbroken watch told of it.
    pub fn extend(&self, lease: &Object) {
        let line = self.line();
        let mut writes = line.writes.lock();
        if lease.version > writes.versions.back().copied().unwrap_or(0) {
            if writes.versions.len() == KEPT_VERSIONS {
                writes.versions.pop_front();
            }
            writes.versions.push_back(lease.version);
            writes.last = Some(lease.clone());
        }
    }

    /// Takes in a Lease of unknown descent.
    pub fn sight(&self, lease: &Object) {
        if self.line().writes.lock().last.as_ref().is_some_and(|last| !is_same_write(last, lease)) {
            *self.0.lock() = Arc::default();
        }
        self.extend(lease);
    }
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.writes.lock().versions.is_empty()
    }

    /// The version of the last write that is no later than `version`.
    pub fn last_up_to(&self, version: u64) -> Option<u64> {
        self.writes.lock().versions.iter().rfind(|write| **write <= version).copied()
    }

    /// Whether the cluster, at some time after `since`, has had these writes in its history.
    /// `read` gives what the cluster had under an object's name at that object's version.
    pub async fn is_in_history(
        &self,
        since: Instant,
        read: impl AsyncFn(&Object) -> Result<Option<Object>, Error>,
    ) -> Result<bool, Error> {
        let mut checked = self.checked.lock().await;
        if let Some((_, verdict)) = checked.filter(|(at, _)| *at > since) {
            return Ok(verdict);
        }
        let Some(last) = self.writes.lock().last.clone() else { return Ok(false) };
        let asked = Instant::now();
        let verdict = match read(&last).await {
            Ok(then) => then.is_some_and(|then| is_same_write(&last, &then)),
            Err(error @ Error::Unreachable(..)) => return Err(error),
            // The version is too old to tell, or in the cluster's future.
            Err(_) => false,
        };
        *checked = Some((asked, verdict));
        Ok(verdict)
    }
}

fn is_same_write(one: &Object, other: &Object) -> bool {
    (&one.uid, one.version) == (&other.uid, other.version)
        && one.view::<Value>()["spec"] == other.view::<Value>()["spec"]
}

#[cfg(test)]
impl Landmarks {
    pub fn lease(version: u64, holder: &str) -> Object {
        let metadata = serde_json::json!({"uid": "u", "resourceVersion": version.to_string()});
        Object::parse(&serde_json::json!({"metadata": metadata, "spec": {"holderIdentity": holder}}).to_string())
            .unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_ends_at_a_lease_that_may_be_of_another_history() {
        for (seen, goes_on) in [((7, "a"), true), ((7, "b"), false), ((5, "a"), false), ((9, "a"), false)] {
            let landmarks = Landmarks::default();
            let line = landmarks.line();
            landmarks.sight(&Landmarks::lease(5, "a"));
            landmarks.extend(&Landmarks::lease(7, "a"));
            landmarks.sight(&Landmarks::lease(seen.0, seen.1));
            landmarks.extend(&Landmarks::lease(20, "a"));
            assert_eq!([4, 6, 30].map(|it| line.last_up_to(it)), [None, Some(5), Some(if goes_on { 20 } else { 7 })]);
        }
    }
}
