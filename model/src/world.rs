//! The whole state, and all that can happen in it.

use std::iter::successors;

use crate::flaw::Flaw;
use crate::rules::{self, Record, Rule};
use crate::servers::{Name, Object, PODS, SECRETS, Servers, TOKEN_SECRET, USUAL_GRACE, Write};
use crate::syncer::{Answer, Run, Syncer, Worker};
use crate::watch::Watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Progress(Progress),
    User(User),
    Fault(Fault),
}

/// What goes on by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    WatchDelivers(Name),
    LateWriteArrives(Worker),
    TokenIsFilledIn,
    KubeletStartsOrEnds(u8),
    Step(Worker),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    PutsSecret(u8),
    DeletesSecret(u8),
    CreatesPod(u8),
    /// The tenant's pod, or as a meddler its copy.
    DeletesPod {
        name: Name,
        grace: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It lists again, and skips the events in between.
    WatchRestarts(Name),
    ReplyIsLost(Worker),
    RequestIsLost(Worker),
    WriteIsRefused(Worker),
    WaitTimesOut(u8),
    /// A new process lists everything.
    Crash,
    /// A standby takes over, with caches of its own.
    LeaderFreezes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub servers: Servers,
    syncer: Syncer,
    /// As late as they can be, and empty once no fault is left.
    standby: [Watch; 8],
    /// The writes that a crashed or frozen leader had begun. They arrive at any time, or never.
    late_writes: [Option<Run>; 6],
    record: Record,
    writes_left: u8,
    faults_left: u8,
    pub broken: Option<Rule>,
}

impl World {
    /// At rest, with both Secrets, and with the first pod running or none.
    pub fn new(has_pod: bool, writes: u8, faults: u8) -> Self {
        let (servers, standby, late_writes, record) = Default::default();
        let syncer = Syncer::begin_term(&servers, standby);
        let mut world =
            Self { servers, syncer, standby, late_writes, record, writes_left: 3, faults_left: 0, broken: None };
        for user in SECRETS.map(User::PutsSecret).into_iter().chain(has_pod.then_some(User::CreatesPod(0))) {
            world = successors(world.after(Action::User(user), None), |it| it.calmer(None)).last().expect("it can");
        }
        let standby = if faults > 0 { world.lists() } else { standby };
        Self { standby, writes_left: writes, faults_left: faults, ..world }
    }

    fn lists(&self) -> [Watch; 8] {
        Name::ALL.map(|name| Watch::listed(self.servers.get(name)))
    }

