//! Who has how much of the budget, and who is next. It does no I/O.

use crate::engine::Key;
use crate::translate::quantity::{Amounts, combine};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use tokio::time::Instant;

/// How often a waiter is passed before room is kept for it.
const MOST_PASSES: u32 = 5;
/// How often one for whom room is kept has to ask again. Nothing tells when a resize is taken back.
pub const RECALL: Duration = Duration::from_secs(60);

/// An original's creation time, and its version for a tie within that second.
pub type Age = (String, u64);

#[derive(Default)]
struct Account {
    /// What the cache shows.
    charged: Amounts,
    /// What a write may have made of it.
    promised: Option<(Amounts, Instant)>,
    /// Its original's, if this process has admitted it.
    age: Option<Age>,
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
    asked: Instant,
    /// Since when it has been its turn to ask again.
    called: Option<Instant>,
    /// How many younger ones have got what it waits for.
    passes: u32,
}

/// How the line shares out what is left.
#[derive(Default)]
struct Shares {
    /// Those who fit now, oldest first.
    served: Vec<Age>,
    /// Those for whom the room is kept as it comes free.
    kept: Vec<Age>,
    /// What is held with the shares of both.
    held: Amounts,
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

fn without(all: &Amounts, part: &Amounts) -> Amounts {
    let mut rest = all.clone();
    combine(&mut rest, part, i128::saturating_sub);
    rest
}

impl Ledger {
    pub fn held(&self) -> &Amounts {
        &self.held
    }

    pub fn has_account(&self, key: &Key) -> bool {
        self.accounts.contains_key(key)
    }

    /// The resources that this key holds, and of which more is held than the limit.
    pub fn excess(&self, limits: &Amounts, key: &Key) -> Vec<String> {
        let own = self.accounts.get(key).map(Account::held).unwrap_or_default();
        exceeded(limits, &without(&self.held, &own), &own)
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

    pub fn cancel_older_than(&mut self, time: Duration) {
        let old = self.promises().filter(|(_, made)| made.elapsed() > time).map(|(key, _)| key.clone());
        Vec::from_iter(old).iter().for_each(|key| self.cancel(key));
    }

    /// Each open promise, with the time at which it was made.
    pub fn promises(&self) -> impl Iterator<Item = (&Key, Instant)> {
        self.accounts.iter().filter_map(|(key, account)| Some((key, account.promised.as_ref()?.1)))
    }

    /// What a copy that is to cost `cost` needs beyond what it holds.
    fn increase(&self, key: &Key, cost: &Amounts) -> Amounts {
        let mut more = without(cost, &self.accounts.get(key).map(Account::held).unwrap_or_default());
        more.retain(|_, amount| *amount > 0);
        more
    }

    /// Goes down the line up to `before`, and gives its share to each who fits.
    ///
    /// One that has been passed too often gets its share although it does not fit, and so bars the way. But not if
    /// older ones leave it too little anyway: they may stay for ever, and the others would wait in vain.
    fn serve(&self, limits: &Amounts, before: Option<&Age>) -> Shares {
        let mut shares = Shares { held: self.held.clone(), ..Shares::default() };
        let mut younger = None;
        for (age, waiter) in self.line.iter().take_while(|(age, _)| before.is_none_or(|before| *age < before)) {
            let more = self.increase(&waiter.key, &waiter.cost);
            let fits = |held: &Amounts| exceeded(limits, held, &more).is_empty();
            if fits(&shares.held) {
                shares.served.push(age.clone());
            } else if waiter.passes >= MOST_PASSES
                && fits(&without(&shares.held, younger.get_or_insert_with(|| Younger::of(self)).than(age)))
            {
                shares.kept.push(age.clone());
            } else {
                continue;
            }
            combine(&mut shares.held, &more, i128::saturating_add);
        }
        shares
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
        let age = self.ages.get(key).cloned().unwrap_or(age);
        self.inquire(limits, key, age.clone(), &cost)?;
        self.leave(key);
        self.promise(key, age, &cost, now);
        Ok(())
    }

    /// As [`Self::request`], for what has no original yet. It comes after all who wait, and does not wait itself.
    pub fn request_last(&mut self, limits: &Amounts, key: &Key, age: Age, cost: Amounts, now: Instant) -> bool {
        let fits = exceeded(limits, &self.serve(limits, None).held, &self.increase(key, &cost)).is_empty();
        if fits {
            self.promise(key, age, &cost, now);
        }
        fits
    }

    fn promise(&mut self, key: &Key, age: Age, cost: &Amounts, now: Instant) {
        let more = self.increase(key, cost);
        for (_, waiter) in self.line.range_mut(..&age) {
            waiter.passes = waiter.passes.saturating_add(more.keys().any(|name| waiter.cost.contains_key(name)).into());
        }
        self.edit(key, |account| {
            let mut promised = account.promised.take().map(|(promised, _)| promised).unwrap_or_default();
            combine(&mut promised, cost, i128::max);
            account.promised = Some((promised, now));
            account.age = Some(age);
        });
    }

    /// As [`Self::request`], but one that fits gets no promise, and keeps its place in line.
    pub fn inquire(&mut self, limits: &Amounts, key: &Key, age: Age, cost: &Amounts) -> Result<(), Vec<String>> {
        let age = self.ages.get(key).cloned().unwrap_or(age);
        let lacking = exceeded(limits, &self.serve(limits, Some(&age)).held, &self.increase(key, cost));
        if lacking.is_empty() {
            return Ok(());
        }
        self.wait(key, age, cost.clone());
        Err(lacking)
    }

    pub fn wait(&mut self, key: &Key, age: Age, cost: Amounts) {
        let passes = self.ages.get(key).and_then(|age| self.line.get(age)).map_or(0, |waiter| waiter.passes);
        self.leave(key);
        self.ages.insert(key.clone(), age.clone());
        self.line.insert(age, Waiter { key: key.clone(), cost, asked: Instant::now(), called: None, passes });
    }

    pub fn leave(&mut self, key: &Key) {
        self.ages.remove(key).map(|age| self.line.remove(&age));
    }

    pub fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    pub fn keeps_room(&self, limits: &Amounts) -> bool {
        !self.serve(limits, None).kept.is_empty()
    }

    /// Those whose turn it is, oldest first, each with the time since which that has been so.
    pub fn call(&mut self, limits: &Amounts, now: Instant) -> Vec<(Key, Instant)> {
        let (Shares { served, kept, .. }, mut called) = (self.serve(limits, None), Vec::new());
        for (age, waiter) in &mut self.line {
            let is_recalled = kept.binary_search(age).is_ok() && now >= waiter.asked + RECALL;
            waiter.called = (served.binary_search(age).is_ok() || is_recalled).then(|| waiter.called.unwrap_or(now));
            called.extend(waiter.called.map(|since| (waiter.key.clone(), since)));
        }
        called
    }
}

/// What the accounts hold that are younger than each of a rising series of ages.
struct Younger<'a> {
    /// The oldest last.
    accounts: Vec<(&'a Age, Amounts)>,
    held: Amounts,
}

impl<'a> Younger<'a> {
    fn of(ledger: &'a Ledger) -> Self {
        let mut accounts =
            Vec::from_iter(ledger.accounts.values().filter_map(|it| Some((it.age.as_ref()?, it.held()))));
        accounts.sort_unstable_by(|one, other| other.0.cmp(one.0));
        let mut held = Amounts::new();
        accounts.iter().for_each(|(_, amounts)| combine(&mut held, amounts, i128::saturating_add));
        Self { accounts, held }
    }

