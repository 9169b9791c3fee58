//! The endpoints of a headless share. The tenant gets a slice for each of the source's, with only what DNS would tell.

use crate::api::{Collection, Kind, Object};
use crate::engine::Key;
use crate::kinds::service::slice_labels::{Labels, MANAGER, SERVICE, SHARED};
use crate::sync::write::{self, Part};
use crate::sync::{Context, Job, Result, Seen, Share, both, one_object};
use crate::translate::json::{at, hash, is_blank, items, put, text};
use crate::translate::marks;
use crate::translate::names::TenantName;
use futures::future::join_all;
use serde_json::{Value, json};
use std::collections::HashMap;
use tokio::sync::Notify;

const KIND: Kind = Kind::ENDPOINT_SLICE;

/// For each shared Service, the news that it is headless. No other has its source's slices watched.
pub struct Headless(HashMap<Key, Notify>);

impl Headless {
    pub fn among(shares: &[Share]) -> Self {
        Self(shares.iter().map(|share| (share.key(), Notify::new())).collect())
    }
}

fn selector(share: &Share) -> String {
    format!("{SERVICE}={}", share.source.1)
}

/// Wakes each headless share when its source's slices change.
pub async fn watch_sources(headless: &Headless, cx: &Context) {
    let watch = async |share: &Share| {
        headless.0[&share.key()].notified().await;
        let (label_selector, one) = (Some(selector(share)), Collection::of_one(KIND, &share.source.0, ""));
        let slices = Collection { label_selector, field_selector: None, page_size: 16, ..one };
        one_object::wake_on_any(cx, &cx.super_, slices, &share.key()).await;
    };
    join_all(cx.settings.offers.shares.iter().filter(|share| share.kind == Kind::SERVICE).map(watch)).await;
}

/// So that an edit of the tenant's is undone.
pub fn wake_share(cx: &Context, seen: &Seen<'_>) {
    let share = cx.settings.offers.share(Kind::SERVICE, seen.namespace, &Labels::of(seen.object).service);
    share.into_iter().for_each(|share| cx.queue.add(share.key(), seen.priority));
}

/// Makes the slices of this key's shared `service` agree with its source's. One that is not headless has none.
pub async fn keep(headless: &Headless, job: &Job, service: &Object, is_headless: bool) -> Result {
    let (cx, key, cache) = (&*job.cx, &job.key, job.originals(KIND));
    let Some(share) = cx.settings.offers.share(key.kind, &key.namespace, &key.name) else { return Ok(()) };
    job.require_current(cache)?;
    let mut due = Vec::new();
    if is_headless {
        headless.0[key].notify_one();
        for source in cx.super_.list(KIND, &share.source.0, &[("labelSelector", &selector(share))]).await? {
            due.extend(desired(&cx.rules.tenant, service, &source.value()?));
        }
    }
    let mut result = Ok(());
    for desired in &due {
        result = both(result, write_slice(job, desired).await);
    }
    for slice in cache.in_namespace(&key.namespace) {
        let labels = Labels::of(&slice);
        let is_due = due.iter().any(|it| it["metadata"]["name"] == *slice.name);
        if labels.is_shared() && labels.service == *key.name && !is_due && !slice.deleting {
            cache.delete(&slice, None).await?;
        }
    }
    result
}

async fn write_slice(job: &Job, desired: &Value) -> Result {
    let cache = job.originals(KIND);
    // Not from the cache, which loses a slice whose label the tenant has changed.
    let Some(live) = job.cx.tenant.get(KIND, &job.key.namespace, text(&desired["metadata"]["name"])).await? else {
        return write::create(cache, desired).await.map(drop);
    };
    let (live, mut next) = (live.value()?, desired.clone());
    *at(&mut next, "metadata/resourceVersion") = live["metadata"]["resourceVersion"].clone();
    let is_same = |path: &&str| {
        let [live, next] = [&live, &next].map(|slice| slice.pointer(path).filter(|it| !is_blank(it)));
        live == next
    };
    if !["/metadata/labels", "/metadata/ownerReferences", "/endpoints", "/ports"].iter().all(is_same) {
        write::replace(cache, Part::Body, &next).await?;
    }
    Ok(())
}

/// Nothing in it names the platform's pods, nodes, zones or Service. `None` if DNS would say nothing of `source`.
fn desired(tenant: &TenantName, service: &Object, source: &Value) -> Option<Value> {
    let shown = |source: &Value| {
        let mut endpoint = json!({"addresses": source["addresses"], "conditions": {"ready": true}});
        put(&mut endpoint, "hostname", source["hostname"].clone());
        endpoint
    };
    let ready = items(&source["endpoints"]).iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
    let (endpoints, family) = (Vec::from_iter(ready.map(shown)), text(&source["addressType"]));
    if endpoints.is_empty() || family == "FQDN" {
        return None;
    }
    // A slice's family cannot change, so it is part of the name.
    let name = format!("{}-{}", service.name, hash(format!("{} {family}", source["metadata"]["name"]).as_bytes(), 6));
    let mut slice = marks::blank(tenant, KIND, &service.namespace, &name);
    put(at(&mut slice, "metadata/labels"), SERVICE, (*service.name).into());
    put(at(&mut slice, "metadata/labels"), MANAGER, SHARED.into());
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": *service.name, "uid": service.uid});
    *at(&mut slice, "metadata/ownerReferences") = json!([owner]);
    put(&mut slice, "addressType", family.into());
    put(&mut slice, "endpoints", endpoints.into());
    put(&mut slice, "ports", source["ports"].clone());
    Some(slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_has_the_ready_addresses_and_nothing_of_the_platform() {
        let service = Object::parse(r#"{"metadata": {"namespace": "shop", "name": "db", "uid": "u"}}"#).unwrap();
        let endpoint = |address: &str, ready: bool| {
            json!({
                "addresses": [address], "hostname": "db-0", "conditions": {"ready": ready},
                "nodeName": "secret", "zone": "secret", "targetRef": {"name": "secret"},
            })
        };
        let slice = |endpoints: Value| {
            let metadata = json!({"name": "secret", "labels": {"team": "secret"}});
            let source = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints});
            desired(&"acme".parse().unwrap(), &service, &source)
        };
        let shown = slice(json!([endpoint("10.0.0.1", true), endpoint("10.0.0.2", false)])).unwrap();
        let expected = json!([{"addresses": ["10.0.0.1"], "hostname": "db-0", "conditions": {"ready": true}}]);
        assert_eq!(shown["endpoints"], expected);
        assert!(!shown.to_string().contains("secret"), "{shown}");
        assert_eq!(slice(json!([endpoint("10.0.0.2", false)])), None);
    }
}
