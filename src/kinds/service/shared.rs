//! The Services of `--share`. The tenant gets an ExternalName Service, and DNS answers with the source's addresses.
//! A headless one stays headless, and gets [`slices`].

pub mod slices;

use super::records::Service;
use crate::api::Kind;
use crate::sync::{Context, Job, Result, share, up};
use crate::translate::json::{at, each_mut, items, put, take, text};
use crate::translate::sent;
use serde_json::{Value, json};

/// The source's ClusterIPs, with commas. An external name holds one at most, and no colon.
const ADDRESSES: &str = "syncer.internal/addresses";

pub async fn bring(headless: &slices::Headless, job: &Job) -> Result {
    let brought = share::bring(job, async |live, source, blank| {
        up::keep(job, live, &desired(source, blank), source).await?;
        // If it is being replaced, that wakes this key again.
        match job.original().await?.filter(|service| !service.deleting && share::source_of(service).is_some()) {
            Some(service) => slices::keep(headless, job, &service, is_headless(source)).await,
            None => Ok(()),
        }
    });
    up::report_refusal(job, None, brought.await).await
}

fn is_headless(source: &Value) -> bool {
    source["spec"]["clusterIP"] == "None"
}

fn desired(source: &Value, mut desired: Value) -> Value {
    let addresses = Vec::from_iter(items(&source["spec"]["clusterIPs"]).iter().map(text).filter(|ip| *ip != "None"));
    let alias = |name: &str| json!({"type": "ExternalName", "externalName": name});
    let spec = match addresses.first() {
        Some(address) if address.contains(':') => alias("ipv6.invalid"),
        Some(address) => alias(address),
        None if is_headless(source) => json!({"type": "ClusterIP", "clusterIP": "None"}),
        None => alias(text(&source["spec"]["externalName"])),
    };
    put(&mut desired, "spec", spec);
    put(at(&mut desired, "spec"), "ports", source["spec"]["ports"].clone());
    each_mut(&mut desired, "spec/ports/*", &mut |port| {
        ["nodePort", "targetPort"].iter().for_each(|it| drop(take(port, it)))
    });
    put(at(&mut desired, "metadata/annotations"), ADDRESSES, addresses.join(",").into());
    sent::seal_all(&mut desired);
    desired
}

/// What DNS says of this name, if it is a share's with addresses.
pub fn records(cx: &Context, namespace: &str, name: &str) -> Option<Service> {
    cx.settings.offers.share(Kind::SERVICE, namespace, name)?;
    let shared = cx.caches.originals(Kind::SERVICE).peek(namespace, name)?;
    let metadata: Value = shared.metadata();
    let addresses = text(&metadata["annotations"][ADDRESSES]).split(',').map(|address| address.parse().ok());
    let addresses = addresses.collect::<Option<_>>()?;
    Some(Service { addresses, external_name: None, ..shared.view() })
}
