//! An Ingress has a copy for as long as its class is the super cluster's, and its hosts are the tenant's.

use super::translate;
use crate::api::Kind;
use crate::kinds::certificate;
use crate::sync::down::{self, Pair};
use crate::sync::write::{self, Part};
use crate::sync::{Caches, Error, Job, Result, report};
use crate::translate::Rules;
use crate::translate::event::Reason;
use crate::translate::json::{each_mut, take};
use crate::translate::marks::Marks;
use serde_json::Value;

pub async fn reconcile(job: &Job) -> Result {
    let Some(pair) = down::pair(job, true).await? else { return Ok(()) };
    let class = translate::class(&pair.value);
    job.require_current(job.originals(Kind::INGRESS_CLASS))?;
    if is_tenants_own(&job.cx.rules, &job.cx.caches, class) {
        return down::withdraw(job, &pair).await;
    }
    if job.cx.caches.in_super(Kind::INGRESS_CLASS).peek("", class).is_none() {
        if pair.copy.is_some() && job.cx.super_.get(Kind::INGRESS_CLASS, "", class).await?.is_some() {
            return Err(Error::Behind("the cache of IngressClasses"));
        }
        // Without a copy, the status may be from a controller of the tenant's that needs no class.
        return if pair.copy.is_some() { retire(job, &pair).await } else { Ok(()) };
    }
    let live = pair.copy_value()?;
    match translate::desired(&job.cx.rules, &pair.value, live.as_ref()) {
        Ok(mut desired) => {
            certificate::ingress::screen(&job.cx, &mut desired).await?;
            let sent = down::send(job, &pair, &desired, translate::SPLITTING).await;
            down::bring_status(job, &pair, sent, Part::Status).await
        }
        Err(refusal) => {
            report::event(job, &pair.original, Reason::PolicyRefused, &refusal.0).await;
            retire(job, &pair).await
        }
    }
}

pub fn is_tenants_own(rules: &Rules, caches: &Caches, class: &str) -> bool {
    caches.originals(Kind::INGRESS_CLASS).peek("", class).is_some_and(|own| !Marks::of(&own).belong_to(&rules.tenant))
}

/// Whether this Ingress may have a copy. One that stays behind needs nothing, least of all its key.
pub fn goes_down(rules: &Rules, caches: &Caches, original: &Value) -> bool {
    let class = translate::class(original);
    !is_tenants_own(rules, caches, class)
        && caches.in_super(Kind::INGRESS_CLASS).peek("", class).is_some()
        && translate::admit_hosts(rules, original).is_ok()
}

/// Takes back the copy, and then the address that no longer serves this Ingress.
async fn retire(job: &Job, pair: &Pair) -> Result {
    down::withdraw(job, pair).await?;
    let plan = |original: &Value| {
        let mut next = original.clone();
        each_mut(&mut next, "status/loadBalancer", &mut |balancer| drop(take(balancer, "ingress")));
        next
    };
    write::converge(job, job.originals(Kind::INGRESS), Part::Status, &pair.value, plan).await.map(drop)
}
