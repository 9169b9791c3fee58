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
    pub deadline: Instant,
    pub quiet_until: Instant,
    /// Passed, one way or another, and not to be waited for again.
    pub passed: HashSet<Key>,
    /// Found to be token Secrets by this pod's own read.
    pub tokens: HashSet<Key>,
}

impl Wait {
    pub fn new(seen: Instant, now: Instant, timeout: Duration) -> Self {
        let (passed, tokens) = Default::default();
        Self { seen, deadline: now + timeout, quiet_until: now + QUIET_WAIT, passed, tokens }
    }
}
