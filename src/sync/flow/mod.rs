//! The ways in which objects move between the clusters, and the proofs that a deletion takes.

pub mod data;
pub mod down;
pub mod large;
pub mod occupant;
pub mod ordering;
pub mod piecemeal;
pub mod proof;
pub mod referenced;
pub mod share;
pub mod slot;
pub mod up;
pub mod write;
