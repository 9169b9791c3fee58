//! Room for reservations of addresses. Any replica makes them, and each asks its own ledger.
//!
//! A reservation has the account of its name, so the one that becomes a copy is not counted twice.

use super::admit::{COUNT_PATIENCE, age_of_now, has_listed, is_counted};
use super::cost::cost;
use super::state::{Budget, PROMISE_LIFETIME};
use crate::api::Kind;
use crate::engine::Key;
use crate::sync::Context;
use crate::translate::quantity::Amounts;
use serde_json::Value;
use tokio::time::{Instant, sleep};

impl Budget {
    /// Promises a new reservation its room. Returns whether there is any.
    pub async fn set_aside(&self, cx: &Context, key: &Key, reservation: &Value) -> bool {
        let (limits, ledger, start) = (&self.limits, &self.ledger, Instant::now());
        let cost = cost(limits, Kind::SERVICE, reservation);
        if cost.is_empty() {
            return true;
        }
        // A standby has no upkeep. By now its watch has shown each write that was stored.
        if !cx.is_leading() {
            ledger.borrow_mut().cancel_older_than(PROMISE_LIFETIME);
        }
        let is_complete = || cx.is_leading() && is_counted(self, cx) || has_listed(cx, &[Kind::SERVICE]);
        // The news that an earlier one of this name has gone would empty the account, and this one's share with it.
        while !is_complete() || ledger.borrow().has_account(key) {
            if start.elapsed() > COUNT_PATIENCE {
                return false;
            }
            sleep(COUNT_PATIENCE / 100).await;
        }
        let has_room = ledger.borrow_mut().request_last(limits, key, age_of_now(), cost, Instant::now());
        self.wake(cx);
        has_room
    }

    /// Whether something of this name takes room, which it does before any watch shows it.
    pub fn takes_room(&self, key: &Key) -> bool {
        self.ledger.borrow().has_account(key)
    }

    /// For a reservation that has been deleted, so that its Service's copy need not wait for the watch.
    pub fn forget(&self, cx: &Context, key: &Key) {
        self.ledger.borrow_mut().charge(key, Amounts::new());
        self.wake(cx);
    }

    /// Whether it takes any resource of which more is used than there is, as when two replicas gave out the same room.
    pub fn is_in_excess(&self, key: &Key) -> bool {
        !self.ledger.borrow().excess(&self.limits, key).is_empty()
    }
}
