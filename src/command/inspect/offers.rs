//! The state of what the tenant gets from the super cluster, and of its budget.

use super::inspector::Inspector;
use super::state::Entry;
use crate::api::{Kind, Object};
use crate::kinds::quota::{Tally, Use};
use crate::sync::inspect::State;
use crate::sync::{Named, Share, share};
use crate::terminal::Error;
use crate::translate::marks::{self, Marks};

impl Inspector {
    /// Counted from the copies, as the syncer counts.
    pub(super) async fn quota(&self) -> Result<Vec<Use>, Error> {
        let limits = &self.settings.offers.quota;
        let namespaces = self.namespaces.values().filter(|it| marks::is_in_use(it) && !limits.is_empty());
        Ok(Tally::of(&self.super_, &self.rules.tenant, namespaces, limits).await?.uses(limits))
    }

    /// Each share, Gateway and mirror that a flag asks for.
    pub(super) async fn offered(&self) -> Result<Vec<Entry>, Error> {
        let (offers, mut entries) = (&self.settings.offers, Vec::new());
        for Share { kind, source, target } in &offers.shares {
            entries.push(self.offer(*kind, source, target, |it| share::source_of(it).is_some()).await?);
        }
        for gateway in &offers.gateways {
            let Some(kind) = offers.gateway_kind else { break };
            entries.push(self.offer(kind, gateway, gateway, marks::has_come_up).await?);
        }
        for kind in offers.mirrored.iter().map(|offered| offered.kind) {
            for source in self.super_.list(kind, "", &[]).await? {
                if self.rules.policy.shows(kind, &source.value().unwrap_or_default()) {
                    let name = (String::new(), source.name.to_string());
                    entries.push(self.offer(kind, &name, &name, |it| Marks::of(it).tenant().is_some()).await?);
                }
            }
        }
        Ok(entries)
    }

    async fn offer(
        &self,
        kind: Kind,
        source: &Named,
        (namespace, name): &Named,
        is_ours: fn(&Object) -> bool,
    ) -> Result<Entry, Error> {
        let live = match self.tenant.get(kind, namespace, name).await {
            // The tenant lacks the definition.
            Err(error) if error.code() == Some(404) => None,
            live => live?,
        };
        // That of a mirror has just been listed.
        let has_source = source.0.is_empty() || self.super_.get(kind, &source.0, &source.1).await?.is_some();
        let source = format!("{}/{}", source.0, source.1).trim_start_matches('/').to_owned();
        let (state, reason) = match live {
            _ if !has_source => (State::Waiting, format!("Its source {source} does not exist")),
            Some(live) if is_ours(&live) => (State::Synced, format!("It comes from the super cluster's {source}")),
            Some(_) => (State::Skipped, "The tenant's own object has its name".into()),
            None => (State::Waiting, "It has not come up: the tenant may lack its namespace or definition".into()),
        };
        Ok(Entry { kind: kind.name(), namespace: namespace.clone(), name: name.clone(), state, reason })
    }
}
