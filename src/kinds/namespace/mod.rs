//! One super namespace for each of the tenant's, set up before anything else goes into it.
//!
//! What the operator has set is kept as set, and what the operator has taken away goes. Each super namespace has a
//! `record` of the kinds that it may hold, by which `leftovers` clears the super cluster and `withdrawn` the tenant.

mod declare;
mod leftovers;
mod reconcile;
mod record;
mod set_up;
mod stamped;
mod state;
mod translate;
mod withdrawn;

pub use declare::{declare, declare_upkeep};
pub use record::{HOME, STAMPED_KINDS, may_be_in_tenant};
pub use set_up::{plan as plan_set_up, validate as validate_template};
pub use stamped::is_stamped;
pub use translate::access_binding;
