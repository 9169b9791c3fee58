//! What is remembered about a pod between its runs. A restart may lose it: a step then takes another read.

use crate::api::{Basis, Kind, Object};
use crate::sync::{Context, Wait};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Default)]
struct Memory {
    /// By UID: a pod can be replaced under its name during any await.
    notes: RefCell<HashMap<Box<str>, Notes>>,
    /// The tenant's pods as of this resource version may have had a copy, from this process or another.
    known_until: Cell<u64>,
}

#[derive(Default)]
pub struct Notes {
    /// It was created during this term, and no copy has been attempted.
    pub never_copied: bool,
    /// By the ephemeral container that waits, or under the empty name for the pod itself.
    pub waits: HashMap<String, Wait>,
    /// Its token Secret may go, for as long as this reason holds.
    pub spares_tokens: Option<Spare>,
    /// The version that came of writing a refusal into its status.
    pub refusal_shown_at: Option<u64>,
    /// A binding has been written, so this version is outdated, unless a restore has undone that.
    pub bound_at: Option<(u64, Basis)>,
    /// The final state of its copy.
    pub final_copy: Option<Rc<Object>>,
}

/// Why a pod can do without its token Secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Spare {
    /// Something else keeps it from having a copy.
    Waits,
    /// It has finished, and the quota on Secrets is full.
    Finished,
}

impl Notes {
    fn is_empty(&self) -> bool {
        let Self { never_copied, waits, spares_tokens, refusal_shown_at, bound_at, final_copy } = self;
        !never_copied
            && waits.is_empty()
            && spares_tokens.is_none()
            && refusal_shown_at.is_none()
            && bound_at.is_none()
            && final_copy.is_none()
    }
}

impl Memory {
    fn is_first_sight(&self, version: u64) -> bool {
        self.known_until.replace(self.known_until.get().max(version)) < version
    }

    fn with_notes<T>(&self, uid: &str, access: impl FnOnce(&mut Notes) -> T) -> T {
        let mut all = self.notes.borrow_mut();
        let (uid, mut notes) = all.remove_entry(uid).unwrap_or_else(|| (uid.into(), Notes::default()));
        let result = access(&mut notes);
        all.extend((!notes.is_empty()).then_some((uid, notes)));
        result
    }
}

pub async fn begin_term(cx: &Context) {
    let page = cx.tenant.page(Kind::POD, "", &[("limit", "1")]).await;
    let version = page.ok().and_then(|page| page.metadata.resource_version.parse().ok());
    cx.term_memory::<Memory>().known_until.set(version.unwrap_or(u64::MAX));
}

/// Takes note of a pod that has entered the cache. After a stale list, the watch shows a pod's creation again.
pub fn is_first_sight(cx: &Context, version: u64) -> bool {
    cx.term_memory::<Memory>().is_first_sight(version)
}

/// Reads or changes the notes on the pod with this UID.
pub fn with<T>(cx: &Context, uid: &str, access: impl FnOnce(&mut Notes) -> T) -> T {
    cx.term_memory::<Memory>().with_notes(uid, access)
}

pub fn forget(cx: &Context, uid: &str) {
    cx.term_memory::<Memory>().notes.borrow_mut().remove(uid);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_that_the_watch_repeats_is_no_first_sight() {
        let memory = Memory { known_until: Cell::new(5), ..Memory::default() };
        assert_eq!(
            [4, 7, 9, 7, 9, 10].map(|version| memory.is_first_sight(version)),
            [false, true, true, false, false, true]
        );
    }

    #[test]
    fn a_run_for_a_pod_cannot_use_up_or_borrow_its_successors_notes() {
        let memory = Memory::default();
        memory.with_notes("successor", |notes| notes.never_copied = true);
        let take = |uid: &str| memory.with_notes(uid, |notes| std::mem::take(&mut notes.never_copied));
        assert_eq!(["predecessor", "successor", "successor"].map(take), [false, true, false]);
        assert!(memory.notes.borrow().is_empty());
    }
}