    fn than(&mut self, age: &Age) -> &Amounts {
        while let Some((_, older)) = self.accounts.pop_if(|(other, _)| *other <= age) {
            combine(&mut self.held, &older, i128::saturating_sub);
        }
        &self.held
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
    fn a_dry_run_costs_no_place_in_line() {
        let (mut ledger, now, age) = (Ledger::default(), Instant::now(), |number| (String::new(), number));
        [1, 2].into_iter().for_each(|number| ledger.wait(&key(number), age(number), cpu(1)));
        assert_eq!(ledger.inquire(&cpu(1), &key(1), age(1), &cpu(1)), Ok(()));
        assert_eq!(ledger.request(&cpu(1), &key(2), age(2), cpu(1), now), Err(vec!["cpu".into()]));
        assert_eq!(ledger.request(&cpu(1), &key(1), age(1), cpu(1), now), Ok(()));
    }

    /// Under a limit of 3 and beside one that stays for ever, small ones come and go while a big one waits.
    /// Returns how many of 20 pass it.
    fn passes_of(ledger: &mut Ledger, staying: i128, big: i128) -> u64 {
        let ask = |ledger: &mut Ledger, number, amount| {
            ledger.request(&cpu(3), &key(number), (String::new(), number), cpu(amount), Instant::now()).is_ok()
        };
        ledger.charge(&key(0), cpu(staying));
        (1..=3 - staying as u64).for_each(|number| ledger.charge(&key(number), cpu(1)));
        let mut running = std::collections::VecDeque::from_iter(1..=3 - staying as u64);
        for passes in 0..20 {
            assert!(!ask(ledger, 10, big));
            ledger.charge(&key(running.pop_front().unwrap()), cpu(0));
            if !ask(ledger, 11 + passes, 1) {
                return passes;
            }
            ledger.charge(&key(11 + passes), cpu(1));
            running.push_back(11 + passes);
        }
        20
    }

    #[test]
    fn a_waiter_is_passed_five_times_unless_it_would_not_fit_anyway() {
        for (staying, big, passes) in [(0, 2, 5), (0, 3, 5), (1, 2, 5), (2, 2, 20), (0, 4, 20)] {
            assert_eq!(passes_of(&mut Ledger::default(), staying, big), passes, "{staying} and {big}");
        }
    }

    #[test]
    fn one_for_whom_room_is_kept_is_called_when_it_is_there_or_to_show_that_it_still_waits() {
        let mut ledger = Ledger::default();
        passes_of(&mut ledger, 0, 2);
        let (now, later) = (Instant::now(), Instant::now() + RECALL);
        assert!(ledger.keeps_room(&cpu(3)) && !ledger.request_last(&cpu(3), &key(99), ("z".into(), 0), cpu(1), now));
        assert_eq!((ledger.call(&cpu(3), now), ledger.call(&cpu(3), later)), (vec![], vec![(key(10), later)]));
        assert_eq!(ledger.call(&cpu(3), now), []);
        ledger.charge(&key(15), cpu(0));
        assert_eq!(ledger.call(&cpu(3), now), [(key(10), now)]);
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
