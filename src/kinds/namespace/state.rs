//! What this kind keeps between runs.

use crate::kinds::network_policy::Policies;
use std::cell::Cell;
use tokio::sync::Mutex;

pub struct Namespaces {
    /// Held from counting the super namespaces to adding one, which keeps to `--max-namespaces`.
    pub creating: Mutex<()>,
    /// Whether the super cluster has found the template valid.
    pub is_template_valid: Cell<bool>,
    pub policies: &'static Policies,
}
