//! A route has a copy for as long as it names an allowed Gateway, and stays within what is the tenant's.

use super::{status, translate};
use crate::api::{self, Kind, Object};
use crate::kinds::custom::finalizer::{self, Orphaning};
use crate::sync::down::{self, Pair};
use crate::sync::inspect::{Inspect, State, Survey};
use crate::sync::write::Part;
use crate::sync::{Caches, Job, Named, Offers, Result, both, report, up};
use crate::translate::event::Reason;
use crate::translate::{Rules, marks, sent};
use async_trait::async_trait;
use serde_json::Value;

pub async fn reconcile(orphaning: &Orphaning, job: &Job) -> Result {
    let (cx, offers) = (&*job.cx, &job.cx.settings.offers);
    let Some((mut pair, kind)) = finalizer::pair(orphaning, job).await?.zip(offers.gateway_kind) else { return Ok(()) };
    job.require_current(job.originals(kind))?;
    let is_own = |gateway: &Named| is_tenants_own(offers, &cx.caches, gateway);
    let (open, live) = (open_gateways(offers, &cx.caches), pair.copy_value()?);
    let refusal = match translate::desired(&cx.rules, job.key.kind, &open, &pair.value, live.as_ref()) {
        Some(Ok(desired)) => {
            let held = finalizer::hold(job, &mut pair).await?;
            let sent = down::send(job, &pair, &desired, translate::SPLITTING).await;
            let copy = sent.as_ref().ok().cloned().or(live).unwrap_or_default();
            let shown = show(job, &pair, &open, &copy, sent.is_ok()).await;
            return both(held, both(sent.map(drop), shown));
        }
        Some(Err(refusal)) => Some(refusal.0),
        None => translate::gateways(&pair.value).find(|gateway| !is_own(gateway)).map(|(namespace, name)| {
            let allowed = Vec::from_iter(offers.gateways.iter().map(|(namespace, name)| format!("{namespace}/{name}")));
            let allowed = allowed.join(" or ");
            format!("This cluster has no Gateway {namespace}/{name}: the operator allows {allowed} (--allow-gateway)")
        }),
    };
    if let Some(refusal) = refusal {
        report::event(job, &pair.original, Reason::PolicyRefused, &refusal).await;
    }
    // The copy's entries may be of a Gateway that is no longer allowed.
    let served = live.map(|copy| Vec::from_iter(translate::gateways(&copy))).unwrap_or_default();
    let ours = Vec::from_iter(open.into_iter().chain(served).filter(|gateway| !is_own(gateway)));
    down::withdraw(job, &pair).await?;
    show(job, &pair, &ours, &Value::Null, false).await
}

fn is_tenants_own(offers: &Offers, caches: &Caches, (namespace, name): &Named) -> bool {
    let gateway = offers.gateway_kind.and_then(|kind| caches.originals(kind).peek(namespace, name));
    gateway.is_some_and(|gateway| !marks::has_come_up(&gateway))
}

/// The allowed Gateways whose names the tenant has not taken for its own.
pub fn open_gateways(offers: &Offers, caches: &Caches) -> Vec<Named> {
    offers.gateways.iter().filter(|gateway| !is_tenants_own(offers, caches, gateway)).cloned().collect()
}

async fn show(job: &Job, pair: &Pair, open: &[Named], copy: &Value, current: bool) -> Result {
    let plan = |route: &Value| status::up(&job.cx.rules.tenant, open, route, copy, current);
    up::write_status(job, Part::Status, &pair.value, &status::brought(&pair.value, copy), plan).await
}

pub struct Routes;

#[async_trait(?Send)]
impl Inspect for Routes {
    fn is_outdated(&self, rules: &Rules, kind: Kind, route: &Value, copy: &Value) -> bool {
        let desired = translate::desired(rules, kind, &Vec::from_iter(translate::gateways(copy)), route, Some(copy));
        desired.and_then(std::result::Result::ok).is_none_or(|desired| sent::is_outdated(copy, &desired.copy))
    }

    fn obstacle(&self, rules: &Rules, route: &Value) -> Option<(State, String)> {
        translate::confine(rules, &mut route["spec"].clone()).err().map(|refusal| (State::Refused, refusal.0))
    }

    /// Leaves out the routes that are for the tenant's own Gateways, or for its mesh.
    async fn keep_copied(&self, survey: &Survey<'_>, routes: &mut Vec<Object>) -> std::result::Result<(), api::Error> {
        let Some(kind) = survey.settings.offers.gateway_kind else { return Ok(()) };
        let mut own = survey.tenant.list(kind, "", &[]).await?;
        own.retain(|gateway| !marks::has_come_up(gateway));
        let is_own = |(namespace, name): Named| own.iter().any(|it| *it.namespace == namespace && *it.name == name);
        routes.retain(|route| !translate::gateways(&route.value().unwrap_or_default()).all(is_own));
        Ok(())
    }
}
