//! The Services of `--share`. The tenant gets an ExternalName Service, and DNS answers with the source's addresses.

use super::records::Service;
use crate::api::Kind;
use crate::sync::{Context, Job, Result, share, up};
use crate::translate::json::{at, each_mut, items, put, take, text};
use crate::translate::sent;
use serde_json::{Value, json};
use std::net::IpAddr;

/// The source's ClusterIPs, with commas. An external name holds one at most, and no colon.
const ADDRESSES: &str = "syncer.internal/addresses";

pub async fn bring(job: &Job) -> Result {
    share::bring(job, async |live, source, blank| match desired(source, blank) {
        Some(desired) => up::keep(job, live, &desired, source).await,
        None => {
            tracing::warn!("the Service of --share is headless, and only one with a ClusterIP can be shared");
            Ok(())
        }
    })
    .await
}

fn desired(source: &Value, mut desired: Value) -> Option<Value> {
    let addresses = Vec::from_iter(items(&source["spec"]["clusterIPs"]).iter().map(text).filter(|ip| *ip != "None"));
    let name = match addresses.first() {
        Some(address) if address.contains(':') => "ipv6.invalid",
        Some(address) => address,
        None => source["spec"]["externalName"].as_str()?,
    };
    put(&mut desired, "spec", json!({"type": "ExternalName", "externalName": name}));
    put(at(&mut desired, "spec"), "ports", source["spec"]["ports"].clone());
    each_mut(&mut desired, "spec/ports/*", &mut |port| {
        ["nodePort", "targetPort"].iter().for_each(|it| drop(take(port, it)))
    });
    put(at(&mut desired, "metadata/annotations"), ADDRESSES, addresses.join(",").into());
    sent::seal_all(&mut desired);
    Some(desired)
}

/// What DNS says of this name, if it is a share's with addresses.
pub fn records(cx: &Context, namespace: &str, name: &str) -> Option<Service> {
    cx.settings.offers.share(Kind::SERVICE, namespace, name)?;
    let shared = cx.caches.originals(Kind::SERVICE).peek(namespace, name)?;
    let metadata: Value = shared.metadata();
    let addresses = text(&metadata["annotations"][ADDRESSES]).split(',').map(|address| address.parse().ok());
    Some(shared.view::<Service>().at(addresses.collect::<Option<Vec<IpAddr>>>()?))
}
