//! How often the super cluster is asked again about the objects that it refuses.

use crate::api::Kind;
use crate::engine::{Flow, Key};
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A namespace's refused objects together get about one new attempt in this time, however many they are.
const ATTEMPT_INTERVAL: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// The keys whose last write was refused, by namespace.
#[derive(Default)]
pub struct RefusedWrites(RefCell<HashMap<Arc<str>, HashMap<Key, OverQuotaSince>>>);

type OverQuotaSince = Option<Instant>;

impl RefusedWrites {
    /// Returns how long the key should wait at least.
    pub fn add(&self, key: &Key, by_quota: bool) -> Duration {
        self.0.borrow_mut().entry(key.namespace.clone()).or_default().insert(key.clone(), by_quota.then(Instant::now));
        self.pause(key)
    }

    /// As [`Self::add`], for a refusal that is on record already or is no quota's.
    pub fn pause(&self, key: &Key) -> Duration {
        let mut namespaces = self.0.borrow_mut();
        let keys = namespaces.entry(key.namespace.clone()).or_default();
        keys.entry(key.clone()).or_default();
        ATTEMPT_INTERVAL.saturating_mul(keys.len() as u32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub fn remove(&self, key: &Key) {
        let mut namespaces = self.0.borrow_mut();
        let Some(keys) = namespaces.get_mut(&key.namespace) else { return };
        keys.remove(key);
        if keys.is_empty() {
            namespaces.remove(&key.namespace);
        }
    }

    /// A copy has gone, so of each flow that writes its kind, the key that has waited longest for the quota may fit.
    pub fn next_for_quota(&self, kind: Kind, namespace: &str) -> Vec<Key> {
        let mut namespaces = self.0.borrow_mut();
        let mut longest: HashMap<Flow, (&Key, &mut OverQuotaSince)> = HashMap::new();
        for (key, since) in namespaces.get_mut(namespace).into_iter().flatten() {
            if key.kind == kind && since.is_some() && longest.get(&key.flow).is_none_or(|first| *since < *first.1) {
                longest.insert(key.flow, (key, since));
            }
        }
        longest.into_values().filter_map(|(key, since)| since.take().map(|_| key.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: usize) -> Key {
        Key::down(Kind::POD, "n", name.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn many_refusals_share_one_rate_and_freed_room_goes_to_each_in_turn() {
        let (writes, mut pauses) = (RefusedWrites::default(), Vec::new());
        for name in 0..1000 {
            pauses.push(writes.add(&key(name), name != 1).as_secs());
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        assert_eq!([pauses[0], pauses[99], pauses[999]], [1, 25, 120]);
        assert_eq!(writes.next_for_quota(Kind::SECRET, "n"), []);
        assert_eq!([(); 2].map(|()| writes.next_for_quota(Kind::POD, "n")), [[key(0)], [key(2)]]);
    }
}
