//! Ingresses of the super cluster's classes.

mod declare;
mod reconcile;
mod translate;

pub use declare::declare;
