//! The Endpoints of Services without a selector, and EndpointSlices that no controller of Kubernetes' manages.

use super::index::address_topic;
use super::job::{Haste, Job, Slot};
use super::pair::Pair;
use super::{Result, error, leftovers, service};
use crate::api::{Kind, Object};
use crate::engine::Priority;
use crate::translate::endpoints::{self, Labels};
use crate::translate::json::{each, is_blank, text};
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::IpAddr;

pub async fn reconcile(job: &Job) -> Result {
    let pair = if job.key.kind == Kind::ENDPOINT_SLICE { slice_pair(job).await? } else { endpoints_pair(job).await? };
    let Some(pair) = pair else { return Ok(()) };
    let (allowed, lookup) = allowed_addresses(job, &pair).await?;
    let sent = job.send(&pair, &endpoints::wish(&job.rules, job.key.kind, &pair.value, &allowed)).await;
    error::both(sent.map(drop), lookup)
}

async fn slice_pair(job: &Job) -> Result<Option<Pair>> {
    // The cache leaves out a slice that has been handed to a controller, although it exists.
    if job.original().await?.is_none_or(|original| Labels::of(&original).is_managed()) {
        let Slot::Ours(copy) = job.slot(&job.key, false, Haste::CanWait).await? else { return Ok(None) };
        let live = job.tenant.get(job.key.kind, &job.key.namespace, &job.key.name).await?;
        if live.is_some_and(|live| *live.uid == copy.of && Labels::of(&live).is_managed()) {
            return Ok(copy.cache.delete(&copy.object, None).await.map(|()| None)?);
        }
    }
    Ok(job.pair(true).await?.filter(|pair| !Labels::of(&pair.original).is_managed()))
}

async fn endpoints_pair(job: &Job) -> Result<Option<Pair>> {
    let (namespace, name) = (&job.key.namespace, &job.key.name);
    let wanted = job.originals(Kind::SERVICE).peek(namespace, name).is_some_and(|service| is_selectorless(&service));
    if wanted && job.original().await?.is_some() {
        job.copy_cache(Kind::ENDPOINTS, true, Haste::CanWait)?;
        if leftovers::has_endpoints(job) {
            // The Service's worker removes them, and that wakes this key.
            job.queue.add(job.key.sibling(Kind::SERVICE, name.clone()), job.priority);
            return Ok(None);
        }
    }
    match job.pair(wanted).await? {
        Some(pair) if !wanted => {
            // If the cache of Services is behind, its next change wakes this key.
            let stays = pair.copy.is_none()
                || job.tenant.get(Kind::SERVICE, namespace, name).await?.is_some_and(|live| is_selectorless(&live));
            if stays { Ok(None) } else { job.withdraw(&pair).await.map(|()| None) }
        }
        pair => Ok(pair),
    }
}

fn is_selectorless(service: &Object) -> bool {
    service.value().is_ok_and(|service| is_blank(&service["spec"]["selector"]))
}

/// Also gives the outcome of asking for the API server's addresses: a failure must not keep a lost address in the copy.
async fn allowed_addresses(job: &Job, pair: &Pair) -> Result<(BTreeSet<IpAddr>, Result)> {
    let (mut allowed, mut others) = (BTreeSet::new(), BTreeSet::new());
    let is_api = service::is_api(&job.key.sibling(Kind::SERVICE, job.key.name.clone()));
    for address in endpoints::addresses(&pair.value) {
        if job.rules.policy.endpoint_cidrs.iter().any(|cidr| cidr.contains(&address)) {
            allowed.insert(address);
            continue;
        }
        job.queue.add_on(&job.key, &address_topic(Some(address)), Priority::Fresh);
        // Below, what the API server's copy holds stays, and a pod's address would outlast the pod.
        if !is_api && job.index.addresses.contains(&address) { &mut allowed } else { &mut others }.insert(address);
    }
    if others.is_empty() {
        return Ok((allowed, Ok(())));
    }
    let versions = job.tenant.read::<Value>("/api").await;
    let mut servers = api_server_addresses(job, versions.as_ref().unwrap_or(&Value::Null)).await;
    // Only the replica that answers can vouch for itself, so those that did so earlier stay.
    if let Some(copy) = pair.copy.as_ref().filter(|_| is_api) {
        servers.extend(endpoints::addresses(&copy.object.value()?));
    }
    if !others.is_subset(&servers) && !job.copies.are_listed(Kind::POD) {
        return Err(job.wait_for(&address_topic(None)));
    }
    allowed.extend(others.intersection(&servers));
    Ok((allowed, versions.map(drop).map_err(Into::into)))
}

/// From the server's own configuration and the operator's kubeconfig, neither of which a tenant's user can edit.
async fn api_server_addresses(job: &Job, versions: &Value) -> BTreeSet<IpAddr> {
    let server = job.tenant.transport.server();
    let mut hosts = vec![format!("{}:443", server.host().unwrap_or_default())];
    each(versions, "serverAddressByClientCIDRs/*/serverAddress", &mut |address| hosts.push(text(address).into()));
    let mut addresses = BTreeSet::new();
    for host in hosts {
        addresses.extend(tokio::net::lookup_host(host).await.into_iter().flatten().map(|address| address.ip()));
    }
    addresses
}
