//! Who has how much of the budget, and who is next. It does no I/O.

use crate::engine::Key;
use crate::translate::quantity::{Amounts, combine};
use std::collections::{BTreeMap, HashMap};
use tokio::time::Instant;

/// An original's creation time, and its version for a tie within that second.
pub type Age = (String, u64);

#[derive(Default)]
struct Account {
    /// What the cache shows.
    charged: Amounts,
    /// What a write may have made of it.
    promised: Option<(Amounts, Instant)>,
}

impl Account {
    fn held(&self) -> Amounts {
        let mut held = self.charged.clone();
        self.promised.iter().for_each(|(promised, _)| combine(&mut held, promised, i128::max));
        held
    }
}

struct Waiter {
    key: Key,
    cost: Amounts,
    /// Since when there has been room for it.
    called: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<Key, Account>,
    held: Amounts,
    line: BTreeMap<Age, Waiter>,
    ages: HashMap<Key, Age>,
}

/// The resources of which `more` takes some, and more than is left.
fn exceeded(limits: &Amounts, held: &Amounts, more: &Amounts) -> Vec<String> {
    let is_exceeded = |(name, amount): &(&String, &i128)| {
        **amount > 0 && limits.get(*name).is_some_and(|limit| held.get(*name).unwrap_or(&0) + **amount > *limit)
    };
    more.iter().filter(is_exceeded).map(|(name, _)| name.clone()).collect()
}

impl Ledger {
    pub fn held(&self) -> &Amounts {
        &self.held
    }

    fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Account)) {
        let mut account = self.accounts.remove(key).unwrap_or_default();
        combine(&mut self.held, &account.held(), i128::saturating_sub);
        edit(&mut account);
        combine(&mut self.held, &account.held(), i128::saturating_add);
        if !account.charged.is_empty() || account.promised.is_some() {
            self.accounts.insert(key.clone(), account);
        }
    }

    /// Takes in what a copy costs now. A promise is kept once the copy shows all of it.
    pub fn charge(&mut self, key: &Key, cost: Amounts) {
        self.edit(key, |account| {
            let covers = |promised: &Amounts| promised.iter().all(|(name, amount)| cost.get(name) >= Some(amount));
            account.promised.take_if(|(promised, _)| covers(promised));
            account.charged = cost;
        });
    }

    /// Takes back a promise that no write will use any more.
    pub fn cancel(&mut self, key: &Key) {
        self.edit(key, |account| account.promised = None);
    }

    /// Each open promise, with the time at which it was made.
    pub fn promises(&self) -> impl Iterator<Item = (&Key, Instant)> {
        self.accounts.iter().filter_map(|(key, account)| Some((key, account.promised.as_ref()?.1)))
    }

    /// What a copy that is to cost `cost` needs beyond what it holds.
    fn increase(&self, key: &Key, cost: &Amounts) -> Amounts {
        let mut more = cost.clone();
        combine(&mut more, &self.accounts.get(key).map(Account::held).unwrap_or_default(), i128::saturating_sub);
        more.retain(|_, amount| *amount > 0);
        more
    }

    /// Goes down the line up to `before`, and gives its share to each who fits. Returns those, and what is then held.
    fn serve(&self, limits: &Amounts, before: Option<&Age>) -> (Vec<Age>, Amounts) {
        let (mut served, mut held) = (Vec::new(), self.held.clone());
        for (age, waiter) in self.line.iter().take_while(|(age, _)| before.is_none_or(|before| *age < before)) {
            let more = self.increase(&waiter.key, &waiter.cost);
            if exceeded(limits, &held, &more).is_empty() {
                combine(&mut held, &more, i128::saturating_add);
                served.push(age.clone());
            }
        }
        (served, held)
    }

    /// Promises a copy its `cost`, or else puts it in line and names what it lacks. What takes no more always passes.
    pub fn request(
        &mut self,
        limits: &Amounts,
        key: &Key,
        age: Age,
        cost: Amounts,
        now: Instant,
    ) -> Result<(), Vec<String>> {
        if self.increase(key, &cost).is_empty() {
            // An earlier write may have been lost, and this one may land as much later.
            self.edit(key, |account| account.promised.iter_mut().for_each(|(_, made)| *made = now));
            return Ok(());
        }
        self.inquire(limits, key, age, &cost)?;
        self.leave(key);
        self.edit(key, |account| {
            let mut promised = account.promised.take().map(|(promised, _)| promised).unwrap_or_default();
            combine(&mut promised, &cost, i128::max);
            account.promised = Some((promised, now));
        });
        Ok(())
    }

    /// As [`Self::request`], but one that fits gets no promise, and keeps its place in line.
    pub fn inquire(&mut self, limits: &Amounts, key: &Key, age: Age, cost: &Amounts) -> Result<(), Vec<String>> {
        let age = self.ages.get(key).cloned().unwrap_or(age);
        let lacking = exceeded(limits, &self.serve(limits, Some(&age)).1, &self.increase(key, cost));
        if lacking.is_empty() {
            return Ok(());
        }
        self.wait(key, age, cost.clone());
        Err(lacking)
    }

    pub fn wait(&mut self, key: &Key, age: Age, cost: Amounts) {
        self.leave(key);
        self.ages.insert(key.clone(), age.clone());
        self.line.insert(age, Waiter { key: key.clone(), cost, called: None });
    }

    pub fn leave(&mut self, key: &Key) {
        self.ages.remove(key).map(|age| self.line.remove(&age));
    }

    pub fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    /// Those whose turn it is, oldest first, each with the time since which that has been so.
    pub fn call(&mut self, limits: &Amounts, now: Instant) -> Vec<(Key, Instant)> {
        let (served, mut called) = (self.serve(limits, None).0, Vec::new());
        for (age, waiter) in &mut self.line {
            waiter.called = served.binary_search(age).is_ok().then(|| waiter.called.unwrap_or(now));
            called.extend(waiter.called.map(|since| (waiter.key.clone(), since)));
        }
        called
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Kind;
    use proptest::prelude::*;

    fn key(number: u64) -> Key {
        Key::down(Kind::POD, "n", number.to_string())
    }

    fn cpu(amount: i128) -> Amounts {
        Amounts::from_iter((amount > 0).then(|| ("cpu".into(), amount)))
    }

    #[test]
    fn room_goes_to_the_oldest_that_fits_and_a_lower_limit_takes_nothing() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        let ask = |ledger: &mut Ledger, number, amount, limit| {
            ledger.request(&cpu(limit), &key(number), (String::new(), number), cpu(amount), now).is_ok()
        };
        ledger.charge(&key(0), cpu(4));
        assert!(ask(&mut ledger, 0, 4, 1) && ask(&mut ledger, 0, 3, 1) && !ask(&mut ledger, 0, 5, 4));
        ledger.leave(&key(0));
        for (number, amount) in [(3, 2), (1, 9), (2, 3), (4, 1)] {
            assert!(!ask(&mut ledger, number, amount, 4));
        }
        ledger.charge(&key(0), cpu(0));
        assert_eq!(ledger.call(&cpu(4), now), [(key(2), now), (key(4), now)]);
        assert!(!ask(&mut ledger, 3, 2, 4) && !ask(&mut ledger, 5, 1, 4));
        assert!(ask(&mut ledger, 4, 1, 4) && ask(&mut ledger, 2, 3, 4));
    }

    #[test]
    fn a_rehearsal_costs_no_place_in_line() {
        let (mut ledger, now, age) = (Ledger::default(), Instant::now(), |number| (String::new(), number));
        [1, 2].into_iter().for_each(|number| ledger.wait(&key(number), age(number), cpu(1)));
        assert_eq!(ledger.inquire(&cpu(1), &key(1), age(1), &cpu(1)), Ok(()));
        assert_eq!(ledger.request(&cpu(1), &key(2), age(2), cpu(1), now), Err(vec!["cpu".into()]));
        assert_eq!(ledger.request(&cpu(1), &key(1), age(1), cpu(1), now), Ok(()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// The server applies a write at once, and the cache hears of it whenever it likes.
        #[test]
        fn the_server_never_holds_more_than_the_limit(steps in prop::collection::vec((0..4u64, 0..6i128, any::<bool>()), 0..60)) {
            let (mut ledger, mut server, limits) = (Ledger::default(), [0; 4], cpu(8));
            for (number, amount, is_heard) in steps {
                let (key, stored) = (key(number), &mut server[number as usize]);
                if is_heard {
                    ledger.charge(&key, cpu(*stored));
                } else if ledger.request(&limits, &key, (String::new(), number), cpu(amount), Instant::now()).is_ok() {
                    *stored = amount;
                }
                let total = server.iter().sum::<i128>();
                prop_assert!(total <= 8 && total <= *ledger.held().get("cpu").unwrap_or(&0));
            }
        }
    }
}
