//! The syncer.

pub mod api;
pub mod serve;
