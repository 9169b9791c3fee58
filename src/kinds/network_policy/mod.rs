//! NetworkPolicies. Two pods can talk exactly when the tenant's policies and the operator's both allow it.
//!
//! Policies only add to each other, so no pod may be under an allowance of the operator's and one of the tenant's at
//! once. A pod that the tenant isolates gets a label, which takes it out of the operator's policies for that direction.
//! In their place it is under the copies, each of which allows what its original and the operator both do.
//!
//! ```text
//!     the template  ─▶ translate ─▶ reconcile ─▶ the copies ─┐
//! originals ─▶ isolation ─▶ the pods' labels ────────────────┴▶ barrier ─▶ a new pod may go
//! ```
//!
//! What a tenant exposes gets further policies: see [`opening`].

mod barrier;
mod declare;
mod isolation;
mod opening;
mod pattern;
mod reconcile;
mod rule;
mod selector;
mod services;
mod set_up;
mod state;
mod template;
mod translate;

pub use declare::{addresses_changed, declare};
pub use opening::is_tunnel_address;
pub use set_up::is_added_on_demand;
pub use state::{Policies, keep_labels};
pub use template::make_room;

#[cfg(test)]
mod tests;
