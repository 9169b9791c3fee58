//! What stays the same throughout one check.

use crate::flaw::Flaw;

/// What every pod waits for. The two waits share little, and each alone can be checked further than both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Needs {
    /// A projected token, a token Secret and an ordinary Secret.
    #[default]
    Secrets,
    /// One NetworkPolicy, which selects every pod.
    Policy,
    Both,
}

impl Needs {
    pub fn secrets(self) -> bool {
        self != Self::Policy
    }

    pub fn policy(self) -> bool {
        self != Self::Secrets
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Setup {
    pub needs: Needs,
    pub flaw: Option<Flaw>,
}
