//! What the gate keeps of a pod between its runs.

use crate::engine::Key;
use std::collections::HashSet;
use std::time::Duration;
use tokio::time::Instant;

/// How long a wait for something that is on its way goes unreported.
const QUIET_WAIT: Duration = Duration::from_secs(10);

/// One pod's wait, across the runs that it takes.
pub struct Wait {
    /// Only reads that start after this count.
    pub seen: Instant,
    /// As `seen`, for verdicts on what the super cluster holds. A possible restore moves it on.
    pub proofs_after: Instant,
    pub deadline: Instant,
    /// Whether the last look held the pod for something that the deadline ends.
    pub is_deadline_running: bool,
    pub quiet_until: Instant,
    /// Passed, one way or another, and not to be waited for again.
    pub passed: HashSet<Key>,
    /// Found to be token Secrets by this pod's own read.
    pub tokens: HashSet<Key>,
}

impl Wait {
    pub fn new(seen: Instant, now: Instant, timeout: Duration) -> Self {
        let (passed, tokens) = Default::default();
        let (deadline, quiet_until) = (now + timeout, now + QUIET_WAIT);
        Self { seen, proofs_after: seen, deadline, is_deadline_running: true, quiet_until, passed, tokens }
    }

    /// Has everything proved again, with time to do so. A running deadline stays, or repeats could strand the pod.
    pub fn start_over(&mut self, now: Instant, timeout: Duration) {
        self.proofs_after = now;
        self.passed.clear();
        if !self.is_deadline_running {
            self.deadline = now + timeout;
        }
    }
}
