//! Informers fill caches and wake keys; a queue hands each key to one worker at a time.
//!
//! ```text
//! watch ─▶ informer ─▶ cache ─▶ observer ─▶ queue ─▶ worker ─▶ write ─▶ cache
//! ```
//! Nothing here knows a Kubernetes kind, and nothing here is `Send`. On one thread nothing happens between two awaits,
//! so a worker can find something missing and ask to be woken by it without missing its arrival.

mod cache;
mod counts;
mod informer;
mod key;
mod observer;
mod pacer;
mod queue;
mod retry;
mod server;
mod store;
#[cfg(test)]
mod tests;
mod workers;

pub use cache::{Cache, Redact, Scope};
pub use counts::Counts;
pub use informer::inform;
pub use key::{Flow, Key, Topic};
pub use observer::{Change, Intent, Observer, Source};
pub use pacer::Pacer;
pub use queue::{Priority, Queue};
pub use retry::Backoff;
pub use store::Slim;
pub use workers::{Outcome, work};
