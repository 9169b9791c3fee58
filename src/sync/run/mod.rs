//! What runs the keys: the syncer, its registry, and the routing of changes to the kinds.

pub mod in_place;
pub mod one_key;
pub mod registry;
pub mod router;
pub mod syncer;
