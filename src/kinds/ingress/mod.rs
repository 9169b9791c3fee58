//! Ingresses of the super cluster's classes.

mod declare;
mod guard;
mod reconcile;
mod translate;

pub use declare::{declare, lacks_domains};
