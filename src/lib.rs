//! The syncer.

pub mod serve;
