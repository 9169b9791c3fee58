//! What becomes of a Secret's or ConfigMap's copy, after a consistent read of its original.

use crate::sync::{Occupant, Verdict};

#[derive(Clone, Copy, Debug)]
pub struct Original<'a> {
    pub uid: &'a str,
    /// A token Secret that has no token yet.
    pub is_unfilled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    Create,
    /// Make the copy agree, even if it was made from an earlier original of this name.
    Update,
    Delete,
    /// Something that is no copy has the name.
    Blocked,
}

/// The step, and the verdict if it succeeds.
pub fn step(original: Option<Original<'_>>, occupant: Occupant<'_>) -> (Step, Verdict) {
    match (original, occupant) {
        (None, Occupant::Ours { .. }) => (Step::Delete, Verdict::Absent),
        (None, _) => (Step::Nothing, Verdict::Absent),
        (Some(Original { uid, is_unfilled: true }), Occupant::Ours { of, .. }) if of != uid => {
            (Step::Delete, Verdict::Unfilled)
        }
        (Some(Original { is_unfilled: true, .. }), _) => (Step::Nothing, Verdict::Unfilled),
        (Some(_), Occupant::Nothing) => (Step::Create, Verdict::Copied),
        (Some(_), Occupant::Ours { .. }) => (Step::Update, Verdict::Copied),
        (Some(_), Occupant::Foreign) => (Step::Blocked, Verdict::Copied),
    }
}
