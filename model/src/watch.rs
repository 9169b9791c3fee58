//! What a cache holds of one name, and the events that are on their way to it.

use crate::servers::Object;

pub const MOST_EVENTS_BEHIND: usize = 2;

/// Each name has its own, so events of different objects may come in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    pub cached: Option<Object>,
    events: [Option<Option<Object>>; MOST_EVENTS_BEHIND],
}

impl Watch {
    pub fn listed(live: Option<Object>) -> Self {
        Self { cached: live, ..Self::default() }
    }

    pub fn is_late(&self) -> bool {
        self.events[0].is_some()
    }

    pub fn is_full(&self) -> bool {
        self.events.iter().all(Option::is_some)
    }

    /// Whether this state is neither cached nor on its way.
    pub fn lacks(&self, live: Option<Object>) -> bool {
        *self.events.iter().flatten().next_back().unwrap_or(&self.cached) != live
    }

    pub fn send(&mut self, live: Option<Object>) {
        *self.events.iter_mut().find(|event| event.is_none()).expect("it is not full") = Some(live);
    }

    pub fn deliver(&mut self) {
        self.cached = self.events[0].take().unwrap_or(self.cached);
        self.events.rotate_left(1);
    }
}
