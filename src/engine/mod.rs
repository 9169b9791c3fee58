//! Informers fill caches and wake keys; a queue hands each key to one worker at a time.
//!
//! ```text
//! watch ─▶ informer ─▶ cache ─▶ observer ─▶ queue ─▶ worker ─▶ write ─▶ cache
//! ```
//! Nothing here knows a Kubernetes kind.

mod cache;
mod informer;
mod key;
mod pacer;
mod queue;
mod retry;
mod store;
mod workers;

pub use cache::{Cache, Change, Observer, Scope};
pub use informer::inform;
pub use key::Key;
pub use pacer::Pacer;
pub use queue::{Priority, Queue};
pub use retry::Backoff;
pub use store::Slim;
pub use workers::{Outcome, work};
