//! The ClusterIPs and node ports that this tenant's Services have just let go.

use super::translate::working_addresses;
use crate::api::Object;
use crate::engine::Change;
use crate::translate::json::items;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::Instant;

/// How long an address may take to become free: its copy has to go, and the API server announces that first.
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// How long an API server may take between freeing a Service's first ClusterIP and its second.
const PAIR_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Released(RefCell<HashMap<String, Instant>>);

impl Released {
    /// Takes in a change to an original or a copy.
    pub fn changed(&self, change: &Change<'_>) {
        let Some(old) = change.old else { return };
        let addresses = |service: &Rc<Object>| working_addresses(&service.value().unwrap_or_default());
        let kept = change.new.filter(|new| new.uid == old.uid).map(addresses).unwrap_or_default();
        let mut released = self.0.borrow_mut();
        released.retain(|_, at| at.elapsed() < RELEASE_TIME);
        released.extend(addresses(old).difference(&kept).map(|address| (address.clone(), Instant::now())));
    }

    pub fn has_any_of(&self, original: &Value) -> bool {
        self.has_within(original, RELEASE_TIME)
    }

    /// Whether just one of a dual-stack Service's ClusterIPs may be free yet. A server that grants one and refuses the
    /// other keeps the first allocated to nobody, until its repair loop frees that.
    pub fn may_have_half_of(&self, original: &Value) -> bool {
        items(&original["spec"]["clusterIPs"]).len() > 1 && self.has_within(original, PAIR_TIME)
    }

    fn has_within(&self, original: &Value, time: Duration) -> bool {
        let is_fresh = |address| self.0.borrow().get(address).is_some_and(|at| at.elapsed() < time);
        working_addresses(original).iter().any(is_fresh)
    }
}
