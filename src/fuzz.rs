//! The targets of `hack/fuzz`. Each takes any bytes, and panics if its parser does or breaks a rule.

use crate::{command, kinds, serve};

/// Takes any bytes.
pub type Target = fn(&[u8]);

/// By the names of their folders in `fuzz/seeds`.
pub const TARGETS: [(&str, Target); 5] = [
    ("dns", serve::dns::fuzz),
    ("metrics", serve::fuzz_metrics),
    ("pod", kinds::pod::fuzz),
    ("route", serve::fuzz_route),
    ("template", command::fuzz_template),
];

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    #[test]
    fn every_seed_and_every_past_finding_passes() {
        for (name, target) in TARGETS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
            let seeds = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            assert!(!seeds.is_empty(), "{name}");
            for seed in seeds {
                let bytes = std::fs::read(&seed).unwrap();
                assert!(std::panic::catch_unwind(|| target(&bytes)).is_ok(), "{}", seed.display());
            }
        }
    }
}
