//! Ingresses of the super cluster's classes.

use super::job::{Job, Part};
use super::pair::Pair;
use super::{Error, Result, Syncer};
use crate::api::Kind;
use crate::translate::event::Reason;
use crate::translate::ingress;
use crate::translate::json::{each_mut, take};
use crate::translate::marks::Marks;
use serde_json::Value;

pub async fn reconcile(job: &Job) -> Result {
    let Some(pair) = job.pair(true).await? else { return Ok(()) };
    let class = ingress::class(&pair.value);
    if is_tenants_own(job, class) {
        return job.withdraw(&pair).await;
    }
    if job.shared(Kind::INGRESS_CLASS).peek("", class).is_none() {
        if pair.copy.is_some() && job.host.get(Kind::INGRESS_CLASS, "", class).await?.is_some() {
            return Err(Error::Behind("the cache of IngressClasses"));
        }
        // Without a copy, the status may be from a controller of the tenant's that needs no class.
        return if pair.copy.is_some() { retire(job, &pair).await } else { Ok(()) };
    }
    match ingress::wish(&job.rules, &pair.value) {
        Ok(wish) => job.exchange(&pair, job.send(&pair, &wish).await, Part::Status).await,
        Err(refusal) => {
            job.report(&pair.original, Reason::PolicyRefused, &refusal.0).await;
            retire(job, &pair).await
        }
    }
}

fn is_tenants_own(syncer: &Syncer, class: &str) -> bool {
    syncer
        .originals(Kind::INGRESS_CLASS)
        .peek("", class)
        .is_some_and(|own| !Marks::of(&own).belong_to(&syncer.rules.tenant))
}

/// Whether this Ingress is to have a copy, as far as the caches know.
pub fn goes_down(syncer: &Syncer, original: &Value) -> bool {
    let class = ingress::class(original);
    !is_tenants_own(syncer, class)
        && syncer.shared(Kind::INGRESS_CLASS).peek("", class).is_some()
        && ingress::wish(&syncer.rules, original).is_ok()
}

/// Takes back the copy, and then the address that no longer serves this Ingress.
async fn retire(job: &Job, pair: &Pair) -> Result {
    job.withdraw(pair).await?;
    let plan = |original: &Value| {
        let mut next = original.clone();
        each_mut(&mut next, "status/loadBalancer", &mut |balancer| drop(take(balancer, "ingress")));
        next
    };
    job.converge(job.originals(Kind::INGRESS), Part::Status, &pair.value, plan).await.map(drop)
}
