//! Mirrors of the Nodes that the tenant's pods run on.

mod access;
mod allocatable;
mod declare;
mod eviction_guard;
mod heartbeat;
mod ports;
mod presence;
mod reconcile;
mod state;
mod translate;
mod usage;

pub use access::{admit, is_open};
pub use declare::declare;
pub use eviction_guard::declare as declare_eviction_guard;
pub use heartbeat::run as heartbeats;
pub use presence::{Presence, wait_for_change};
pub use state::Nodes;
pub use translate::port_of;
pub use usage::node_of;
