//! What the cases stand on.

pub mod backend;
mod clusters;
pub mod objects;
pub mod site;
