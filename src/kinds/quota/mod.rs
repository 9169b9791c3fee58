//! `--tenant-quota`: one budget over all of a tenant's super namespaces.
//!
//! ```text
//! a write of a copy ─▶ admit ─▶ ledger: what the caches show, plus what has been promised to writes under way
//! a copy ends ─▶ ledger ─▶ upkeep: wakes the oldest of those who wait, and shows the tenant its use
//! ```

mod admit;
mod cost;
mod ledger;
mod rehearsal;
mod state;
mod upkeep;

pub use cost::{COUNTED, cost, resource_name};
pub use rehearsal::rehearse_ahead;
pub use upkeep::{declare, used};
