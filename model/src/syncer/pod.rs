//! A pod's worker and that of its tokens, after `src/kinds/pod/`.

use super::backlog::Key;
use super::{Cache, Run, Syncer, text};
use crate::flaw::Flaw;
use crate::object::{Name, Object, SECRETS, TOKEN_SECRET, token_holders};
use crate::product::gate::{self, Ruling};
use crate::product::pod::{Facts, Step, with_copy, without_copy};
use crate::product::proof::{Fate, Sign, fate_of};
use crate::rules::Circumstances;
use crate::servers::{Servers, Write};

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
    /// The verdict on its projected tokens.
    has_tokens: bool,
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

impl Notes {
    pub fn forget_tokens(&mut self) {
        self.wait.iter_mut().for_each(|wait| wait.has_tokens = false);
    }

    pub fn forget_passed(&mut self) {
        self.wait.iter_mut().for_each(|wait| (wait.passed, wait.announced) = Default::default());
    }
}

impl Syncer {
    /// The reads that prove that the pod with this UID has gone, which the cache lacks.
    fn proof(&self, uid: u8) -> [Option<Read>; 2] {
        let must_read = fate_of(text(uid), false, Sign::NotCached) != Fate::Delete && !self.has(Flaw::NoProof);
        [must_read.then_some(Read::Gone(uid)), None]
    }

    /// A pod's worker asks the server for a copy rather than wait for the list. Only the barrier can tell that from an
    /// earlier list, so without a policy the model waits, and saves those states.
    fn knows_pods(&self) -> bool {
        self.are_current([Cache::Pods, Cache::Policies])
            && (self.setup.needs.policy() || self.is_current(Cache::PodCopies))
    }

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
        self.backlog.forget_pod(pod);
    }

    pub(super) fn is_waiting(&self, pod: u8) -> bool {
        self.pods[usize::from(pod)].wait.is_some()
    }

    pub(super) fn waits_for(&self, pod: u8, secret: u8) -> bool {
        let wait = self.pods[usize::from(pod)].wait;
        self.setup.needs.secrets() && wait.is_some_and(|wait| !wait.passed[usize::from(secret)])
    }

    /// `--dependency-timeout` passes.
    pub fn time_out(&mut self, pod: u8) {
        self.pods[usize::from(pod)].wait.iter_mut().for_each(|wait| wait.is_overdue = true);
    }

    pub(super) fn run_pod(&mut self, number: u8, servers: &Servers) -> Option<Run> {
        self.knows_pods().then_some(())?;
        self.backlog.begin_run(Key::Pod(number));
        let run = self.plan_pod(number, servers);
        // At the gate it has no label to change, and must not wait for itself.
        if run.is_none_or(|run| matches!(run.write, Write::Create(..))) {
            self.backlog.end_run(Key::Pod(number), true);
        }
        run
    }

    fn plan_pod(&mut self, number: u8, servers: &Servers) -> Option<Run> {
        let (name, copy_name) = (Name::Pod(number), Name::PodCopy(number));
        let (pod, copy) = (self.cached(name), self.look(copy_name, servers));
        if let Some(orphan) = copy.filter(|copy| pod.is_none_or(|pod| pod.uid != copy.of)) {
            let run = Run::new(self.proof(orphan.of), Write::delete(copy_name, orphan, 0));
            return (!self.has(Flaw::OrphansStay)).then_some(run);
        }
        let pod = pod?;
        let step = copy.map_or_else(|| without_copy(&facts(pod)), |copy| with_copy(&facts(pod), &facts(copy), false));
        let (no_copy, unchanged) = (copy.is_none().then_some(Read::NoCopy(pod.uid)), Some(Read::Unchanged(pod)));
        let (reads, write) = match step {
            Step::Create => return self.pass_gate(number, pod, servers),
            Step::Follow if self.labelled(copy?) != copy? => {
                ([None; 2], Write::Update { name: copy_name, from: copy?, to: self.labelled(copy?) })
            }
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

    fn pass_gate(&mut self, number: u8, pod: Object, servers: &Servers) -> Option<Run> {
        let (index, needs) = (usize::from(number), self.setup.needs);
        let Some(mut wait) = self.pods[index].wait else {
            self.set_wait(number, Some(Wait::default()));
            return None;
        };
        for secret in SECRETS.into_iter().filter(|secret| self.waits_for(number, *secret)) {
            let (verdict, is_token) = (self.verdict(secret, number), secret == TOKEN_SECRET);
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
        let has_secrets = wait.passed == [true; 2] && (wait.has_tokens || self.has(Flaw::NoWaitForTokens));
        if needs.secrets() && !has_secrets || needs.policy() && !self.backlog.lets_pass(number) {
            return None;
        }
        self.set_wait(number, None);
        let looks_again = !std::mem::take(&mut self.pods[index].never_copied) && !self.has(Flaw::NoSecondLook);
        let start_was_on_record = servers.shows_start(number, pod.uid);
        Some(Run {
            reads: [looks_again.then_some(Read::StillWantsCopy(pod.uid)), None],
            write: Write::Create(Name::PodCopy(number), self.labelled(Object { of: pod.uid, ..pod })),
            circumstances: Circumstances {
                needs_secrets: needs.secrets(),
                announced: wait.announced,
                start_was_on_record,
            },
        })
    }

    /// Tokens are deleted only once their pod has gone, so a stale list can only hide them, and no read confirms them.
    pub(super) fn run_tokens(&mut self, pod: u8, servers: &Servers) -> Option<Run> {
        (self.setup.needs.secrets() && self.knows_pods()).then_some(())?;
        (self.is_waiting(pod) || self.is_current(Cache::SecretCopies)).then_some(())?;
        let served = self.cached(Name::Pod(pod)).map(|it| it.uid);
        let copied = self.look(Name::PodCopy(pod), servers).map(|copy| copy.of);
        let tokens = self.look(Name::Tokens(pod), servers);
        if let Some(uid) = served.filter(|_| self.is_waiting(pod) || copied == served) {
            if !token_holders(tokens).any(|it| it == uid) {
                return Some(Run::new([Some(Read::Token(uid)), None], Write::CreateTokens { pod, uid }));
            }
            self.vouch_for_tokens(pod, uid);
        }
        let uid = token_holders(tokens).find(|uid| ![served, copied].contains(&Some(*uid)))?;
        Some(Run::new(self.proof(uid), Write::DeleteTokens { pod, uid }))
    }

    pub(super) fn vouch_for_tokens(&mut self, pod: u8, uid: u8) {
        if self.cached(Name::Pod(pod)).is_some_and(|it| it.uid == uid) {
            self.pods[usize::from(pod)].wait.iter_mut().for_each(|wait| wait.has_tokens = true);
        }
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
