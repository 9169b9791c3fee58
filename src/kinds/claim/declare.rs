//! What wakes a claim's key, and how it is explained.

use super::decide::{self, DATA};
use super::reconcile::{copy_changed, reconcile};
use super::state::Claims;
use super::{dependency, guard, kept, mounts, translate};
use crate::api::Kind;
use crate::sync::inspect::{Anchor, Fit, Inspect, State};
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Dependency, Job, Place, Seen};
use crate::translate::{Rules, sent};
use serde_json::Value;

pub fn declare(claims: &'static Claims) -> Declaration {
    Declaration::down(Kind::CLAIM, async move |job: &Job| reconcile(claims, job).await, Inspector)
        .holds_data(DATA)
        .guarded_by(guard::rules)
        .before_pods(Dependency::new(async move |job, waiter, gate| dependency::check(claims, job, waiter, gate).await))
        .wakes(Place::Tenant, Kind::VOLUME, wake_claim_of_volume)
        .wakes(Place::Copies, Kind::CLAIM, kept::wake_successor)
        .on_change(Place::Copies, Kind::CLAIM, move |cx, seen, change| copy_changed(claims, cx, seen, change))
        .on_change(Place::Copies, Kind::POD, move |cx, seen, change| mounts::pod_changed(claims, cx, seen, change))
        .needs(Right::to(Place::Tenant, "update", "persistentvolumeclaims persistentvolumeclaims/status"))
        .needs(Right::to(Place::Super, "patch", "persistentvolumes"))
}

fn wake_claim_of_volume(cx: &Context, seen: &Seen<'_>) {
    translate::claim_of(seen.object).into_iter().for_each(|key| cx.queue.add(key, seen.priority));
}

struct Inspector;

impl Inspect for Inspector {
    fn is_outdated(&self, rules: &Rules, _: Kind, claim: &Value, copy: &Value) -> bool {
        sent::is_outdated(copy, &translate::desired(rules, &translate::at_least_as_large(claim, copy), copy).copy)
    }

    fn data_fit(&self, claim: &Value, copy: &Value) -> Fit {
        decide::fit(claim, copy)
    }

    fn retained_as(&self, copy: &Value) -> Option<(Kind, String)> {
        translate::is_retained(copy).then(|| (Kind::VOLUME, translate::stand_in_behind(copy)))
    }

    fn obstacle(&self, rules: &Rules, claim: &Value) -> Option<(State, String)> {
        if translate::has_picked(claim) && claim["status"]["phase"] == "Pending" {
            return Some((State::Waiting, "The volume that it names is not bound to it".into()));
        }
        let why = if translate::was_bound(claim) {
            "Its volume is gone".into()
        } else {
            translate::admit(&rules.policy, claim).err()?.0
        };
        Some((State::Refused, why))
    }

    fn has_anchors(&self) -> bool {
        true
    }

    fn anchor<'a>(&self, claim: &'a Value) -> Option<Anchor<'a>> {
        let tied_by = (!translate::was_bound(claim)).then(|| (Kind::VOLUME, translate::volume_name(claim)));
        Some(Anchor { tied_by, is_deleted: false, consequence: "its data stays with the old copy" })
    }
}
