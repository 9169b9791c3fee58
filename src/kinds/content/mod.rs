//! Secrets and ConfigMaps.

mod decide;
mod declare;
mod reconcile;
mod translate;
mod upward;

pub use declare::declare;
#[cfg(test)]
pub use translate::slim_secret;
pub use translate::{digest_of, is_token};
