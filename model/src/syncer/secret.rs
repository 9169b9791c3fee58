//! A Secret's worker, after `src/kinds/content/reconcile.rs` and `src/sync/order/`.

use super::{Answer, Cache, Run, Syncer, text};
use crate::flaw::Flaw;
use crate::object::{Name, Object, PODS, TOKEN_SECRET};
use crate::product::content::{self, Original, Step};
use crate::product::occupant::Occupant;
use crate::product::verdict::{Verdict, is_timely};
use crate::servers::{Servers, Write};

/// A time, in relation to one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Moment {
    BeforeStart,
    Start,
    AfterStart,
}

/// A [`Verdict`] without its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Finding {
    Copied,
    Absent,
    Unfilled,
    Failed { is_final: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Outcome {
    finding: Finding,
    /// When each waiting pod was seen.
    seen: [Moment; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Notes {
    given: Option<Outcome>,
    /// What the run in progress will give if its write succeeds.
    coming: Option<Outcome>,
}

impl Notes {
    pub fn forget_success(&mut self) {
        self.given.take_if(|given| !matches!(given.finding, Finding::Failed { .. }));
    }

    /// The pod is seen anew, or waits no longer.
    pub fn forget_pod(&mut self, pod: u8) {
        for outcome in [&mut self.given, &mut self.coming].into_iter().flatten() {
            outcome.seen[usize::from(pod)] = Moment::AfterStart;
        }
    }
}

impl Syncer {
    /// The verdict that holds for a waiting pod.
    pub(super) fn verdict(&self, secret: u8, pod: u8) -> Option<Verdict> {
        let given = self.secrets[usize::from(secret)].given?;
        let counts = is_timely(Moment::Start, given.seen[usize::from(pod)]) || self.has(Flaw::EarlyVerdict);
        counts.then(|| match given.finding {
            Finding::Copied => Verdict::Copied,
            Finding::Absent => Verdict::Absent,
            Finding::Unfilled => Verdict::Unfilled,
            Finding::Failed { is_final } => {
                Verdict::Failed { is_token: Some(secret == TOKEN_SECRET), is_final, cause: String::new() }
            }
        })
    }

    /// Drops the verdicts that no pod can use, so that states which differ only in those are one.
    pub fn forget_old_verdicts(&mut self) {
        let counts_anyway = self.has(Flaw::EarlyVerdict);
        for notes in &mut self.secrets {
            notes.given.take_if(|given| given.seen == [Moment::AfterStart; 2] && !counts_anyway);
        }
    }

    pub(super) fn run_secret(&mut self, secret: u8, servers: &Servers) -> Option<Run> {
        let (name, index) = (Name::Secret(secret), usize::from(secret));
        let (cached_write, cached_finding) = self.plan(secret, servers);
        let is_asked = |pod: u8| self.waits_for(pod, secret) && self.verdict(secret, pod).is_none();
        let is_outdated = self.secrets[index].given.is_some_and(|given| given.finding != cached_finding);
        // Only a run that owes a verdict asks the server. Any other waits for the list.
        let is_due = cached_write.is_some() && self.is_current(Cache::SecretCopies);
        if !is_due && !is_outdated && !PODS.into_iter().any(is_asked) {
            return None;
        }
        let seen = PODS.map(|pod| if self.waits_for(pod, secret) { Moment::BeforeStart } else { Moment::AfterStart });
        if !self.has(Flaw::CachedRead) {
            self.read(name, servers);
        }
        let (write, finding) = self.plan(secret, servers);
        let copy = Name::SecretCopy(secret);
        if write.is_none() && self.is_unconfirmed(copy) && !self.has(Flaw::NoConfirmingRead) {
            (self.cached(copy) == self.read(copy, servers)).then_some(())?;
        }
        let notes = &mut self.secrets[index];
        match write {
            None => notes.given = Some(Outcome { finding, seen }),
            Some(write) => {
                notes.given.take_if(|_| matches!(write, Write::Delete { .. }));
                notes.coming = Some(Outcome { finding, seen });
            }
        }
        write.map(|write| Run::new([None; 2], write))
    }

    fn plan(&self, secret: u8, servers: &Servers) -> (Option<Write>, Finding) {
        let (name, original) = (Name::SecretCopy(secret), self.cached(Name::Secret(secret)));
        let copy = self.look(name, servers);
        let (step, verdict) = content::step(
            original.map(|it| Original { uid: text(it.uid), is_unfilled: it.is_unfilled }),
            copy.map_or(Occupant::Nothing, |copy| Occupant::Ours { of: text(copy.of), deleting: false }),
        );
        let (original, copy) = (original.unwrap_or_default(), copy.unwrap_or_default());
        let desired = Object { uid: copy.uid, of: original.uid, ..original };
        let write = match step {
            Step::Create => Some(Write::Create(name, desired)),
            Step::Update => (desired != copy).then_some(Write::Update { name, from: copy, to: desired }),
            Step::Delete => {
                Some(Write::Delete { name, target: copy, only_unchanged: !self.has(Flaw::DeleteByUid), grace: 0 })
            }
            Step::Nothing | Step::Blocked => None,
        };
        let finding = match verdict {
            Verdict::Copied => Finding::Copied,
            Verdict::Absent => Finding::Absent,
            Verdict::Unfilled => Finding::Unfilled,
            Verdict::Failed { is_final, .. } => Finding::Failed { is_final },
        };
        (write, finding)
    }

    pub(super) fn conclude_secret(&mut self, secret: u8, answer: Answer) {
        let notes = &mut self.secrets[usize::from(secret)];
        let coming = notes.coming.take().expect("a run was in progress");
        let failed = |is_final: bool| Some(Outcome { finding: Finding::Failed { is_final }, ..coming });
        notes.given = match answer {
            Answer::Done => Some(coming),
            Answer::Conflict => notes.given,
            Answer::None => failed(false),
            Answer::Refused => failed(true),
        };
    }
}
