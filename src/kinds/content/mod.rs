//! Secrets and ConfigMaps.

mod decide;
mod declare;
mod dependency;
mod reconcile;
mod ruling;
mod translate;
mod upward;

pub use declare::declare;
pub use translate::digest_of;
#[cfg(test)]
pub use translate::slim_secret;
