//! Whether the tenant, its name and the super cluster belong together.

pub mod evidence;
mod guard;

pub use guard::{confirm_both, confirm_tenant};
pub(super) use guard::{declare, recheck_while_halted, until_paired, until_same_identity};
