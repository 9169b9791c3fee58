//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Quick, and the same on every run.
pub fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
