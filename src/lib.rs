//! Runs a virtual Kubernetes cluster's pods on a shared super cluster, in order.
//!
//! Imports point one way: `command` starts `sync` and `serve`, which use `translate` and `engine`;
//! `engine` uses `api`; and `translate` does no I/O.

mod api;
mod command;
mod election;
mod engine;
mod serve;
mod sync;
#[cfg(test)]
mod testing;
mod translate;

pub use command::run;
