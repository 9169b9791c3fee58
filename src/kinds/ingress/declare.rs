//! What wakes an Ingress's key, and how it is explained.

use super::reconcile::{goes_down, reconcile};
use super::translate;
use crate::api::{self, Kind, Object, Offered};
use crate::engine::Key;
use crate::kinds::{class, guard};
use crate::sync::inspect::{Inspect, State, Survey};
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Place, References, Seen, referenced};
use crate::translate::marks::Marks;
use crate::translate::policy::Policy;
use crate::translate::{Rules, sent};
use async_trait::async_trait;
use serde_json::Value;

/// Ingresses, and the mirrors of their classes.
pub fn declare(_: &Offered) -> Vec<Declaration> {
    let ingresses = Declaration::down(Kind::INGRESS, reconcile, Ingresses)
        .refers(References { of: translate::references, goes_down })
        .guarded_by(super::guard::rules)
        .wakes(Place::Tenant, Kind::INGRESS_CLASS, class_changed)
        .wakes(Place::Super, Kind::INGRESS_CLASS, class_changed)
        .needs(Right::to(Place::Tenant, "update", Kind::INGRESS.resource() + "/status"))
        .objects_to(lacks_domains);
    vec![ingresses, class::declare_ingress()]
}

/// The objection to any kind that names hosts.
pub fn lacks_domains(policy: &Policy) -> Option<&'static str> {
    let objection = "a tenant could claim any host. Name the tenant's own with --ingress-domain";
    policy.ingress_domains.is_empty().then_some(objection)
}

fn class_changed(cx: &Context, seen: &Seen<'_>) {
    guard::wake(cx);
    for ingress in cx.caches.originals(Kind::INGRESS).all() {
        let key = Key::down(Kind::INGRESS, ingress.namespace.clone(), ingress.name.clone());
        referenced::update(cx, &key, Some(&ingress));
        cx.queue.add(key, seen.priority);
    }
}

struct Ingresses;

#[async_trait(?Send)]
impl Inspect for Ingresses {
    fn is_outdated(&self, rules: &Rules, _: Kind, original: &Value, copy: &Value) -> bool {
        translate::desired(rules, original, Some(copy)).is_ok_and(|desired| sent::is_outdated(copy, &desired.copy))
    }

    fn obstacle(&self, rules: &Rules, original: &Value) -> Option<(State, String)> {
        translate::desired(rules, original, None).err().map(|refusal| (State::Refused, refusal.0))
    }

    async fn keep_copied(&self, survey: &Survey<'_>, originals: &mut Vec<Object>) -> Result<(), api::Error> {
        let mut mirrors = survey.tenant.list(Kind::INGRESS_CLASS, "", &[]).await?;
        mirrors.retain(|class| Marks::of(class).belong_to(&survey.rules.tenant));
        let has_mirror = |ingress: Value| mirrors.iter().any(|class| *class.name == *translate::class(&ingress));
        originals.retain(|original| original.value().is_ok_and(has_mirror));
        Ok(())
    }
}
