//! What the syncer serves to others.

pub mod dns;
