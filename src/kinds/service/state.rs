//! What is kept of Services between runs.

use super::directory::{Answers, Directory};
use super::records::Records;
use super::released::Released;
use super::shared::slices::Headless;
use crate::kinds::quota::Budget;
use crate::sync::{Context, Share};
use std::rc::Rc;

pub struct Services {
    pub(super) directory: Directory,
    pub(super) released: Released,
    pub(super) headless: Headless,
    /// Reservations count against it.
    pub(super) budget: &'static Budget,
}

impl Services {
    pub fn new(shares: &[Share], budget: &'static Budget) -> Self {
        Self {
            directory: Directory::default(),
            released: Released::default(),
            headless: Headless::among(shares),
            budget,
        }
    }

    /// What the DNS server answers from.
    pub fn records(&'static self, cx: Rc<Context>) -> Rc<dyn Records> {
        Rc::new(Answers { directory: &self.directory, cx })
    }
}
