//! What must hold. Nothing here is the syncer's, and the syncer sees none of it.

use crate::object::{Name, Object, PODS, POLICY, SECRETS, TOKEN_SECRET};
use crate::servers::{Servers, Write};
use crate::setup::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    TokensFirst,
    NoOvertaking,
    PolicyFirst,
    IsolationFirst,
    NoGoingBack,
    NoSecondRun,
    NoWrongDelete,
}

/// What the rules need to know of the past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    /// How many changes each Secret's name and the policy's have had, and which of them was the last deletion.
    pub generations: [u8; 3],
    pub deleted_at: [u8; 3],
    /// For each pod's name, a bit for each UID whose copy somebody else has deleted, or a restore has set back.
    pub meddled: [u8; 2],
    /// A list of pods or policies has been stale. The order of policies is not promised then.
    pub had_stale_list: bool,
}

/// The circumstances in which the syncer decided on a pod's copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Circumstances {
    pub needs_secrets: bool,
    /// An Event has said that the pod goes ahead of this Secret.
    pub announced: [bool; 2],
    pub start_was_on_record: bool,
}

/// The rule that a write of the syncer's breaks, if it succeeds in this state of the servers.
pub fn broken_by(write: Write, circumstances: Circumstances, servers: &Servers, record: &Record) -> Option<Rule> {
    let lives = |name: Name, uid: u8| servers.get(name).is_some_and(|live| live.uid == uid && live.grace.is_none());
    let is_wrong_delete = match write {
        Write::Create(Name::PodCopy(pod), copy) => return broken_by_birth(pod, copy, circumstances, servers, record),
        Write::Update { from, to, .. } => {
            let is_opened =
                from.is_isolated && !to.is_isolated && record.deleted_at[POLICY] == 0 && !record.had_stale_list;
            return (to.content < from.content || is_opened).then_some(Rule::NoGoingBack);
        }
        Write::Delete { name, grace, .. } => servers.get(name).is_some_and(|victim| match name {
            Name::SecretCopy(secret) => lives(Name::Secret(secret), victim.of),
            Name::PodCopy(pod) => lives(Name::Pod(pod), victim.of),
            Name::Pod(pod) => {
                let is_unprovoked = victim.grace.is_none() && record.meddled[usize::from(pod)] & 1 << victim.uid == 0;
                let has_copy = servers.get(Name::PodCopy(pod)).is_some_and(|copy| copy.of == victim.uid);
                is_unprovoked || has_copy && (grace == 0 || !victim.started)
            }
            Name::PolicyCopy => lives(Name::Policy, victim.of),
            Name::Secret(_) | Name::Tokens(_) | Name::Policy => true,
        }),
        Write::DeleteTokens { pod, uid } => lives(Name::Pod(pod), uid),
        Write::Create(..) | Write::CreateTokens { .. } => false,
    };
    is_wrong_delete.then_some(Rule::NoWrongDelete)
}

fn broken_by_birth(pod: u8, copy: Object, given: Circumstances, servers: &Servers, record: &Record) -> Option<Rule> {
    (given.needs_secrets.then(|| lacks_secret(pod, copy, given, servers, record)).flatten())
        .or_else(|| lacks_policy(copy, servers, record).filter(|_| !record.had_stale_list))
        .or(given.start_was_on_record.then_some(Rule::NoSecondRun))
}

fn lacks_secret(pod: u8, copy: Object, given: Circumstances, servers: &Servers, record: &Record) -> Option<Rule> {
    let is_gone = servers.get(Name::Pod(pod)).is_none_or(|live| live.uid != copy.of);
    if !is_gone && !servers.tokens(pod).any(|uid| uid == copy.of) {
        return Some(Rule::TokensFirst);
    }
    for secret in SECRETS {
        let (index, held) = (usize::from(secret), servers.get(Name::SecretCopy(secret)));
        let (floor, deleted_at) = (copy.floors[index], record.deleted_at[index]);
        let is_current = held.is_some_and(|held| held.content >= floor && !held.is_unfilled);
        if secret == TOKEN_SECRET && !is_current && deleted_at <= floor {
            return Some(Rule::TokensFirst);
        }
        if secret != TOKEN_SECRET && !(is_current || held.is_none() && deleted_at >= floor || given.announced[index]) {
            return Some(Rule::NoOvertaking);
        }
    }
    None
}

/// The policy's copy must be no older than the pod. Unless the policy has been deleted since, it must also isolate
/// this pod, and every other that is not being deleted.
fn lacks_policy(copy: Object, servers: &Servers, record: &Record) -> Option<Rule> {
    let floor = copy.floors[POLICY];
    let may_be_absent = record.deleted_at[POLICY] >= floor;
    if !servers.get(Name::PolicyCopy).map_or(may_be_absent, |held| held.content >= floor) {
        return Some(Rule::PolicyFirst);
    }
    let is_open = |pod: u8| {
        let pair = servers.get(Name::Pod(pod)).zip(servers.get(Name::PodCopy(pod)));
        pair.is_some_and(|(pod, copy)| copy.of == pod.uid && pod.grace.or(copy.grace).is_none() && !copy.is_isolated)
    };
    (!may_be_absent && (!copy.is_isolated || PODS.into_iter().any(is_open))).then_some(Rule::IsolationFirst)
}

/// Whether both sides agree, every pod runs or lacks its token Secret, and nothing is left over.
pub fn have_converged(servers: &Servers, needs: Needs) -> bool {
    let agree = |original: Name, copy: Name| {
        servers.get(copy).map(|it| (it.of, it.content)) == servers.get(original).map(|it| (it.uid, it.content))
    };
    let pod_agrees = |pod: u8| match (servers.get(Name::Pod(pod)), servers.get(Name::PodCopy(pod))) {
        (None, copy) => copy.is_none() && servers.tokens(pod).next().is_none(),
        (Some(original), None) => {
            !original.started && needs.secrets() && servers.get(Name::Secret(TOKEN_SECRET)).is_none()
        }
        (Some(original), Some(copy)) => {
            [original, copy].iter().all(|pod| pod.started && pod.grace.is_none())
                && copy.of == original.uid
                && copy.is_isolated == servers.get(Name::Policy).is_some()
                && servers.tokens(pod).eq(needs.secrets().then_some(original.uid))
        }
    };
    SECRETS.into_iter().all(|secret| agree(Name::Secret(secret), Name::SecretCopy(secret)))
        && agree(Name::Policy, Name::PolicyCopy)
        && PODS.into_iter().all(pod_agrees)
}
