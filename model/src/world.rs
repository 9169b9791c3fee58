//! The whole state, and all that can happen in it.

use std::iter::successors;

use crate::flaw::Flaw;
use crate::object::{Name, Object, PODS, POLICY, SECRETS, TOKEN_SECRET, USUAL_GRACE};
use crate::rules::{self, Record, Rule};
use crate::servers::{Servers, Write};
use crate::setup::Setup;
use crate::syncer::{Answer, Cache, Run, Syncer, Worker};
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
    Lists(Cache),
    WatchDelivers(Name),
    LateWriteArrives(Worker),
    TokenIsFilledIn,
    KubeletStartsOrEnds(u8),
    BarrierCatchesUp,
    BarrierFindsMislabelled,
    Step(Worker),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    /// A Secret, or the policy.
    Puts(Name),
    Deletes(Name),
    CreatesPod(u8),
    /// The tenant's pod, or as a meddler its copy.
    DeletesPod {
        name: Name,
        grace: u8,
    },
    BacksUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A 410: the cache lists again in the same epoch, and skips the events in between.
    WatchExpires(Cache),
    /// A list, after a 410 or in a new epoch, shows this name as it once was. The watch goes on from there.
    ListIsStale(Name),
    ReplyIsLost(Worker),
    RequestIsLost(Worker),
    WriteIsRefused(Worker),
    WaitTimesOut(u8),
    /// The leader crashes or freezes, and a new process or a standby follows it.
    Takeover,
    /// The super cluster goes back to the last backup.
    Restore,
    /// It goes back to before its first copy.
    RestoreToNothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub servers: Servers,
    syncer: Syncer,
    /// Each name's last states, for a stale list or a standby's cache. Empty once no fault is left, as is the backup.
    past: [Watch; Name::COUNT],
    backup: Servers,
    /// The writes that a crashed or frozen leader had begun. They arrive at any time, or never.
    late_writes: [Option<Run>; Worker::ALL.len()],
    record: Record,
    writes_left: u8,
    faults_left: u8,
    pub broken: Option<Rule>,
}

impl World {
    /// At rest after these `first` writes, and just backed up.
    pub fn new(setup: Setup, first: impl Iterator<Item = User>, writes_left: u8, faults_left: u8) -> Self {
        let (servers, past, backup, late_writes, record, broken) = Default::default();
        let syncer = Syncer::begin_term(Setup { flaw: None, ..setup }, &servers, past);
        let at_rest = |world: Self| successors(Some(world), Self::calmer).last().expect("there is a first");
        let empty =
            Self { servers, syncer, past, backup, late_writes, record, writes_left: u8::MAX, faults_left, broken };
        let mut world =
            first.fold(at_rest(empty), |world, user| at_rest(world.after(Action::User(user)).expect("it can")));
        (world.syncer.setup, world.writes_left, world.backup) = (setup, writes_left, world.servers.backup());
        world.send_events();
        world
    }

    pub fn setup(&self) -> Setup {
        self.syncer.setup
    }

    fn workers(&self) -> impl Iterator<Item = Worker> + use<> {
        let needs = self.setup().needs;
        Worker::ALL.into_iter().filter(move |worker| match worker {
            Worker::Secret(_) | Worker::Tokens(_) => needs.secrets(),
            Worker::Pod(_) => true,
            Worker::Policy => needs.policy(),
        })
    }

