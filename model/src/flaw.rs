//! Faults that can be planted in the model, to show that it finds them.

use crate::rules::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A Secret's worker takes the original from its cache, and not from a consistent read.
    CachedRead,
    /// A pod accepts the verdict of a read that started before it was seen.
    EarlyVerdict,
    /// A pod does not wait for its projected tokens.
    NoWaitForTokens,
    /// A pod that may have had a copy is not read again before it gets one.
    NoSecondLook,
    /// A copy is deleted because the cache lacks its original.
    NoProof,
    /// The deletion of a Secret's copy has only its UID as a precondition.
    DeleteByUid,
    /// An assumption fails: a create arrives after its sender's successor has begun.
    LateCreate,
    /// A copy whose original is gone stays.
    OrphansStay,
}

/// Each with the rule that it must be seen to break, where `None` is convergence, and the writes and faults it takes.
pub const FLAWS: [(Flaw, Option<Rule>, u8, u8); 8] = [
    (Flaw::CachedRead, Some(Rule::NoOvertaking), 2, 0),
    (Flaw::EarlyVerdict, Some(Rule::NoOvertaking), 3, 0),
    (Flaw::NoWaitForTokens, Some(Rule::TokensFirst), 1, 0),
    (Flaw::NoSecondLook, Some(Rule::NoSecondRun), 2, 1),
    (Flaw::NoProof, Some(Rule::NoWrongDelete), 1, 1),
    (Flaw::DeleteByUid, Some(Rule::NoWrongDelete), 2, 1),
    (Flaw::LateCreate, Some(Rule::NoSecondRun), 2, 1),
    (Flaw::OrphansStay, None, 1, 0),
];
