//! Whether the tenant, its name and the super cluster belong together.

pub mod evidence;
