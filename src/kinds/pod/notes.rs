//! What is remembered about a pod between its runs. A restart may lose it: a step then takes another read.

use crate::api::{Basis, Object};
use crate::sync::Wait;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Notes {
    /// It was created during this term, and no copy has been attempted.
    pub never_copied: Cell<bool>,
    /// By the ephemeral container that waits, or under the empty name for the pod itself.
    pub waits: RefCell<HashMap<String, Box<Wait>>>,
    /// Its token Secret may go, for as long as this reason holds.
    pub spares_tokens: Cell<Option<Spare>>,
    /// A binding has been written, so this version is outdated, unless a restore has undone that.
    pub bound_at: RefCell<Option<(u64, Basis)>>,
    /// The final state of its copy.
    pub final_copy: RefCell<Option<Rc<Object>>>,
}

/// Why a pod can do without its token Secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Spare {
    /// Something else keeps it from having a copy.
    Waits,
    /// It has finished, and the quota on Secrets is full.
    Finished,
}

/// The notes on all pods.
#[derive(Default)]
pub struct Notebook {
    /// By UID: a pod can be replaced under its name during any await.
    notes: RefCell<HashMap<Box<str>, Rc<Notes>>>,
    /// The tenant's pods as of this resource version may have had a copy, from this process or another.
    pub known_until: Cell<u64>,
}

impl Notebook {
    pub fn of(&self, uid: &str) -> Rc<Notes> {
        self.notes.borrow_mut().entry(uid.into()).or_default().clone()
    }

    pub fn forget(&self, uid: &str) {
        self.notes.borrow_mut().remove(uid);
    }

    /// Takes note of a pod that has entered the cache. After a stale list, the watch shows a pod's creation again.
    pub fn is_first_sight(&self, version: u64) -> bool {
        self.known_until.replace(self.known_until.get().max(version)) < version
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_that_the_watch_repeats_is_no_first_sight() {
        let notebook = Notebook { known_until: Cell::new(5), ..Notebook::default() };
        assert_eq!(
            [4, 7, 9, 7, 9, 10].map(|version| notebook.is_first_sight(version)),
            [false, true, true, false, false, true]
        );
    }

    #[test]
    fn a_run_for_a_pod_cannot_use_up_or_borrow_its_successors_notes() {
        let notebook = Notebook::default();
        notebook.of("successor").never_copied.set(true);
        let take = |uid: &str| notebook.of(uid).never_copied.take();
        assert_eq!(["predecessor", "successor", "successor"].map(take), [false, true, false]);
    }

    #[test]
    fn a_run_that_outlasts_its_pod_leaves_no_notes() {
        let notebook = Notebook::default();
        let notes = notebook.of("gone");
        notebook.forget("gone");
        notes.never_copied.set(true);
        assert!(notebook.notes.borrow().is_empty());
    }
}
