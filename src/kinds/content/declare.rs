//! How Secrets and ConfigMaps are watched and explained.

use super::reconcile::reconcile;
use super::translate::{self, Fix};
use super::{dependency, upward};
use crate::api::{self, Kind, Object};
use crate::engine::Redact;
use crate::sync::inspect::{Inspect, State, Survey};
use crate::sync::{CopyMode, Declaration, Demand, Dependency, Offers, Place, Watch};
use crate::translate::Rules;
use async_trait::async_trait;
use serde_json::Value;
use std::collections::HashSet;

/// One object can take a mebibyte, and a page is in memory whole.
const PAGE_SIZE: usize = 16;

pub fn declare(kind: Kind, offers: &Offers) -> Declaration {
    let (slim, redact) =
        (Some(translate::slimmer(kind)), (kind == Kind::SECRET).then_some::<Redact>(translate::redact));
    let watch = |place| Watch { page_size: PAGE_SIZE, slim, redact, ..Watch::of(place, kind) };
    // Every super namespace has the ConfigMap of its set-up.
    let demand = if kind == Kind::SECRET { Demand::Originals } else { Demand::All };
    let mut declaration = Declaration::down(kind, reconcile, Content)
        .watches(watch(Place::Tenant))
        .watches(Watch { demand, wakes_after_own_write: false, ..watch(Place::Copies) })
        .gets_no_events();
    if kind == Kind::SECRET {
        declaration =
            declaration.before_pods(Dependency { holds_containers: true, ..Dependency::new(dependency::check) });
    }
    if offers.coming_up.contains(&kind) { upward::declare(declaration) } else { declaration }
}

struct Content;

#[async_trait(?Send)]
impl Inspect for Content {
    fn is_outdated(&self, rules: &Rules, kind: Kind, original: &Value, copy: &Value) -> bool {
        translate::fix(copy, &translate::desired(rules, kind, original)) != Fix::Nothing
    }

    fn obstacle(&self, _: &Rules, original: &Value) -> Option<(State, String)> {
        translate::is_unfilled_token(original)
            .then(|| (State::Waiting, "The tenant has not filled in its token".into()))
    }

    fn is_confidential(&self) -> bool {
        true
    }

    async fn keep_copied(
        &self,
        survey: &Survey<'_>,
        originals: &mut Vec<Object>,
    ) -> std::result::Result<(), api::Error> {
        if survey.settings.copy == CopyMode::All {
            return Ok(());
        }
        let mut wanted: HashSet<String> = HashSet::new();
        for (referrers, references) in survey.catalog.referrers() {
            for referrer in survey.tenant.list(referrers, survey.namespace, &[]).await? {
                let named = (references.of)(&referrer.value().unwrap_or_default()).into_iter();
                wanted.extend(named.filter(|named| named.kind == survey.kind).map(|named| named.name));
            }
        }
        originals.retain(|original| wanted.contains(&*original.name));
        Ok(())
    }
}
