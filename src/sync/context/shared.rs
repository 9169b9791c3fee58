//! What a kind may use: the operator's choices, the two clusters, the caches and the queue.

use super::caches::Caches;
use super::catalog::Catalog;
use super::obstacles::Obstacle;
use super::settings::Settings;
use super::standby::Standby;
use super::state::{State, Term};
use crate::api::{Basis, Cluster};
use crate::engine::{Key, Queue};
use crate::pairing::Guard;
use crate::translate::Rules;
use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Context {
    pub rules: Rules,
    pub settings: Settings,
    pub tenant: Cluster,
    pub super_: Cluster,
    pub catalog: Catalog,
    pub caches: Caches,
    pub queue: Queue,
    pub pairing: Guard,
    pub standby: Standby,
    pub(in crate::sync) state: State,
    pub(in crate::sync) memories: Memories,
}

/// Each module's own state, by its type. A module keeps that type private, so no other can reach the state.
#[derive(Default)]
pub(in crate::sync) struct Memories {
    of_process: Memory,
    of_term: Memory,
}

#[derive(Default)]
struct Memory(RefCell<BTreeMap<TypeId, Rc<dyn Any>>>);

impl Memory {
    fn get<T: Default + 'static>(&self) -> Rc<T> {
        let known = self.0.borrow_mut().entry(TypeId::of::<T>()).or_insert_with(|| Rc::<T>::default()).clone();
        known.downcast().unwrap_or_default()
    }
}

impl Memories {
    pub fn end_term(&self) {
        self.of_term.0.take();
    }
}

impl Context {
    /// State that lasts as long as the process, such as an index over a cache.
    pub fn memory<T: Default + 'static>(&self) -> Rc<T> {
        self.memories.of_process.get()
    }

    /// State that is true only while this replica is the one that writes.
    pub fn term_memory<T: Default + 'static>(&self) -> Rc<T> {
        self.memories.of_term.get()
    }

    pub(in crate::sync) fn term(&self) -> Rc<Term> {
        self.state.term.borrow().clone()
    }

    /// The epochs that both clusters are in now.
    pub fn basis(&self) -> Basis {
        Basis([self.tenant.epochs.current(), self.super_.epochs.current()])
    }

    /// What was in the way of this key's last run.
    pub fn obstacle_of(&self, key: &Key) -> Option<Obstacle> {
        self.term().obstacles.of(key)
    }

    /// How many originals of each kind are refused. A pod answers for its tokens.
    pub fn refused(&self) -> BTreeMap<&'static str, usize> {
        self.term().obstacles.refused()
    }

    /// Whether this replica is the one that writes.
    pub fn is_leading(&self) -> bool {
        self.queue.is_open()
    }
}
