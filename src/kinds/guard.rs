//! The admission policy by which the tenant's API server refuses what the operator does not allow.

use crate::api::{self, Kind};
use crate::engine::{Backoff, Flow, Key, Priority};
use crate::sync::fixture::Fixture;
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Job, Place, Result, one_object};
use crate::translate::guard::policy;
use futures::future::join_all;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const GUARD: Flow = Flow::Task("Guard");
const NAME: &str = "syncer.internal.guard";
/// With the value `off` on one of the tenant's namespaces, violations there are left to the syncer's own checks.
const SWITCH: &str = "syncer.internal/guard";
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// An admission policy in the tenant, and its binding of the same name.
pub struct BoundPolicy(pub &'static str);

impl BoundPolicy {
    fn fixtures(&self) -> [Fixture; 2] {
        [Kind::ADMISSION_POLICY, Kind::ADMISSION_BINDING].map(|kind| Fixture::new(kind, "", self.0))
    }

    /// Adds the two objects to a declaration, with the rights to keep them.
    pub fn declare(&self, declaration: Declaration) -> Declaration {
        self.fixtures().into_iter().fold(declaration, |declaration, fixture| {
            let right = |verbs| Right::to(Place::Tenant, verbs, fixture.kind.resource());
            declaration.leaves(fixture).needs(right("create")).needs(right("get patch delete").named(self.0))
        })
    }

    /// Makes or mends both. The policy holds in the namespaces that `selector` selects.
    pub async fn keep(&self, cx: &Context, policy: Value, selector: Value) -> Result {
        let binding = json!({"policyName": self.0, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": selector}});
        for (fixture, spec) in self.fixtures().iter().zip([policy, binding]) {
            let live = fixture.occupant(&cx.tenant).await?;
            fixture.keep(&cx.tenant, &cx.rules.tenant, live.as_ref(), &json!({"spec": spec})).await?;
        }
        Ok(())
    }
}

/// Whether the tenant is older than 1.30.
pub fn is_unavailable(error: &api::Error) -> bool {
    error.code() == Some(404)
}

pub fn declare() -> Declaration {
    let resources = [Kind::ADMISSION_POLICY, Kind::ADMISSION_BINDING].map(Kind::resource).join(" ");
    let declaration = Declaration::new(GUARD, Kind::ADMISSION_POLICY, reconcile)
        .puts_in_place(|_, _| vec![key()])
        .during_term(watch)
        .needs(Right::to(Place::Tenant, "list watch", resources).named(NAME));
    BoundPolicy(NAME).declare(declaration)
}

fn key() -> Key {
    Key::new(GUARD, Kind::ADMISSION_POLICY, "", NAME)
}

/// For a kind whose rules have changed.
pub fn wake(cx: &Context) {
    cx.queue.add(key(), Priority::Fresh);
}

async fn watch(cx: &Context) {
    let unavailable = async || cx.tenant.get(Kind::ADMISSION_POLICY, "", NAME).await.err().filter(is_unavailable);
    if let Some(error) = unavailable().await {
        tracing::warn!(%error, "cannot keep the admission policy {NAME}, so the tenant hears of refusals by Events");
        let mut backoff = Backoff::starting_at(FIRST_RETRY);
        while unavailable().await.is_some() {
            sleep(backoff.next(LONGEST_RETRY)).await;
        }
    }
    let (kinds, key) = ([Kind::ADMISSION_POLICY, Kind::ADMISSION_BINDING], key());
    join_all(kinds.map(|kind| one_object::wake_on(cx, &cx.tenant, kind, "", NAME, &key))).await;
}

async fn reconcile(job: &Job) -> Result {
    let cx = &*job.cx;
    let rules =
        cx.catalog.guards.iter().flat_map(|(kind, rules)| rules(&cx.rules, &cx.settings.offers, &cx.caches, *kind));
    let selector = json!({"matchExpressions": [{"key": SWITCH, "operator": "NotIn", "values": ["off"]}]});
    match BoundPolicy(NAME).keep(cx, policy(&Vec::from_iter(rules)), selector).await {
        // `watch` has said so, and wakes this key when that is over.
        Err(error) if error.api().is_some_and(is_unavailable) => Ok(()),
        other => other,
    }
}
