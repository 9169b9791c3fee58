//! What the syncer serves to others.

pub mod dns;
pub mod kubelet;
pub mod monitor;
