//! The work that new pods wait for, after `src/sync/order/backlog.rs`, which has clocks and hash maps.

/// A bit for each pod that has passed the catch-up, and before whose moment this work came.
pub type Age = u8;
/// The age of a change that is seen now.
pub const NOW: Age = 0;

#[derive(Clone, Copy)]
pub enum Key {
    Policy,
    /// The task that finds the pods whose label is due to change.
    Relabel,
    Pod(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Work {
    /// Of the writes that the run in progress has begun with, and of those that no run has.
    begun: Option<Age>,
    next: Option<Age>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Backlog {
    /// A bit for each pod that has passed the catch-up.
    caught_up: u8,
    open: [Work; 4],
}

fn older(one: Option<Age>, other: Option<Age>) -> Option<Age> {
    one.map_or(other, |one| Some(one | other.unwrap_or(NOW)))
}

impl Backlog {
    fn work(&mut self, key: Key) -> &mut Work {
        &mut self.open[match key {
            Key::Policy => 0,
            Key::Relabel => 1,
            Key::Pod(pod) => 2 + usize::from(pod),
        }]
    }

    fn ages(&mut self) -> impl Iterator<Item = &mut Age> {
        self.open.iter_mut().flat_map(|work| [&mut work.begun, &mut work.next]).flatten()
    }

    /// The age of what a list has shown: from before every pod.
    pub fn unknown(&self) -> Age {
        self.caught_up
    }

    pub fn add(&mut self, key: Key, age: Age) {
        let work = self.work(key);
        work.next = older(work.next, Some(age));
    }

    pub fn age_of(mut self, key: Key) -> Option<Age> {
        let work = self.work(key);
        older(work.begun, work.next)
    }

    pub fn begin_run(&mut self, key: Key) {
        *self.work(key) = Work { begun: self.age_of(key), next: None };
    }

    pub fn end_run(&mut self, key: Key, has_succeeded: bool) {
        let next = if has_succeeded { self.work(key).next } else { self.age_of(key) };
        *self.work(key) = Work { begun: None, next };
    }

    /// This is the pod's moment, unless it has had one: it waits for all that is open now.
    pub fn catch_up(&mut self, pod: u8) {
        let bit = 1 << pod & !self.caught_up;
        self.caught_up |= bit;
        self.ages().for_each(|age| *age |= bit);
    }

    pub fn has_caught_up(&self, pod: u8) -> bool {
        self.caught_up & 1 << pod != 0
    }

    /// The pod needs another catch-up, or none.
    pub fn forget_pod(&mut self, pod: u8) {
        self.caught_up &= !(1 << pod);
        self.ages().for_each(|age| *age &= !(1 << pod));
    }

    pub fn lets_pass(mut self, pod: u8) -> bool {
        self.has_caught_up(pod) && self.ages().all(|age| *age & 1 << pod == 0)
    }
}
