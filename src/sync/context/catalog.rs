//! What is true of each kind, for code that must deal with all kinds and may name none.

use super::caches::{Caches, Place};
use super::fixture::Fixture;
use super::offers::Offers;
use super::watch::Watch;
use crate::api::{self, Kind, Object};
use crate::translate::Rules;
use crate::translate::event::Reason;
use crate::translate::guard::Rule;
use crate::translate::references::Reference;
use serde_json::Value;

/// A namespaced kind that has copies.
#[derive(Clone, Copy)]
pub struct Traits {
    pub kind: Kind,
    /// The super cluster's controllers write Events about its copies.
    pub gets_events: bool,
    /// The tenant may install its definition at any time, and remove it again.
    pub is_optional: bool,
    pub data: Option<Data>,
    pub references: Option<References>,
}

/// A kind whose copies hold data. One goes only when its very original was seen being deleted.
#[derive(Clone, Copy)]
pub struct Data {
    /// On the original, so that its deletion is seen even if the syncer is away.
    pub finalizer: &'static str,
    /// What messages call an object of the kind.
    pub noun: &'static str,
    /// The reason of the Events about a kept copy.
    pub kept: Reason,
    /// Whether `syncer adopt --claim` hands a kept copy over.
    pub is_adoptable: bool,
    /// The object whose data this one starts with.
    pub source: fn(&Value) -> Option<(Kind, &str)>,
}

/// A kind that names Secrets or ConfigMaps.
#[derive(Clone, Copy)]
pub struct References {
    pub of: fn(&Value) -> Vec<Reference>,
    /// Whether an original may have a copy, as far as the caches know. One that may not needs nothing.
    pub goes_down: fn(&Rules, &Caches, &Value) -> bool,
}

/// What the tenant's API server is to refuse of a kind, as things stand.
pub type GuardRules = fn(&Rules, &Offers, &Caches, Kind) -> Vec<Rule>;

#[derive(Clone, Default)]
pub struct Catalog {
    pub(in crate::sync) copied: Vec<Traits>,
    /// The kinds that `--sync` could name and does not. Their copies may be left from when it did.
    pub(in crate::sync) dormant: Vec<Traits>,
    pub(in crate::sync) watches: Vec<Watch>,
    pub fixtures: Vec<Fixture>,
    pub guards: Vec<(Kind, GuardRules)>,
}

impl Catalog {
    /// The namespaced kinds that have copies, in the registry's order.
    pub fn copied(&self) -> impl Iterator<Item = &Traits> {
        self.copied.iter()
    }

    pub fn get(&self, kind: Kind) -> Option<&Traits> {
        self.copied().find(|traits| traits.kind == kind)
    }

    pub fn data(&self, kind: Kind) -> Option<Data> {
        self.get(kind)?.data
    }

    /// The kinds that name Secrets or ConfigMaps.
    pub fn referrers(&self) -> impl Iterator<Item = (Kind, References)> {
        self.copied().filter_map(|traits| Some((traits.kind, traits.references?)))
    }

    /// The kinds that hold data, also those that are not copied any more.
    pub fn holding_data(&self) -> impl Iterator<Item = (Kind, Data)> {
        self.copied().chain(&self.dormant).filter_map(|traits| Some((traits.kind, traits.data?)))
    }

    /// Whether this failure of a list says only that a cluster, or the syncer's role in it, does without the kind.
    pub fn may_lack(&self, kind: Kind, error: &api::Error) -> bool {
        match self.get(kind) {
            Some(traits) => traits.is_optional && error.code() == Some(404),
            None => error.is_unauthorized() || error.code() == Some(404),
        }
    }

    pub fn is_fixture(&self, kind: Kind, object: &Object) -> bool {
        self.fixtures.iter().any(|fixture| fixture.kind == kind && fixture.is(object))
    }

    pub fn watch(&self, place: Place, kind: Kind) -> Option<&Watch> {
        self.watches_in(place).find(|watch| watch.kind == kind)
    }

    pub(in crate::sync) fn watches_in(&self, place: Place) -> impl Iterator<Item = &Watch> {
        self.watches.iter().filter(move |watch| watch.place == place)
    }
}
