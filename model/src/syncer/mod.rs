//! One term of a syncer. The product's functions decide; the requests around them follow its reconcilers by hand.
//!
//! Any idle worker may run at any time, so the queue and its wakes are not modelled.

mod pod;
mod secret;

use crate::flaw::Flaw;
use crate::rules::Circumstances;
use crate::servers::{Name, Object, PODS, Servers, Write};
use crate::watch::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Worker {
    Secret(u8),
    Tokens(u8),
    Pod(u8),
}

impl Worker {
    pub const ALL: [Self; 6] =
        [Self::Secret(0), Self::Secret(1), Self::Tokens(0), Self::Tokens(1), Self::Pod(0), Self::Pod(1)];

    pub fn index(self) -> usize {
        usize::from(match self {
            Self::Secret(number) => number,
            Self::Tokens(number) => 2 + number,
            Self::Pod(number) => 4 + number,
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
    watches: [Watch; 8],
    runs: [Option<Run>; 6],
    secrets: [secret::Notes; 2],
    pods: [pod::Notes; 2],
    /// The pods up to these UIDs may have had a copy.
    known_until: [u8; 2],
}

impl Syncer {
    pub fn begin_term(servers: &Servers, watches: [Watch; 8]) -> Self {
        let (runs, secrets, pods) = Default::default();
        Self { watches, runs, secrets, pods, known_until: PODS.map(|pod| servers.last_uid(Name::Pod(pod))) }
    }

    pub fn watch(&self, name: Name) -> Watch {
        self.watches[name.index()]
    }

    pub fn run_of(&self, worker: Worker) -> Option<Run> {
        self.runs[worker.index()]
    }

    fn cached(&self, name: Name) -> Option<Object> {
        self.watch(name).cached
    }

    /// Puts an event on its way, if the server's state is news.
    pub fn notice(&mut self, name: Name, live: Option<Object>) {
        if self.watch(name).lacks(live) {
            if self.watch(name).is_full() {
                self.deliver(name);
            }
            self.watches[name.index()].send(live);
        }
    }

    pub fn deliver(&mut self, name: Name) {
        let old = self.cached(name);
        self.watches[name.index()].deliver();
        self.cache_changed(name, old, true);
    }

    /// A list, or the answer to a request. Older events no longer count.
    pub fn read(&mut self, name: Name, servers: &Servers) -> Option<Object> {
        let old = self.cached(name);
        self.watches[name.index()] = Watch::listed(servers.get(name));
        self.cache_changed(name, old, false);
        self.cached(name)
    }

    fn cache_changed(&mut self, name: Name, old: Option<Object>, watched: bool) {
        if let Name::Pod(pod) = name
            && old.map(|it| it.uid) != self.cached(name).map(|it| it.uid)
        {
            self.meet_pod(pod, watched);
        }
    }

    /// Starts a run, or makes its next read.
    pub fn step(&mut self, worker: Worker, servers: &Servers, flaw: Option<Flaw>) {
        self.runs[worker.index()] = match (self.run_of(worker), worker) {
            (None, Worker::Secret(secret)) => self.run_secret(secret, servers, flaw),
            (None, Worker::Tokens(pod)) => self.run_tokens(pod, servers, flaw),
            (None, Worker::Pod(pod)) => self.run_pod(pod, servers, flaw),
            (Some(mut run), Worker::Secret(number) | Worker::Tokens(number) | Worker::Pod(number)) => {
                let read = run.reads.iter_mut().find_map(Option::take);
                read.is_none_or(|read| self.confirm(number, read, servers)).then_some(run)
            }
        };
    }

    /// Ends a run. After any answer but a refusal the cache knows the outcome, or has a doubt and asks for it.
    pub fn answered(&mut self, worker: Worker, answer: Answer, servers: &Servers) {
        let write = self.runs[worker.index()].take().expect("it was writing").write;
        if let Some(name) = write.name().filter(|_| answer != Answer::Refused) {
            self.read(name, servers);
        }
        if let Worker::Secret(secret) = worker {
            self.conclude_secret(secret, answer);
        }
    }
}

/// A UID as the product has them.
fn text(uid: u8) -> &'static str {
    ["0", "1", "2", "3", "4", "5", "6", "7"][usize::from(uid)]
}
