//! The Secret with one pod's projected tokens. It has a key of its own, so that a renewal waits for nothing.

mod declare;
mod dependency;
mod reconcile;
mod renewal;
mod signer;
mod translate;

pub use declare::declare;
pub use reconcile::key;
pub use signer::progress;
pub use translate::{all_due, first_expiry, lacks_node, owner};
