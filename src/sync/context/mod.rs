//! What the code of a kind is given to work with.

pub mod caches;
pub mod catalog;
pub mod fixture;
pub mod job;
pub mod obstacles;
pub mod offers;
pub mod own_state;
pub mod refused_writes;
pub mod settings;
pub mod shared;
pub mod standby;
pub mod state;
pub mod super_namespace;
pub mod watch;
