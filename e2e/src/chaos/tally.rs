//! Counts of what a run did, which show that it was not vacuous.

use std::collections::BTreeMap;
use std::fmt;

/// Counts by name. Those of injected faults start with `fault: `.
#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<String, usize>);

const FAULT: &str = "fault: ";

impl Tally {
    pub(super) fn add(&mut self, what: &str, count: usize) {
        *self.0.entry(what.to_owned()).or_default() += count;
    }

    pub(super) fn add_fault(&mut self, name: &str) {
        self.add(&format!("{FAULT}{name}"), 1);
    }

    /// Adds another tally's counts.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.add(what, *count));
    }

    /// One count.
    pub fn get(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or_default()
    }

    /// The faults that struck. One that was in force and met no request is not among them.
    pub fn faults(&self) -> usize {
        self.0.iter().filter(|(what, _)| what.starts_with(FAULT)).map(|(_, count)| count).sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(formatter, "{count:>8}  {what}"))?;
        write!(formatter, "{:>8}  faults in all", self.faults())
    }
}
