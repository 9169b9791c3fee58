//! How Endpoints and slices are watched and explained.

use super::reconcile::{is_selectorless, reconcile};
use super::{pod_addresses, translate};
use crate::api::{self, Kind, Object};
use crate::engine::{Counts, Key};
use crate::kinds::service::shared::slices;
use crate::kinds::service::slice_labels::{Labels, UNMANAGED_SLICES};
use crate::kinds::service::state::Services;
use crate::sync::inspect::{Inspect, Survey};
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Demand, Job, Place, Selector, Urgency, Watch, lasting};
use crate::translate::{Rules, sent};
use async_trait::async_trait;
use serde_json::Value;
use std::collections::HashSet;

/// Endpoints, and EndpointSlices.
pub fn declare(Services { directory, headless, .. }: &'static Services) -> [Declaration; 2] {
    let of_pods = lasting(Counts::default());
    let down = |kind: Kind| {
        // No real resource. OpenShift asks for it before it takes an address of its pod network, such as the API server's.
        let restricted = Right::to(Place::Copies, "create", kind.resource() + "/restricted");
        Declaration::down(kind, async move |job: &Job| reconcile(of_pods, job).await, Addresses)
            .needs(restricted.only_for("endpoints on OpenShift"))
    };
    let endpoints = down(Kind::ENDPOINTS)
        // Every Service has Endpoints, and few of them need a copy.
        .watches(Watch { demand: Demand::None, ..Watch::of(Place::Copies, Kind::ENDPOINTS) })
        .wakes(Place::Tenant, Kind::SERVICE, |cx, seen| {
            cx.queue.add(Key::down(Kind::ENDPOINTS, seen.namespace.clone(), seen.object.name.clone()), seen.priority);
        })
        .on_change(Place::Copies, Kind::POD, |cx, _, change| pod_addresses::copy_changed(of_pods, cx, change));
    let (kind, demand) = (Kind::ENDPOINT_SLICE, Demand::OriginalsOr(Kind::SERVICE));
    let slices = down(kind)
        .watches(Watch { selector: Selector::Labels(UNMANAGED_SLICES), ..Watch::of(Place::Tenant, kind) })
        .watches(Watch { urgency: Urgency::Dns, demand, ..Watch::of(Place::Copies, kind) })
        .on_change(Place::Copies, kind, |_, seen, it| directory.slice_changed(seen.namespace, [it.old, it.new]))
        .on_change(Place::Tenant, kind, |_, seen, change| {
            let shared = [change.old, change.new].map(|slice| slice.filter(|slice| Labels::of(slice).is_shared()));
            directory.slice_changed(seen.namespace, shared);
        })
        .wakes(Place::Tenant, kind, slices::wake_share)
        .during_term(async move |cx: &Context| slices::watch_sources(headless, cx).await);
    [endpoints, slices]
}

struct Addresses;

#[async_trait(?Send)]
impl Inspect for Addresses {
    fn is_outdated(&self, rules: &Rules, kind: Kind, original: &Value, copy: &Value) -> bool {
        sent::is_outdated(copy, &translate::desired(rules, kind, original, &translate::addresses(original)).copy)
    }

    async fn keep_copied(&self, survey: &Survey<'_>, originals: &mut Vec<Object>) -> Result<(), api::Error> {
        if survey.kind == Kind::ENDPOINTS {
            let services = survey.tenant.list(Kind::SERVICE, survey.namespace, &[]).await?;
            let wanted: HashSet<&str> = services.iter().filter(|it| is_selectorless(it)).map(|it| &*it.name).collect();
            originals.retain(|original| wanted.contains(&*original.name));
        } else {
            originals.retain(|slice| !Labels::of(slice).is_managed());
        }
        Ok(())
    }
}
