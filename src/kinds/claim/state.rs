//! What is kept of claims between runs.

use crate::engine::{Counts, Key};
use crate::sync::PerTerm;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::Mutex;

#[derive(Default)]
pub struct Claims {
    /// The claim that each of the tenant's volumes names, if any, so that a new claim need not parse them all.
    pub(super) claimants: RefCell<HashMap<Arc<str>, Option<Key>>>,
    /// The claims that the copies of pods name.
    pub(super) mounted: Counts<Key>,
    /// The UIDs of the claims whose copies were seen to end without a volume, and so can be made again.
    pub(super) ended_empty: PerTerm<RefCell<HashMap<Key, String>>>,
    /// Held while a real volume moves. Two moves at once could leave it pointing at a copy that the other has deleted,
    /// and a deletion of the data could miss the new copy.
    pub(super) moving: Mutex<()>,
}
