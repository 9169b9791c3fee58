//! What a cache holds of one name, and the events that are on their way to it.

use std::hash::{Hash, Hasher};

use crate::object::Packed;

pub const MOST_EVENTS_BEHIND: usize = 2;

/// Each name has its own, so events of different objects may come in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    /// What is cached, then each event, and then the last of these again.
    states: [Packed; MOST_EVENTS_BEHIND + 1],
    behind: u8,
}

impl Hash for Watch {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(self.states.iter().fold(self.behind.into(), |word, state| word << 32 | u128::from(state.0)));
    }
}

impl Watch {
    pub fn listed(live: Packed) -> Self {
        Self { states: [live; _], behind: 0 }
    }

    pub fn cached(&self) -> Packed {
        self.states[0]
    }

    pub fn is_late(&self) -> bool {
        self.behind > 0
    }

    pub fn is_full(&self) -> bool {
        usize::from(self.behind) == MOST_EVENTS_BEHIND
    }

    /// Whether this state is neither cached nor on its way.
    pub fn lacks(&self, live: Packed) -> bool {
        self.states[MOST_EVENTS_BEHIND] != live
    }

    /// Puts an event on its way, if this state is news. A watch that is full gives up its oldest event first.
    pub fn send(&mut self, live: Packed) {
        if self.lacks(live) {
            if self.is_full() {
                self.deliver();
            }
            self.behind += 1;
            self.states[self.behind.into()..].fill(live);
        }
    }

    pub fn deliver(&mut self) {
        self.states.copy_within(1.., 0);
        self.behind = self.behind.saturating_sub(1);
    }
}
