//! Invariant 6: no pod's copy is created beyond the tenant's budget.

use super::{Findings, Invariant};
use crate::chaos::history::{History, Side, Step, is_finished};
use crate::kinds::POD;

pub fn check(history: &History, findings: &mut Findings) {
    let Some(budget) = history.budget else { return };
    for (id, birth) in history.births(POD).filter(|(_, birth)| birth.at >= budget.from) {
        // One that is being deleted stops counting at a time that the history does not have.
        let counts = |copy: &Step| !copy.is_ending() && !is_finished(&copy.object);
        let others = history.of_kind(Side::Super, POD).map(|(other, _)| other).filter(|other| *other != id);
        let others = others.filter(|other| history.until(other, birth.position).last().is_some_and(counts));
        let copies = Vec::from_iter([id].into_iter().chain(others));
        let count = copies.len();
        findings.count("checked: pods under the budget");
        findings.tally.add("checked: pods that filled the budget", (count == budget.pods).into());
        if count > budget.pods {
            let what = format!("with it, {count} pods have copies under a budget for {}", budget.pods);
            findings.violate(Invariant::WithinBudget, &copies, what);
        }
    }
}
