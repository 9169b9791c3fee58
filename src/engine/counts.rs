//! For indexes over a cache, in which many objects may stand for one member.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

/// A set whose members are counted.
pub struct Counts<T>(RefCell<HashMap<T, usize>>);

impl<T> Default for Counts<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone + Eq + Hash> Counts<T> {
    pub fn contains(&self, member: &T) -> bool {
        self.0.borrow().contains_key(member)
    }

    /// Returns the members that came or went.
    pub fn replace(&self, old: Vec<T>, new: Vec<T>) -> Vec<T> {
        let (mut counts, mut changed) = (self.0.borrow_mut(), Vec::new());
        for member in new {
            let count = counts.entry(member.clone()).or_default();
            *count += 1;
            changed.extend((*count == 1).then_some(member));
        }
        for member in old {
            match counts.get_mut(&member) {
                Some(count) if *count > 1 => *count -= 1,
                _ => changed.extend(counts.remove(&member).map(|_| member)),
            }
        }
        changed
    }
}
