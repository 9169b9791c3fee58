//! The one switch that stops all writes to both clusters.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use tokio::time::Instant;

/// Checked right before each write leaves, after any wait for the rate limiter.
#[derive(Default)]
pub struct WriteSwitch(Mutex<State>);

#[derive(Default)]
struct State {
    halts: BTreeMap<&'static str, String>,
    open_until: Option<Instant>,
}

impl WriteSwitch {
    /// Stops writes until the same `guard` resumes them. Returns whether that is news.
    pub fn halt(&self, guard: &'static str, why: String) -> bool {
        self.0.lock().halts.insert(guard, why).is_none()
    }

    /// Returns whether `guard` had halted the writes.
    pub fn resume(&self, guard: &'static str) -> bool {
        self.0.lock().halts.remove(guard).is_some()
    }

    pub fn is_halted(&self) -> bool {
        !self.0.lock().halts.is_empty()
    }

    /// From now on writes stop by themselves at `deadline`, even if the process was frozen meanwhile.
    pub fn open_until(&self, deadline: Instant) {
        self.0.lock().open_until = Some(deadline);
    }

    /// Why writes are stopped, if they are.
    pub fn closed(&self) -> Option<String> {
        let state = self.0.lock();
        let expired = state.open_until.is_some_and(|deadline| Instant::now() >= deadline);
        state.halts.values().next().cloned().or_else(|| expired.then(|| "this replica does not hold the Lease".into()))
    }
}
