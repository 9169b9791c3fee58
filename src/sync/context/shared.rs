//! What a kind may use: the operator's choices, the two clusters, the caches and the queue.

use super::caches::Caches;
use super::catalog::Catalog;
use super::settings::Settings;
use crate::api::{Cluster, WriteSwitch};
use crate::engine::Queue;
use crate::translate::Rules;
use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct Context {
    pub rules: Rules,
    pub settings: Settings,
    pub tenant: Cluster,
    pub super_: Cluster,
    pub catalog: Catalog,
    pub caches: Caches,
    pub queue: Queue,
    pub(in crate::sync) switch: Arc<WriteSwitch>,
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

    /// Whether this replica is the one that writes.
    pub fn is_leading(&self) -> bool {
        self.queue.is_open()
    }
}
