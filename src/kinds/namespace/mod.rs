//! One super namespace for each of the tenant's, set up before anything else goes into it.

mod declare;
mod reconcile;
mod set_up;
mod translate;

pub use declare::declare;
pub use set_up::plan as plan_set_up;
pub use translate::{STAMP, access_binding, stamp};
