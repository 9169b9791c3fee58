//! Which caches exist, and when they are listed.

pub mod copies;
pub mod list_schedule;
pub mod one_object;
pub mod standby;
