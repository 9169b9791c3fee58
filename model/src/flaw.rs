//! Faults that can be planted in the model, to show that it finds them.

use crate::rules::Rule;
use crate::setup::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flaw {
    /// A Secret's worker takes the original from its cache, and not from a consistent read.
    CachedRead,
    /// A pod accepts the verdict of a read that started before it was seen.
    EarlyVerdict,
    /// A pod does not wait for its projected tokens.
    NoWaitForTokens,
    /// A pod that may have had a copy is not read again before it gets one.
    NoSecondLook,
    /// The deletion of a Secret's copy has only its UID as a precondition.
    DeleteByUid,
    /// An assumption fails: a create, or the removal of a label, arrives after its sender's successor has begun.
    LateWrite,
    /// A copy whose original is gone stays.
    OrphansStay,

    /// A verdict counts in a later epoch than its own.
    VerdictOutlivesEpoch,
    /// So does what a pod's gate has passed.
    PassOutlivesEpoch,
    /// A run's write is sent although an epoch has ended since it started.
    WriteInLaterEpoch,
    /// A cache counts although it was listed in an earlier epoch.
    OldCacheCounts,

    /// A copy is deleted because the cache lacks its original.
    NoProof,
    /// A verdict with nothing to write rests on a list alone.
    NoConfirmingRead,
    /// An assumption fails: the order of policies is checked although a list of pods or policies was stale.
    StaleListUnderPolicy,

    /// The barrier gives its verdict without a consistent list.
    BarrierTrustsCache,
    /// A listed policy counts as a change of that moment, and so holds no pod that has its verdict.
    ListedPolicyIsLater,
    /// A pod does not wait for the lists of its namespace's copies.
    UnlistedIsSettled,
    /// A policy's worker takes the original from its cache, and confirms it by no read.
    CachedPolicy,
    /// A run that has only deleted the copy of an earlier policy of that name counts as a success.
    HalfReplacedPolicy,
    /// The pods whose label is due to change do not take a policy's place in the backlog.
    PodsAreNotRelabelled,
    /// The backlog goes by the cache of a pod's copy while a write to it is under way.
    WriteUnderWayIsIgnored,
}

/// A flaw, the rule that it must be seen to break, where `None` is convergence, and the bound that this takes.
pub type Planted = (Flaw, Option<Rule>, Needs, u8, u8);

pub const FLAWS: &[Planted] = &[
    (Flaw::CachedRead, Some(Rule::NoOvertaking), Needs::Secrets, 2, 0),
    (Flaw::EarlyVerdict, Some(Rule::NoOvertaking), Needs::Secrets, 3, 0),
    (Flaw::NoWaitForTokens, Some(Rule::TokensFirst), Needs::Secrets, 1, 0),
    (Flaw::NoSecondLook, Some(Rule::NoSecondRun), Needs::Secrets, 1, 1),
    (Flaw::DeleteByUid, Some(Rule::NoWrongDelete), Needs::Secrets, 2, 1),
    (Flaw::LateWrite, Some(Rule::NoSecondRun), Needs::Policy, 2, 1),
    (Flaw::OrphansStay, None, Needs::Secrets, 1, 0),
    (Flaw::VerdictOutlivesEpoch, Some(Rule::TokensFirst), Needs::Secrets, 1, 1),
    (Flaw::PassOutlivesEpoch, Some(Rule::NoOvertaking), Needs::Secrets, 1, 1),
    (Flaw::PassOutlivesEpoch, Some(Rule::PolicyFirst), Needs::Policy, 1, 1),
    (Flaw::WriteInLaterEpoch, Some(Rule::TokensFirst), Needs::Secrets, 1, 1),
    (Flaw::WriteInLaterEpoch, Some(Rule::PolicyFirst), Needs::Policy, 1, 1),
    (Flaw::OldCacheCounts, Some(Rule::NoOvertaking), Needs::Secrets, 1, 1),
    (Flaw::OldCacheCounts, Some(Rule::PolicyFirst), Needs::Policy, 1, 1),
    (Flaw::NoProof, Some(Rule::NoWrongDelete), Needs::Secrets, 0, 1),
    (Flaw::NoConfirmingRead, Some(Rule::NoOvertaking), Needs::Secrets, 2, 1),
    (Flaw::StaleListUnderPolicy, Some(Rule::PolicyFirst), Needs::Policy, 2, 1),
    (Flaw::StaleListUnderPolicy, Some(Rule::IsolationFirst), Needs::Policy, 2, 1),
    (Flaw::StaleListUnderPolicy, Some(Rule::NoGoingBack), Needs::Policy, 0, 1),
    (Flaw::BarrierTrustsCache, Some(Rule::PolicyFirst), Needs::Policy, 2, 0),
    (Flaw::ListedPolicyIsLater, Some(Rule::PolicyFirst), Needs::Policy, 1, 1),
    (Flaw::UnlistedIsSettled, Some(Rule::PolicyFirst), Needs::Policy, 1, 1),
    (Flaw::CachedPolicy, Some(Rule::PolicyFirst), Needs::Policy, 3, 0),
    (Flaw::CachedPolicy, Some(Rule::NoGoingBack), Needs::Policy, 1, 1),
    (Flaw::HalfReplacedPolicy, Some(Rule::PolicyFirst), Needs::Policy, 3, 0),
    (Flaw::PodsAreNotRelabelled, Some(Rule::IsolationFirst), Needs::Policy, 2, 0),
    (Flaw::WriteUnderWayIsIgnored, Some(Rule::IsolationFirst), Needs::Policy, 3, 0),
];
