//! A limit on a server's connections that idle callers cannot use to keep others out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub struct Places {
    free: Cell<usize>,
    /// What closes each idle connection, by its turn: the longest idle comes first.
    idle: RefCell<BTreeMap<u64, CancellationToken>>,
    turns: Cell<u64>,
    changed: Notify,
}

/// One connection's, until dropped. It is idle unless a [`Busy`] is held.
pub struct Place {
    places: Rc<Places>,
    evicted: CancellationToken,
    turn: Cell<u64>,
    busy: Cell<usize>,
}

pub struct Busy(Rc<Place>);

impl Places {
    pub fn new(count: usize) -> Rc<Self> {
        Rc::new(Self { free: count.into(), idle: RefCell::default(), turns: Cell::new(0), changed: Notify::new() })
    }

    /// If none is free, the connection that has been idle longest is closed. Waits while all are busy.
    pub async fn take(self: &Rc<Self>) -> Rc<Place> {
        while self.free.get() == 0 {
            self.idle.borrow_mut().pop_first().into_iter().for_each(|(_, evicted)| evicted.cancel());
            self.changed.notified().await;
        }
        self.free.update(|free| free - 1);
        let place = Place { places: self.clone(), evicted: CancellationToken::new(), turn: 0.into(), busy: 0.into() };
        place.rest();
        Rc::new(place)
    }
}

impl Place {
    /// Runs the connection until it ends or has to make room.
    pub async fn occupy<T>(&self, connection: impl Future<Output = T>) -> Option<T> {
        self.evicted.run_until_cancelled(connection).await
    }

    pub fn busy(self: &Rc<Self>) -> Busy {
        self.busy.update(|count| count + 1);
        self.places.idle.borrow_mut().remove(&self.turn.get());
        Busy(self.clone())
    }

    fn rest(&self) {
        self.places.turns.update(|turns| turns + 1);
        self.turn.set(self.places.turns.get());
        self.places.idle.borrow_mut().insert(self.turn.get(), self.evicted.clone());
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.update(|count| count - 1);
        if self.0.busy.get() == 0 {
            self.0.rest();
            self.0.places.changed.notify_waiters();
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.idle.borrow_mut().remove(&self.turn.get());
        self.places.free.update(|free| free + 1);
        self.places.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::pin::pin;

    #[test]
    fn the_longest_idle_makes_room_and_a_busy_one_never_does() {
        let places = Places::new(3);
        let [busy, used, idle] = [(); 3].map(|()| places.take().now_or_never().unwrap());
        let _request = busy.busy();
        drop(used.busy());
        let mut next = pin!(places.take());
        assert!(next.as_mut().now_or_never().is_none());
        assert_eq!([&busy, &used, &idle].map(|place| place.evicted.is_cancelled()), [false, false, true]);
        drop(idle);
        assert!(next.now_or_never().is_some());
    }

    #[test]
    fn while_all_are_busy_a_caller_waits_for_the_first_to_rest() {
        let places = Places::new(1);
        let only = places.take().now_or_never().unwrap();
        let (request, mut next) = (only.busy(), pin!(places.take()));
        assert!(next.as_mut().now_or_never().is_none() && !only.evicted.is_cancelled());
        drop(request);
        assert!(next.now_or_never().is_none() && only.evicted.is_cancelled());
    }
}
