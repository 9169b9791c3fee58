//! The keys with unfinished work that new pods must wait for, and how old that work is.

use crate::engine::Key;
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::Instant;

/// After this long without an outcome, a key holds only the pods that cannot do without it.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// When the syncer learnt of a write. The older of two is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    /// A list has shown it, so it may be from before any pod.
    Unknown,
    Since(Instant),
}

struct Work {
    /// Of the oldest write that no run has carried out.
    age: Age,
    /// Of the oldest write that came after the key's last run began. That run may have missed it.
    next: Option<Age>,
    /// When the key entered the backlog, or last had an outcome.
    waiting_since: Instant,
}

#[derive(Default)]
pub struct Backlog {
    open: HashMap<Key, Work>,
    /// What will not be done until somebody changes something, and why.
    refused: HashMap<Key, (Age, String)>,
}

/// What a pod has to wait for.
#[derive(Debug, PartialEq)]
pub enum Hold {
    /// Until the key has had an outcome, and no longer than this, if there is a time.
    Open(Key, Option<Instant>),
    Refused(Key, String),
}

/// How a pod depends on a key in the backlog.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It waits, however long that takes.
    Strict,
    /// It waits, unless the key is refused or stuck.
    Lenient,
    None,
}

impl Backlog {
    pub fn add(&mut self, key: Key, age: Age) {
        let work = self.open.entry(key).or_insert(Work { age, next: None, waiting_since: Instant::now() });
        work.age = work.age.min(age);
        work.next = Some(work.next.map_or(age, |next| next.min(age)));
    }

    /// The age of a key's work, for further work that follows from it.
    pub fn age_of(&self, key: &Key) -> Age {
        self.open.get(key).map_or(Age::Since(Instant::now()), |work| work.age)
    }

    pub fn begin_run(&mut self, key: &Key) {
        self.open.get_mut(key).into_iter().for_each(|work| work.next = None);
    }

    /// A run has carried out all writes from before it began, or was refused. Returns whether a pod may care.
    pub fn end_run(&mut self, key: &Key, refusal: Option<String>) -> bool {
        let (work, earlier) = (self.open.remove(key), self.refused.remove(key));
        let ages = work.iter().map(|work| work.age).chain(earlier.iter().map(|(age, _)| *age));
        let Some(oldest) = ages.min() else { return false };
        self.refused.extend(refusal.map(|why| (key.clone(), (oldest, why))));
        work.and_then(|work| work.next).into_iter().for_each(|next| self.add(key.clone(), next));
        true
    }

    /// One thing that holds a pod which must follow all writes known at `time`. No patience runs out during an outage,
    /// so it counts from `epoch_began` at the earliest.
    pub fn hold(&self, time: Instant, epoch_began: Instant, need: impl Fn(&Key) -> Need) -> Option<Hold> {
        let is_earlier = |age: &Age| *age <= Age::Since(time);
        let refused = self.refused.iter().find(|(key, (age, _))| is_earlier(age) && need(key) == Need::Strict);
        refused.map(|(key, (_, why))| Hold::Refused(key.clone(), why.clone())).or_else(|| {
            self.open.iter().filter(|(_, work)| is_earlier(&work.age)).find_map(|(key, work)| {
                let end = work.waiting_since.max(epoch_began) + PATIENCE;
                match need(key) {
                    Need::Strict => Some(Hold::Open(key.clone(), None)),
                    Need::Lenient if Instant::now() < end => Some(Hold::Open(key.clone(), Some(end))),
                    Need::Lenient | Need::None => None,
                }
            })
        })
    }
}
