//! What must hold. Nothing here is the syncer's, and the syncer sees none of it.

use crate::servers::{Name, Object, PODS, SECRETS, Servers, TOKEN_SECRET, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    TokensFirst,
    NoOvertaking,
    NoGoingBack,
    NoSecondRun,
    NoWrongDelete,
}

/// What the rules need to know of the past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    /// How many changes each Secret's name has had, and which of them was its last deletion.
    pub generations: [u8; 2],
    pub deleted_at: [u8; 2],
    /// For each pod's name, a bit for each UID whose copy somebody else has deleted.
    pub meddled: [u8; 2],
}

/// The circumstances in which the syncer decided on a pod's copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Circumstances {
    /// An Event has said that the pod goes ahead of this Secret.
    pub announced: [bool; 2],
    pub start_was_on_record: bool,
}

/// The rule that a write of the syncer's breaks, if it succeeds in this state of the servers.
pub fn broken_by(write: Write, circumstances: Circumstances, servers: &Servers, record: &Record) -> Option<Rule> {
    let lives = |name: Name, uid: u8| servers.get(name).is_some_and(|live| live.uid == uid && live.grace.is_none());
    let is_wrong_delete = match write {
        Write::Create(Name::PodCopy(pod), copy) => return broken_by_birth(pod, copy, circumstances, servers, record),
        Write::Update { from, to, .. } => return (to.generation < from.generation).then_some(Rule::NoGoingBack),
        Write::Delete { name, grace, .. } => servers.get(name).is_some_and(|victim| match name {
            Name::SecretCopy(secret) => lives(Name::Secret(secret), victim.of),
            Name::PodCopy(pod) => lives(Name::Pod(pod), victim.of),
            Name::Pod(pod) => {
                let is_unprovoked = victim.grace.is_none() && record.meddled[usize::from(pod)] & 1 << victim.uid == 0;
                let has_copy = servers.get(Name::PodCopy(pod)).is_some_and(|copy| copy.of == victim.uid);
                is_unprovoked || has_copy && (grace == 0 || !victim.started)
            }
            Name::Secret(_) => true,
        }),
        Write::DeleteTokens { pod, uid } => lives(Name::Pod(pod), uid),
        Write::Create(..) | Write::CreateTokens { .. } => false,
    };
    is_wrong_delete.then_some(Rule::NoWrongDelete)
}

fn broken_by_birth(pod: u8, copy: Object, given: Circumstances, servers: &Servers, record: &Record) -> Option<Rule> {
    let is_gone = servers.get(Name::Pod(pod)).is_none_or(|live| live.uid != copy.of);
    if !is_gone && !servers.tokens(pod).any(|uid| uid == copy.of) {
        return Some(Rule::TokensFirst);
    }
    for secret in SECRETS {
        let (index, held) = (usize::from(secret), servers.get(Name::SecretCopy(secret)));
        let (floor, deleted_at) = (copy.floors[index], record.deleted_at[index]);
        let is_current = held.is_some_and(|held| held.generation >= floor && !held.is_unfilled);
        if secret == TOKEN_SECRET && !is_current && deleted_at <= floor {
            return Some(Rule::TokensFirst);
        }
        if secret != TOKEN_SECRET && !(is_current || held.is_none() && deleted_at >= floor || given.announced[index]) {
            return Some(Rule::NoOvertaking);
        }
    }
    given.start_was_on_record.then_some(Rule::NoSecondRun)
}

/// Whether both sides agree, every pod runs or lacks its token Secret, and nothing is left over.
pub fn have_converged(servers: &Servers) -> bool {
    let secret_agrees = |secret: u8| {
        let copy = servers.get(Name::SecretCopy(secret)).map(|copy| (copy.of, copy.generation));
        copy == servers.get(Name::Secret(secret)).map(|original| (original.uid, original.generation))
    };
    let pod_agrees = |pod: u8| match (servers.get(Name::Pod(pod)), servers.get(Name::PodCopy(pod))) {
        (None, copy) => copy.is_none() && servers.tokens(pod).next().is_none(),
        (Some(original), None) => !original.started && servers.get(Name::Secret(TOKEN_SECRET)).is_none(),
        (Some(original), Some(copy)) => {
            let run = [original, copy].iter().all(|pod| pod.started && pod.grace.is_none());
            run && copy.of == original.uid && servers.tokens(pod).eq([original.uid])
        }
    };
    SECRETS.into_iter().all(secret_agrees) && PODS.into_iter().all(pod_agrees)
}
