//! The proof of order, without its I/O: what a consistent read that *started* after a pod was seen has found.

/// How things stood at the end of one run.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The super cluster holds the version that was read.
    Copied,
    /// There is no original, and no copy either.
    Absent,
    /// A token Secret that has no token yet.
    Unfilled,
    Failed {
        /// Whether it is a token Secret, if the read got that far.
        is_token: Option<bool>,
        /// Waiting would not help.
        is_final: bool,
        cause: String,
    },
}

/// Whether a run that `started` then speaks for a pod that was `seen` then. An earlier read may have missed a write.
pub fn is_timely<Time: Ord>(started: Time, seen: Time) -> bool {
    started > seen
}
