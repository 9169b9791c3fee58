//! Holds a pod, or a new ephemeral container, until what it needs is in the super cluster.
//! See `docs/tenant/ordering.md`.

pub mod check;
mod decide;
