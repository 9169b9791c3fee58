//! Why objects have no current copy.

use crate::engine::{Flow, Key};
use crate::translate::event::{Reason, Standing};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

/// What a run has told the tenant about its object.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
    /// The Event that says so.
    pub event: Key,
}

impl Obstacle {
    /// Of two in one run, a refusal outranks a wait, and otherwise the first stands.
    pub fn outranks(&self, earlier: &Self) -> bool {
        self.reason.standing() > earlier.reason.standing()
    }
}

/// The obstacle of each key's last run.
#[derive(Default)]
pub struct Obstacles(RefCell<HashMap<Key, Obstacle>>);

impl Obstacles {
    /// Every run says anew what is wrong, so an obstacle that is not repeated is over. A failed run proves nothing.
    /// Returns whether the key's obstacle has changed.
    pub fn ran(&self, key: &Key, found: Option<Obstacle>, failed: bool) -> bool {
        match found {
            Some(found) => self.0.borrow_mut().insert(key.clone(), found.clone()) != Some(found),
            None => !failed && self.0.borrow_mut().remove(key).is_some(),
        }
    }

    pub fn of(&self, key: &Key) -> Option<Obstacle> {
        self.0.borrow().get(key).cloned()
    }

    pub fn refused(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for (key, obstacle) in self.0.borrow().iter() {
            if obstacle.reason.standing() == Some(Standing::Refused) && key.flow == Flow::Down {
                *counts.entry(key.kind.name()).or_default() += 1;
            }
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Kind;

    fn key(name: usize) -> Key {
        Key::down(Kind::POD, "n", name.to_string())
    }

    #[test]
    fn a_refusal_stands_until_a_run_gets_by_without_it() {
        let obstacles = Obstacles::default();
        let runs = [
            (Some(Reason::WaitingForToken), false, 0),
            (Some(Reason::PolicyRefused), false, 1),
            (Some(Reason::CopyRefused), true, 1),
            (None, true, 1),
            (None, false, 0),
        ];
        for (reason, failed, refused) in runs {
            obstacles.ran(&key(0), reason.map(|reason| Obstacle { reason, message: "".into(), event: key(1) }), failed);
            assert_eq!(obstacles.refused().remove("Pod").unwrap_or(0), refused, "{reason:?}");
        }
    }
}
