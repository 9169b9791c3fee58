//! The six invariants, as pure functions of a [`History`]. `docs/contributor/testing.md` defines them.

mod agreement;
mod budget;
mod harm;
mod inside;
mod needs;
mod once;
mod order;
mod policies;
#[cfg(test)]
mod tests;
mod timeline;

pub use agreement::disagreements;
use timeline::timeline;

use super::history::{History, Id, Side};
use super::tally::Tally;

const MOST_TIMELINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    TokensFirst = 1,
    NoOvertaking,
    NoGoingBack,
    NoHarm,
    Convergence,
    WithinBudget,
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

    /// A line for each violation, and for the first few their timelines.
    pub fn describe(&self, history: &History) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, Violation { invariant, about, what }) in self.violations.iter().enumerate() {
            let (subject, number) = (&about[0], *invariant as u8);
            let side =
                if subject.side == Side::Tenant { format!(" of tenant {}", history.tenant) } else { String::new() };
            lines.push(format!("invariant {number} ({invariant:?}) is broken by {subject}{side}: {what}"));
            lines.extend((index < MOST_TIMELINES).then(|| timeline(history, about)));
        }
        lines
    }

    fn count(&mut self, what: &str) {
        self.tally.add(what, 1);
    }
}

pub fn check(history: &History) -> Findings {
    let mut findings = Findings::default();
    for invariant in
        [order::check, policies::check, inside::check, once::check, harm::check, agreement::check, budget::check]
    {
        invariant(history, &mut findings);
    }
    findings
}
