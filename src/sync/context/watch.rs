//! How one kind is watched in one place.

use super::caches::Place;
use super::settings::Feature;
use crate::api::{Collection, Kind};
use crate::engine::{Redact, Scope, Slim};
use crate::translate::marks;
use crate::translate::names::TenantName;

const PAGE_SIZE: usize = 250;

#[derive(Clone, Copy)]
pub struct Watch {
    pub place: Place,
    pub kind: Kind,
    pub selector: Selector,
    /// Of the first page of a list.
    pub page_size: usize,
    pub slim: Option<Slim>,
    pub redact: Option<Redact>,
    pub urgency: Urgency,
    /// Of [`Place::Copies`] only.
    pub demand: Demand,
    /// Of [`Place::Tenant`] only: its definition may come later, so syncing does not wait for its list.
    pub is_optional: bool,
    /// Off for a kind whose runs leave nothing to do after their own writes.
    pub wakes_after_own_write: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Selector {
    Everything,
    /// What has this tenant's label.
    Ours,
    Labels(&'static str),
}

/// How soon a cache is listed, at a start and after an outage.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Its watch stands for all of its cluster's. It keeps trying through an outage, and the others wait for it.
    Witness,
    /// DNS answers from it, so it does not even wait for the tenant's lists.
    Dns,
    /// Also what a standby needs to serve metrics of pods and nodes.
    Early,
    /// Unless a fresh change waits for it.
    Late,
}

/// In which namespaces the watch runs without a worker's asking for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// Those with an original of its kind.
    Originals,
    /// Those with an original of its kind, or of this one.
    OriginalsOr(Kind),
    /// All of them while this is on, and otherwise those with an original of its kind.
    OriginalsOrAllFor(Feature),
    /// Those with any original that gets Events. What the cache holds is no reason to keep it.
    Events,
    All,
    None,
}

impl Watch {
    /// Of all objects, as they are.
    pub fn of(place: Place, kind: Kind) -> Self {
        let (selector, urgency, demand) = (Selector::Everything, Urgency::Late, Demand::Originals);
        Self {
            place,
            kind,
            selector,
            page_size: PAGE_SIZE,
            slim: None,
            redact: None,
            urgency,
            demand,
            is_optional: false,
            wakes_after_own_write: true,
        }
    }

    pub fn label_selector(&self, tenant: &TenantName) -> Option<String> {
        match self.selector {
            Selector::Everything => None,
            Selector::Ours => Some(marks::selector(tenant)),
            Selector::Labels(labels) => Some(labels.into()),
        }
    }

    /// `namespace` is the tenant's, and empty outside [`Place::Copies`].
    pub(in crate::sync) fn scope(&self, tenant: &TenantName, namespace: &str) -> Scope {
        let Self { kind, page_size, slim, redact, .. } = *self;
        let namespace = if namespace.is_empty() { "".into() } else { tenant.namespace(namespace).into() };
        let (label_selector, is_witness) = (self.label_selector(tenant), self.urgency == Urgency::Witness);
        let collection = Collection { kind, namespace, label_selector, field_selector: None, page_size, is_witness };
        Scope { collection, slim, redact }
    }
}
