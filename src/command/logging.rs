//! Log lines on standard error, filtered by `RUST_LOG`.

use std::io::{IsTerminal, stderr};
use tracing_subscriber::filter::{EnvFilter, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format) {
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let lines = match format {
        Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let level = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Libraries log headers and whole bodies, which hold tokens and Secrets. No RUST_LOG turns that on.
    let ours = filter_fn(|line| line.target().starts_with(env!("CARGO_CRATE_NAME")));
    tracing_subscriber::registry().with(ours).with(level).with(lines).init();
}
