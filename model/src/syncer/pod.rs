//! A pod's worker and that of its tokens, after `src/kinds/pod/`.

use super::{Run, Syncer, Worker, text};
use crate::flaw::Flaw;
use crate::product::gate::{self, Ruling};
use crate::product::pod::{Facts, Step, with_copy, without_copy};
use crate::product::proof::{Fate, Sign, fate_of};
use crate::rules::Circumstances;
use crate::servers::{Name, Object, SECRETS, Servers, TOKEN_SECRET, Write};

/// A consistent read, by what it must find for its run to go on. The numbers are UIDs of the tenant's pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    Gone(u8),
    NoCopy(u8),
    Unchanged(Object),
    StillWantsCopy(u8),
    /// The tenant issues a token only for a pod that exists.
    Token(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Notes {
    never_copied: bool,
    wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Wait {
    passed: [bool; 2],
    announced: [bool; 2],
    is_overdue: bool,
}

fn facts(pod: Object) -> Facts<'static> {
    Facts {
        grace: pod.grace.map(i64::from),
        node: pod.started.then_some("node"),
        started: pod.started,
        ..Facts::default()
    }
}

fn seconds(grace: i64) -> u8 {
    grace.try_into().expect("a short grace period")
}

/// The reads that prove that the pod with this UID has gone, which the cache lacks.
fn proof(uid: u8, flaw: Option<Flaw>) -> [Option<Read>; 2] {
    let must_read = fate_of(text(uid), false, Sign::NotCached) != Fate::Delete && flaw != Some(Flaw::NoProof);
    [must_read.then_some(Read::Gone(uid)), None]
}

impl Syncer {
    /// Another pod, or none, has this name in the cache now.
    pub(super) fn meet_pod(&mut self, pod: u8, watched: bool) {
        let (index, uid) = (usize::from(pod), self.cached(Name::Pod(pod)).map_or(0, |it| it.uid));
        let never_copied = watched && uid > self.known_until[index];
        self.known_until[index] = self.known_until[index].max(uid);
        self.pods[index].never_copied = never_copied;
        self.set_wait(pod, never_copied.then(Wait::default));
    }

    fn set_wait(&mut self, pod: u8, wait: Option<Wait>) {
        self.pods[usize::from(pod)].wait = wait;
        self.secrets.iter_mut().for_each(|notes| notes.forget_pod(pod));
    }

    pub(super) fn waits_for(&self, pod: u8, secret: u8) -> bool {
        self.pods[usize::from(pod)].wait.is_some_and(|wait| !wait.passed[usize::from(secret)])
    }

    /// `--dependency-timeout` passes.
    pub fn time_out(&mut self, pod: u8) {
        self.pods[usize::from(pod)].wait.iter_mut().for_each(|wait| wait.is_overdue = true);
    }

    pub(super) fn run_pod(&mut self, number: u8, servers: &Servers, flaw: Option<Flaw>) -> Option<Run> {
        let (name, copy_name) = (Name::Pod(number), Name::PodCopy(number));
        let (pod, copy) = (self.cached(name), self.cached(copy_name));
        if let Some(orphan) = copy.filter(|copy| pod.is_none_or(|pod| pod.uid != copy.of)) {
            let run = Run::new(proof(orphan.of, flaw), Write::delete(copy_name, orphan, 0));
            return (flaw != Some(Flaw::OrphansStay)).then_some(run);
        }
        let pod = pod?;
        let step = copy.map_or_else(|| without_copy(&facts(pod)), |copy| with_copy(&facts(pod), &facts(copy), false));
        let (no_copy, unchanged) = (copy.is_none().then_some(Read::NoCopy(pod.uid)), Some(Read::Unchanged(pod)));
        let (reads, write) = match step {
            Step::Create => return self.pass_gate(number, pod, servers, flaw),
            Step::Follow if copy?.started && !pod.started => {
                ([None; 2], Write::Update { name, from: pod, to: Object { started: true, ..pod } })
            }
            Step::Follow | Step::Nothing => return None,
            Step::Stop { grace } => ([None; 2], Write::delete(copy_name, copy?, seconds(grace?))),
            Step::Release => ([no_copy, None], Write::delete(name, pod, 0)),
            Step::Evict { grace } => ([unchanged, None], Write::delete(name, pod, seconds(grace))),
            Step::Lost => ([no_copy, unchanged], Write::delete(name, pod, 1)),
            // A late cache can show a copy that has no node yet beside a pod that has started.
            Step::Displaced => {
                let is_current = self.read(copy_name, servers) == copy;
                is_current.then_some(([unchanged, None], Write::delete(name, pod, 1)))?
            }
            Step::Misplaced | Step::Replace | Step::RemoveCopy => {
                unreachable!("there is one node, and no pod finishes")
            }
        };
        Some(Run::new(reads, write))
    }

    fn pass_gate(&mut self, number: u8, pod: Object, servers: &Servers, flaw: Option<Flaw>) -> Option<Run> {
        let index = usize::from(number);
        let Some(mut wait) = self.pods[index].wait else {
            self.set_wait(number, Some(Wait::default()));
            return None;
        };
        for secret in SECRETS.into_iter().filter(|secret| self.waits_for(number, *secret)) {
            let (verdict, is_token) = (self.verdict(secret, number, flaw), secret == TOKEN_SECRET);
            let ruling = gate::rule(gate::Facts {
                verdict: verdict.as_ref(),
                at_token_path: is_token,
                known_as_token: self.cached(Name::Secret(secret)).map(|_| is_token),
                is_overdue: wait.is_overdue,
            });
            let overtakes = matches!(ruling, Ruling::OvertakeRefused { .. } | Ruling::OvertakeOverdue);
            wait.announced[usize::from(secret)] = overtakes;
            wait.passed[usize::from(secret)] = overtakes || ruling == Ruling::Pass;
        }
        self.pods[index].wait = Some(wait);
        let has_tokens =
            self.run_of(Worker::Tokens(number)).is_none() && servers.tokens(number).any(|it| it == pod.uid);
        if wait.passed != [true; 2] || !(has_tokens || flaw == Some(Flaw::NoWaitForTokens)) {
            return None;
        }
        self.set_wait(number, None);
        let looks_again = !std::mem::take(&mut self.pods[index].never_copied) && flaw != Some(Flaw::NoSecondLook);
        let start_was_on_record = servers.shows_start(number, pod.uid);
        Some(Run {
            reads: [looks_again.then_some(Read::StillWantsCopy(pod.uid)), None],
            write: Write::Create(Name::PodCopy(number), Object { of: pod.uid, ..pod }),
            circumstances: Circumstances { announced: wait.announced, start_was_on_record },
        })
    }

    /// Only this worker writes these Secrets, so its cache of them is taken to be right.
    pub(super) fn run_tokens(&self, pod: u8, servers: &Servers, flaw: Option<Flaw>) -> Option<Run> {
        let served = self.cached(Name::Pod(pod)).map(|it| it.uid);
        let copied = self.cached(Name::PodCopy(pod)).map(|copy| copy.of);
        let is_wanted = self.pods[usize::from(pod)].wait.is_some() || copied == served;
        if let Some(uid) = served.filter(|uid| is_wanted && !servers.tokens(pod).any(|it| it == *uid)) {
            return Some(Run::new([Some(Read::Token(uid)), None], Write::CreateTokens { pod, uid }));
        }
        let uid = servers.tokens(pod).find(|uid| ![served, copied].contains(&Some(*uid)))?;
        Some(Run::new(proof(uid, flaw), Write::DeleteTokens { pod, uid }))
    }

    pub(super) fn confirm(&mut self, pod: u8, read: Read, servers: &Servers) -> bool {
        let (name, live) = (Name::Pod(pod), servers.get(Name::Pod(pod)));
        match read {
            Read::Gone(uid) => fate_of(text(uid), false, Sign::Read(live.map(|it| text(it.uid)))) == Fate::Delete,
            Read::NoCopy(uid) => servers.get(Name::PodCopy(pod)).is_none_or(|copy| copy.of != uid),
            Read::Unchanged(known) => self.read(name, servers) == Some(known),
            Read::StillWantsCopy(uid) => self
                .read(name, servers)
                .is_some_and(|live| live.uid == uid && without_copy(&facts(live)) == Step::Create),
            Read::Token(uid) => live.is_some_and(|live| live.uid == uid),
        }
    }
}
