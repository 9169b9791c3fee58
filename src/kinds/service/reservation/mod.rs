//! `--reserve-addresses`. While the tenant admits a Service, a Service without a selector takes its addresses in the
//! super cluster: the *reservation*. That becomes the copy, so nobody can take them in between.
//!
//! ```text
//! the tenant's API server ─▶ webhook ─▶ make: a reservation, and its addresses into the spec
//! the Service's key ─▶ settle: the reservation becomes the copy, makes way for it, or runs out
//! ```

mod make;
mod record;
mod settle;
mod webhook;
mod wish;

pub use make::Admission;
pub use settle::{is_in_the_way, settle, wake_holder};
pub use webhook::{Credentials, PATH_PREFIX, declare};