    fn late_watches(&self) -> impl Iterator<Item = Name> + use<'_> {
        Name::ALL.into_iter().filter(|name| self.syncer.watch(*name).is_late())
    }

    fn progress(&self) -> impl Iterator<Item = Progress> + use<'_> {
        let late = Worker::ALL.into_iter().filter(|worker| self.late_writes[worker.index()].is_some());
        (self.late_watches().map(Progress::WatchDelivers).chain(late.map(Progress::LateWriteArrives)))
            .chain([Progress::TokenIsFilledIn])
            .chain(PODS.map(Progress::KubeletStartsOrEnds))
            .chain(Worker::ALL.map(Progress::Step))
    }

    /// Some of these turn out to be impossible, or to change nothing.
    pub fn actions(&self, actions: &mut Vec<Action>) {
        actions.extend(self.progress().map(Action::Progress));
        if self.writes_left > 0 {
            let pods = PODS.into_iter().flat_map(|pod| [Name::Pod(pod), Name::PodCopy(pod)]);
            let deletions = pods.flat_map(|name| [0, USUAL_GRACE].map(|grace| User::DeletesPod { name, grace }));
            let others = [SECRETS.map(User::PutsSecret), SECRETS.map(User::DeletesSecret), PODS.map(User::CreatesPod)];
            actions.extend(others.into_iter().flatten().chain(deletions).map(Action::User));
        }
        if self.faults_left > 0 {
            let of_writes = [Fault::ReplyIsLost, Fault::RequestIsLost, Fault::WriteIsRefused];
            let writers = Worker::ALL.into_iter().filter(|worker| self.writing(*worker).is_some());
            let faults = (writers.flat_map(|worker| of_writes.map(|fault| fault(worker))))
                .chain(self.late_watches().map(Fault::WatchRestarts))
                .chain(PODS.map(Fault::WaitTimesOut))
                .chain([Fault::Crash, Fault::LeaderFreezes]);
            actions.extend(faults.map(Action::Fault));
        }
    }

    pub fn after(&self, action: Action, flaw: Option<Flaw>) -> Option<Self> {
        let mut next = *self;
        match action {
            Action::Progress(progress) => next.advance(progress, flaw)?,
            Action::User(user) => next.operate(user)?,
            Action::Fault(fault) => next.suffer(fault, flaw)?,
        }
        if flaw != Some(Flaw::EarlyVerdict) {
            next.syncer.forget_old_verdicts();
        }
        if next == *self {
            return None;
        }
        next.writes_left -= u8::from(matches!(action, Action::User(_)));
        next.faults_left -= u8::from(matches!(action, Action::Fault(_)));
        next.send_events(flaw);
        Some(next)
    }

    /// The same state, with the users and the faults finished.
    pub fn left_alone(self) -> Self {
        Self { standby: Default::default(), writes_left: 0, faults_left: 0, ..self }
    }

    /// The next state of one run in which only progress happens. The watches go first, so that retries end.
    pub fn calmer(&self, flaw: Option<Flaw>) -> Option<Self> {
        self.progress().find_map(|progress| self.after(Action::Progress(progress), flaw))
    }

    fn send_events(&mut self, flaw: Option<Flaw>) {
        for name in Name::ALL {
            let (live, standby) = (self.servers.get(name), &mut self.standby[name.index()]);
            self.syncer.notice(name, live);
            // These events only start a run, which reads for itself and may start as late as it likes.
            let is_only_a_wake = matches!(name, Name::Secret(_)) && flaw != Some(Flaw::CachedRead);
            if is_only_a_wake {
                self.syncer.deliver(name);
            }
            // A new leader asks the server about the copies of Secrets until it has listed them again.
            if self.faults_left == 0 || is_only_a_wake || matches!(name, Name::SecretCopy(_)) {
                *standby = Watch::listed(live.filter(|_| self.faults_left > 0));
            } else if standby.lacks(live) {
                if standby.is_full() {
                    standby.deliver();
                }
                standby.send(live);
            }
        }
    }

    fn advance(&mut self, progress: Progress, flaw: Option<Flaw>) -> Option<()> {
        match progress {
            Progress::WatchDelivers(name) => self.syncer.deliver(name),
            Progress::LateWriteArrives(worker) => {
                let mut run = self.late_writes[worker.index()].take()?;
                if let Write::Create(Name::PodCopy(pod), copy) = run.write {
                    run.circumstances.start_was_on_record = self.servers.shows_start(pod, copy.of);
                }
                self.judge_and_apply(run);
            }
            Progress::TokenIsFilledIn => {
                self.servers.get(Name::Secret(TOKEN_SECRET)).filter(|secret| secret.is_unfilled)?;
                self.put_secret(TOKEN_SECRET);
            }
            Progress::KubeletStartsOrEnds(pod) => {
                let (name, copy) = (Name::PodCopy(pod), self.servers.get(Name::PodCopy(pod))?);
                self.servers.apply(match copy.grace {
                    Some(_) => Write::delete(name, copy, 0),
                    None => Write::Update { name, from: copy, to: Object { started: true, ..copy } },
                });
            }
            Progress::Step(worker) => match self.writing(worker) {
                Some(run) => {
                    let answer = if self.judge_and_apply(run) { Answer::Done } else { Answer::Conflict };
                    self.syncer.answered(worker, answer, &self.servers);
                }
                None => self.syncer.step(worker, &self.servers, flaw),
            },
        }
        Some(())
    }

    fn operate(&mut self, user: User) -> Option<()> {
        match user {
            User::PutsSecret(secret) => self.put_secret(secret),
            User::DeletesSecret(secret) => {
                let (name, index) = (Name::Secret(secret), usize::from(secret));
                self.servers.apply(Write::delete(name, self.servers.get(name)?, 0));
                self.record.generations[index] += 1;
                self.record.deleted_at[index] = self.record.generations[index];
            }
            User::CreatesPod(pod) => {
                let object = Object { floors: self.record.generations, ..Object::default() };
                // The two names are alike, so the first is used first.
                let is_its_turn = pod == 0 || self.servers.last_uid(Name::Pod(0)) > 0;
                (is_its_turn && self.servers.apply(Write::Create(Name::Pod(pod), object))).then_some(())?;
            }
            User::DeletesPod { name, grace } => {
                let target = self.servers.get(name)?;
                self.servers.apply(Write::delete(name, target, grace));
                if let Name::PodCopy(pod) = name {
                    self.record.meddled[usize::from(pod)] |= 1 << target.of;
                }
            }
        }
        Some(())
    }

    /// A token Secret is made empty, and gets its token with the next change.
    fn put_secret(&mut self, secret: u8) {
        let (name, generation) = (Name::Secret(secret), &mut self.record.generations[usize::from(secret)]);
        *generation += 1;
        let content = Object { generation: *generation, ..Object::default() };
        self.servers.apply(match self.servers.get(name) {
            Some(from) => Write::Update { name, from, to: Object { uid: from.uid, ..content } },
            None => Write::Create(name, Object { is_unfilled: secret == TOKEN_SECRET, ..content }),
        });
    }

    fn suffer(&mut self, fault: Fault, flaw: Option<Flaw>) -> Option<()> {
        match fault {
            Fault::WatchRestarts(name) => drop(self.syncer.read(name, &self.servers)),
            Fault::ReplyIsLost(worker) | Fault::RequestIsLost(worker) | Fault::WriteIsRefused(worker) => {
                let run = self.writing(worker)?;
                if fault == Fault::ReplyIsLost(worker) {
                    self.judge_and_apply(run);
                }
                let answer = if fault == Fault::WriteIsRefused(worker) { Answer::Refused } else { Answer::None };
                self.syncer.answered(worker, answer, &self.servers);
            }
            Fault::WaitTimesOut(pod) => self.syncer.time_out(pod),
            Fault::Crash | Fault::LeaderFreezes => {
                for worker in Worker::ALL {
                    let can_be_late = |run: &Run| !run.write.is_create() || flaw == Some(Flaw::LateCreate);
                    let earlier = self.late_writes[worker.index()];
                    self.late_writes[worker.index()] = self.writing(worker).filter(can_be_late).or(earlier);
                }
                let watches = if fault == Fault::Crash { self.lists() } else { self.standby };
                self.syncer = Syncer::begin_term(&self.servers, watches);
            }
        }
        Some(())
    }

    fn writing(&self, worker: Worker) -> Option<Run> {
        self.syncer.run_of(worker).filter(Run::is_writing)
    }

    fn judge_and_apply(&mut self, run: Run) -> bool {
        let broken = rules::broken_by(run.write, run.circumstances, &self.servers, &self.record);
        let succeeded = self.servers.apply(run.write);
        self.broken = self.broken.or(broken.filter(|_| succeeded));
        succeeded
    }
}
