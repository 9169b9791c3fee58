//! A seeded workload under seeded faults, and invariants checked over its history. See `docs/testing.md`.
//!
//! ```text
//! plan ─┬─ workload ──▶ tenant ◀── proxy ── syncer ── proxy ──▶ super ◀── node, meddler
//!       └─ faults         └──────────┴─────▶ record ◀───┴─────────┘
//!                                              └──▶ history ──▶ check
//! ```

mod check;
mod crash;
mod faults;
mod history;
mod node;
mod plan;
mod record;
mod servers;
mod soak;
mod stage;
mod tally;
mod tenant;
mod workload;

pub use soak::{Sample, growth};
pub use stage::{Failure, Mode, Stage};
pub use tally::Tally;
