//! Runs a virtual Kubernetes cluster's pods on a shared super cluster, in order.
//!
//! Imports point one way, from `command` through `hosting`, `serve`, `kinds` and `sync` to `translate`, `engine` and `api`.

mod api;
mod command;
mod election;
mod engine;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod hosting;
mod kinds;
mod pairing;
mod serve;
mod supervisor;
mod sync;
mod terminal;
#[cfg(test)]
mod testing;
mod translate;

pub use command::run;
