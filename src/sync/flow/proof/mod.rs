//! Deletion proofs.

mod decide;
mod gather;

pub use gather::{delete_orphan, gone};
pub(in crate::sync) use gather::{forget, saw_deletion};
