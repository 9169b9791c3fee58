//! One term of a syncer. The product's functions decide; the requests around them follow its reconcilers by hand.
//!
//! Any idle worker may run at any time, so the queue and its wakes are not modelled.

mod backlog;
mod caches;
mod pod;
mod policy;
mod secret;

pub use caches::Cache;

use crate::flaw::Flaw;
use crate::object::{Name, PODS};
use crate::rules::Circumstances;
use crate::servers::{Servers, Write};
use crate::setup::Setup;
use crate::watch::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Worker {
    Secret(u8),
    Tokens(u8),
    Pod(u8),
    Policy,
}

impl Worker {
    pub const ALL: [Self; 7] =
        [Self::Secret(0), Self::Secret(1), Self::Tokens(0), Self::Tokens(1), Self::Pod(0), Self::Pod(1), Self::Policy];

    pub fn index(self) -> usize {
        usize::from(match self {
            Self::Secret(number) => number,
            Self::Tokens(number) => 2 + number,
            Self::Pod(number) => 4 + number,
            Self::Policy => 6,
        })
    }
}

/// What is left of a run: consistent reads, any of which may call it off, and then a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    reads: [Option<pod::Read>; 2],
    pub write: Write,
    pub circumstances: Circumstances,
}

impl Run {
    fn new(reads: [Option<pod::Read>; 2], write: Write) -> Self {
        Self { reads, write, circumstances: Circumstances::default() }
    }

    pub fn is_writing(&self) -> bool {
        self.reads == [None; 2]
    }
}

/// What a worker hears of its write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Conflict,
    /// The write may or may not have been applied.
    None,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Syncer {
    pub setup: Setup,
    watches: [Watch; Name::COUNT],
    /// For each [`Cache`], whether its list is from an earlier epoch.
    unlisted: [bool; 5],
    /// A bit for each name: see [`Self::is_unconfirmed`].
    unconfirmed: u16,
    runs: [Option<Run>; Worker::ALL.len()],
    secrets: [secret::Notes; 2],
    pods: [pod::Notes; 2],
    backlog: backlog::Backlog,
    /// The pods up to these UIDs may have had a copy.
    known_until: [u8; 2],
}

impl Syncer {
    /// A takeover ends the epochs of both clusters, so what a standby had in its `watches` counts for nothing.
    pub fn begin_term(setup: Setup, servers: &Servers, watches: [Watch; Name::COUNT]) -> Self {
        let (unlisted, unconfirmed, runs, secrets, pods, backlog) = Default::default();
        let known_until = PODS.map(|pod| servers.last_uid(Name::Pod(pod)));
        let mut syncer = Self { setup, watches, unlisted, unconfirmed, runs, secrets, pods, backlog, known_until };
        Cache::all(setup.needs).for_each(|cache| syncer.unlist(cache));
        syncer
    }

    /// The super cluster's epoch ends. The model has no counter: it drops at once all that carries the old one.
    pub fn end_super_epoch(&mut self) {
        for cache in Cache::all(self.setup.needs).filter(|cache| cache.names().any(Name::is_in_super)) {
            self.unlist(cache);
        }
        if !self.has(Flaw::WriteInLaterEpoch) {
            Worker::ALL.into_iter().for_each(|worker| self.conclude(worker, Answer::Conflict));
        }
        if !self.has(Flaw::VerdictOutlivesEpoch) {
            self.forget_verdicts_on_secrets();
        }
        if !self.has(Flaw::PassOutlivesEpoch) {
            self.pods.iter_mut().for_each(pod::Notes::forget_passed);
            PODS.into_iter().for_each(|pod| self.backlog.forget_pod(pod));
        }
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.setup.flaw == Some(flaw)
    }

    pub fn run_of(&self, worker: Worker) -> Option<Run> {
        self.runs[worker.index()]
    }

    /// Starts a run, or makes its next read.
    pub fn step(&mut self, worker: Worker, servers: &Servers) {
        self.runs[worker.index()] = match (self.run_of(worker), worker) {
            (Some(mut run), Worker::Tokens(pod) | Worker::Pod(pod)) => {
                let read = run.reads.iter_mut().find_map(Option::take);
                if read.is_some_and(|read| !self.confirm(pod, read, servers)) {
                    return self.conclude(worker, Answer::Conflict);
                }
                Some(run)
            }
            (_, Worker::Secret(secret)) => self.run_secret(secret, servers),
            (_, Worker::Tokens(pod)) => self.run_tokens(pod, servers),
            (_, Worker::Pod(pod)) => self.run_pod(pod, servers),
            (_, Worker::Policy) => self.run_policy(servers),
        };
    }

    /// Ends a run. After any answer but a refusal the cache knows the outcome, or has a doubt and asks for it.
    pub fn answered(&mut self, worker: Worker, answer: Answer, servers: &Servers) {
        if answer != Answer::Refused {
            self.read(self.run_of(worker).expect("it was writing").write.name(), servers);
        }
        self.conclude(worker, answer);
    }

    fn conclude(&mut self, worker: Worker, answer: Answer) {
        let Some(run) = self.runs[worker.index()].take() else { return };
        match (worker, run.write) {
            (Worker::Secret(secret), _) => self.conclude_secret(secret, answer),
            (Worker::Policy, _) => self.conclude_policy(answer == Answer::Done),
            (Worker::Pod(pod), _) => self.backlog.end_run(backlog::Key::Pod(pod), answer == Answer::Done),
            (_, Write::CreateTokens { pod, uid }) if answer == Answer::Done => self.vouch_for_tokens(pod, uid),
            _ => {}
        }
    }

    /// A failure stays: no restore and no list undoes it.
    fn forget_verdicts_on_secrets(&mut self) {
        self.secrets.iter_mut().for_each(secret::Notes::forget_success);
        self.pods.iter_mut().for_each(pod::Notes::forget_tokens);
    }
}

/// A UID as the product has them.
fn text(uid: u8) -> &'static str {
    ["0", "1", "2", "3", "4", "5", "6", "7"][usize::from(uid)]
}
