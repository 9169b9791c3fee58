//! The five invariants, as pure functions of a [`History`]. `docs/testing.md` defines them.

mod agreement;
mod harm;
mod needs;
mod once;
mod order;
#[cfg(test)]
mod tests;
mod timeline;

pub use agreement::{LIMIT, disagreements};
pub use timeline::timeline;

use super::history::{History, Id};
use super::tally::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    TokensFirst = 1,
    NoOvertaking,
    NoGoingBack,
    NoHarm,
    Convergence,
}

#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    /// The names whose timelines explain it; the first is the subject.
    pub about: Vec<Id>,
    pub what: String,
}

/// What the checker found, and how much it looked at.
#[derive(Default)]
pub struct Findings {
    pub violations: Vec<Violation>,
    pub tally: Tally,
}

impl Findings {
    fn violate(&mut self, invariant: Invariant, about: &[&Id], what: impl Into<String>) {
        let about = about.iter().map(|id| (*id).clone()).collect();
        self.violations.push(Violation { invariant, about, what: what.into() });
    }

    fn count(&mut self, what: &str) {
        self.tally.add(what, 1);
    }
}

pub fn check(history: &History) -> Findings {
    let mut findings = Findings::default();
    for invariant in [order::check, once::check, harm::check, agreement::check] {
        invariant(history, &mut findings);
    }
    findings
}
