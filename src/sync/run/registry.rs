//! All declarations together. The daemon and every command work from this.

use crate::api::Kind;
use crate::engine::Flow;
use crate::sync::context::caches::Place;
use crate::sync::context::catalog::Catalog;
use crate::sync::context::job::Dependency;
use crate::sync::context::watch::Demand;
use crate::sync::kind::declaration::{Declaration, Hook};
use crate::sync::kind::inspect::Inspected;
use crate::sync::report;
use crate::sync::watch::copies;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

pub struct Registry {
    declarations: Vec<Declaration>,
    /// Those of the kinds that `--sync` could name and does not.
    dormant: Vec<Declaration>,
    hooks: HashMap<(Place, Kind), Vec<Hook>>,
    pub(in crate::sync) dependencies: Rc<[Dependency]>,
    pub catalog: Catalog,
}

impl Registry {
    pub fn new(kinds: Vec<Declaration>, dormant: Vec<Declaration>) -> Self {
        let common = [copies::declare(), report::declare()];
        let declarations = Vec::from_iter(common.into_iter().chain(kinds));
        let mut hooks: HashMap<(Place, Kind), Vec<Hook>> = HashMap::new();
        for (place, kind, hook) in declarations.iter().flat_map(|declaration| &declaration.hooks) {
            hooks.entry((*place, *kind)).or_default().push(hook.clone());
        }
        let traits = |declarations: &[Declaration]| declarations.iter().filter_map(|it| it.traits).collect();
        let mut watches = Vec::from_iter(declarations.iter().flat_map(|it| it.watches.iter().copied()));
        // Of two watches of one place and kind, the first counts.
        let mut seen = HashSet::new();
        watches.retain(|watch| seen.insert((watch.place, watch.kind)));
        let is_everywhere = |kind: Kind| declarations.iter().any(|it| it.watched_everywhere.contains(&kind));
        watches.iter_mut().filter(|watch| is_everywhere(watch.kind)).for_each(|watch| watch.demand = Demand::All);
        let fixtures = declarations.iter().flat_map(|declaration| declaration.fixtures.iter().copied()).collect();
        let guards = declarations.iter().filter_map(|it| Some((it.kind, it.guard?))).collect();
        let catalog = Catalog { copied: traits(&declarations), dormant: traits(&dormant), watches, fixtures, guards };
        let mut dependencies = Vec::from_iter(declarations.iter().filter_map(|it| it.dependency.clone()));
        dependencies.sort_by_key(|dependency| dependency.is_last);
        Self { declarations, dormant, hooks, dependencies: dependencies.into(), catalog }
    }

    pub fn declarations(&self) -> &[Declaration] {
        &self.declarations
    }

    pub fn get(&self, flow: Flow, kind: Kind) -> Option<&Declaration> {
        self.declarations.iter().find(|declaration| declaration.flow == flow && declaration.kind == kind)
    }

    /// The kinds whose originals have copies, Namespaces among them.
    pub fn inspected(&self) -> impl Iterator<Item = Inspected<'_>> {
        self.declarations.iter().filter_map(|declaration| Some((declaration.kind, declaration.inspect.as_deref()?)))
    }

    /// The namespaced ones of [`Self::inspected`].
    pub fn copied(&self) -> impl Iterator<Item = Inspected<'_>> {
        self.inspected().filter(|(kind, _)| self.catalog.get(*kind).is_some())
    }

    pub fn find_copied(&self, kind: Kind) -> Option<Inspected<'_>> {
        self.copied().find(|(copied, _)| *copied == kind)
    }

    /// The kinds whose originals may be tied to one super cluster, also those that `--sync` does not name.
    pub fn anchored(&self) -> impl Iterator<Item = Inspected<'_>> {
        let all =
            self.declarations.iter().chain(&self.dormant).filter_map(|it| Some((it.kind, it.inspect.as_deref()?)));
        all.filter(|(_, inspect)| inspect.has_anchors())
    }

    /// The kinds of which a syncer makes mirrors or stand-ins in the tenant, each with whether this one does.
    pub fn mirrored(&self) -> impl Iterator<Item = (Kind, bool)> {
        let is_mirrored =
            |it: &&Declaration| it.flow == Flow::Up && it.watches.iter().any(|watch| watch.place == Place::Tenant);
        let all = self.declarations.iter().chain(&self.dormant).filter(is_mirrored);
        all.map(|declaration| (declaration.kind, self.get(Flow::Up, declaration.kind).is_some()))
    }

    pub(in crate::sync) fn hooks(&self, place: Place, kind: Kind) -> &[Hook] {
        self.hooks.get(&(place, kind)).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
impl Registry {
    /// The place and kind of each cache.
    pub fn watched(&self) -> Vec<(Place, Kind)> {
        self.catalog.watches.iter().map(|watch| (watch.place, watch.kind)).collect()
    }

    /// The caches that some declaration wants to hear from.
    pub fn hooked(&self) -> impl Iterator<Item = (Place, Kind)> {
        self.hooks.keys().copied()
    }
}
