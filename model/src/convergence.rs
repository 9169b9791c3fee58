//! Whether a state leads to agreement and rest once the users and the faults stop.
//!
//! The checker's own "eventually" misses cycles, and a retry is one. So this follows one fair run from each state.

use std::collections::HashSet;
use std::sync::Mutex;

use ahash::RandomState;

use crate::rules::have_converged;
use crate::world::World;

/// Far more steps than the longest way to agreement has.
const PATIENCE: usize = 200;

/// The fingerprints of the states that are known to converge.
#[derive(Default)]
pub struct Convergence(Mutex<HashSet<u64>>, RandomState);

impl Convergence {
    pub fn follows_from(&self, world: &World) -> bool {
        let known = || self.0.lock().expect("no thread has panicked");
        let (mut world, mut way) = (world.left_alone(), Vec::new());
        let converges = loop {
            let fingerprint = self.1.hash_one(world);
            if known().contains(&fingerprint) {
                break true;
            }
            way.push(fingerprint);
            match world.calmer() {
                Some(next) if way.len() < PATIENCE => world = next,
                next => break next.is_none() && have_converged(&world.servers, world.setup().needs),
            }
        };
        known().extend(way.into_iter().filter(|_| converges));
        converges
    }
}
