//! Deletion proofs.

mod decide;
mod gather;

pub use gather::{delete_orphan, gone};
pub(super) use gather::{forget, saw_deletion};