    fn progress(&self) -> impl Iterator<Item = Progress> + use<'_> {
        let needs = self.setup().needs;
        let lists = Cache::all(needs).filter(|cache| self.syncer.awaits_list(*cache));
        let events = Name::ALL.into_iter().filter(|name| self.syncer.watch(*name).is_late());
        let late = Worker::ALL.into_iter().filter(|worker| self.late_writes[worker.index()].is_some());
        (lists.map(Progress::Lists).chain(events.map(Progress::WatchDelivers)))
            .chain(late.map(Progress::LateWriteArrives))
            .chain([Progress::TokenIsFilledIn])
            .chain(PODS.map(Progress::KubeletStartsOrEnds))
            .chain(self.workers().map(Progress::Step))
            .chain(
                [Progress::BarrierCatchesUp, Progress::BarrierFindsMislabelled]
                    .into_iter()
                    .filter(move |_| needs.policy()),
            )
    }

    /// Some of these turn out to be impossible, or to change nothing.
    pub fn actions(&self, actions: &mut Vec<Action>) {
        let needs = self.setup().needs;
        actions.extend(self.progress().map(Action::Progress));
        if self.writes_left > 0 {
            let secrets = SECRETS.map(Name::Secret).into_iter().filter(|_| needs.secrets());
            let needed = secrets.chain(needs.policy().then_some(Name::Policy));
            let pods = PODS.into_iter().flat_map(|pod| [Name::Pod(pod), Name::PodCopy(pod)]);
            let users = (needed.flat_map(|name| [User::Puts(name), User::Deletes(name)]))
                .chain(PODS.map(User::CreatesPod))
                .chain(pods.flat_map(|name| [0, USUAL_GRACE].map(|grace| User::DeletesPod { name, grace })))
                .chain((self.faults_left > 0).then_some(User::BacksUp));
            actions.extend(users.map(Action::User));
        }
        if self.faults_left > 0 {
            let of_writes = [Fault::ReplyIsLost, Fault::RequestIsLost, Fault::WriteIsRefused];
            let writers = Worker::ALL.into_iter().filter(|worker| self.writing(*worker).is_some());
            let have_a_past = Name::ALL.into_iter().filter(|name| self.past[name.index()].is_late());
            let faults = (writers.flat_map(|worker| of_writes.map(|fault| fault(worker))))
                .chain(Cache::all(needs).map(Fault::WatchExpires))
                .chain(have_a_past.map(Fault::ListIsStale))
                .chain(PODS.map(Fault::WaitTimesOut).into_iter().filter(|_| needs.secrets()))
                .chain([Fault::Takeover, Fault::Restore, Fault::RestoreToNothing]);
            actions.extend(faults.map(Action::Fault));
        }
    }

    pub fn after(&self, action: Action) -> Option<Self> {
        let mut next = *self;
        match action {
            Action::Progress(progress) => next.advance(progress)?,
            Action::User(user) => next.operate(user)?,
            Action::Fault(fault) => next.suffer(fault)?,
        }
        next.syncer.forget_old_verdicts();
        if next == *self {
            return None;
        }
        next.writes_left -= u8::from(matches!(action, Action::User(_)));
        next.faults_left -= u8::from(matches!(action, Action::Fault(_)));
        next.send_events();
        Some(next)
    }

    /// The same state, with the users and the faults finished.
    pub fn left_alone(self) -> Self {
        Self { past: Default::default(), backup: Servers::default(), writes_left: 0, faults_left: 0, ..self }
    }

    /// The next state of one run in which only progress happens. The caches go first, so that retries end.
    pub fn calmer(&self) -> Option<Self> {
        self.progress().find_map(|progress| self.after(Action::Progress(progress)))
    }

    fn send_events(&mut self) {
        for name in Name::ALL {
            self.syncer.notice(name, &self.servers);
            let (live, past) = (self.servers.packed(name), &mut self.past[name.index()]);
            match Cache::of(name) {
                Some(_) => past.send(live),
                None => *past = Watch::listed(live),
            }
        }
        if self.faults_left == 0 {
            (self.past, self.backup) = Default::default();
        }
    }

    fn advance(&mut self, progress: Progress) -> Option<()> {
        match progress {
            Progress::Lists(cache) => self.syncer.list(cache, None, &self.servers),
            Progress::BarrierCatchesUp => self.syncer.catch_up(&self.servers)?,
            Progress::BarrierFindsMislabelled => self.syncer.relabel()?,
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
                self.put(Name::Secret(TOKEN_SECRET));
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
                None => self.syncer.step(worker, &self.servers),
            },
        }
        Some(())
    }

    fn operate(&mut self, user: User) -> Option<()> {
        match user {
            User::Puts(name) => self.put(name),
            User::Deletes(name) => {
                let index = index_in_record(name);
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
            User::BacksUp => self.backup = self.servers.backup(),
        }
        Some(())
    }

    /// A token Secret is made empty, and gets its token with the next change.
    fn put(&mut self, name: Name) {
        let generation = &mut self.record.generations[index_in_record(name)];
        *generation += 1;
        let content = Object { content: *generation, ..Object::default() };
        self.servers.apply(match self.servers.get(name) {
            Some(from) => Write::Update { name, from, to: Object { uid: from.uid, ..content } },
            None => Write::Create(name, Object { is_unfilled: name == Name::Secret(TOKEN_SECRET), ..content }),
        });
    }

    fn suffer(&mut self, fault: Fault) -> Option<()> {
        match fault {
            Fault::WatchExpires(cache) => self.syncer.list(cache, None, &self.servers),
            Fault::ListIsStale(name) => {
                let concerns_policy = self.setup().needs.policy() && Cache::of(name) != Some(Cache::SecretCopies);
                self.record.had_stale_list |= concerns_policy && !self.syncer.has(Flaw::StaleListUnderPolicy);
                self.syncer.list(Cache::of(name)?, Some((name, self.past[name.index()])), &self.servers)
            }
            Fault::ReplyIsLost(worker) | Fault::RequestIsLost(worker) | Fault::WriteIsRefused(worker) => {
                let run = self.writing(worker)?;
                if fault == Fault::ReplyIsLost(worker) {
                    self.judge_and_apply(run);
                }
                let answer = if fault == Fault::WriteIsRefused(worker) { Answer::Refused } else { Answer::None };
                self.syncer.answered(worker, answer, &self.servers);
            }
            Fault::WaitTimesOut(pod) => self.syncer.time_out(pod),
            Fault::Takeover => {
                for worker in Worker::ALL {
                    let can_be_late = |run: &Run| run.write.may_be_late() || self.syncer.has(Flaw::LateWrite);
                    let earlier = self.late_writes[worker.index()];
                    self.late_writes[worker.index()] = self.writing(worker).filter(can_be_late).or(earlier);
                }
                self.syncer = Syncer::begin_term(self.setup(), &self.servers, self.past);
            }
            Fault::Restore => self.restore(self.backup),
            Fault::RestoreToNothing => self.restore(Servers::default()),
        }
        Some(())
    }

    /// The server stops for it, so no request outlives it, and the syncer's epoch ends before another succeeds.
    fn restore(&mut self, backup: Servers) {
        for pod in PODS {
            let Some(copy) = self.servers.get(Name::PodCopy(pod)) else { continue };
            let is_kept =
                backup.get(Name::PodCopy(pod)).is_some_and(|it| (it.uid, it.started) == (copy.uid, copy.started));
            self.record.meddled[usize::from(pod)] |= u8::from(copy.started && !is_kept) << copy.of;
        }
        self.servers.restore(&backup);
        for name in Name::ALL.into_iter().filter(|name| name.is_in_super()) {
            self.past[name.index()] = Watch::listed(backup.packed(name));
        }
        self.late_writes = Default::default();
        self.syncer.end_super_epoch();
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

fn index_in_record(name: Name) -> usize {
    if let Name::Secret(secret) = name { secret.into() } else { POLICY }
}
