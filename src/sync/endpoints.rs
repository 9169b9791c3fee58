//! The Endpoints of Services without a selector, and EndpointSlices that no controller of Kubernetes' manages.

use super::index::address_topic;
use super::job::Job;
use super::pair::Pair;
use super::{Result, service};
use crate::api::{Kind, Object};
use crate::engine::Priority;
use crate::translate::endpoints;
use crate::translate::json::{each, is_blank, text};
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::IpAddr;

pub async fn reconcile(job: &Job) -> Result {
    let (namespace, name) = (&job.key.namespace, &job.key.name);
    let is_slice = job.key.kind == Kind::ENDPOINT_SLICE;
    let wanted =
        is_slice || job.originals(Kind::SERVICE).peek(namespace, name).is_some_and(|service| is_selectorless(&service));
    let Some(pair) = job.pair(wanted).await? else { return Ok(()) };
    if is_slice && endpoints::is_managed(&pair.value) {
        return job.withdraw(&pair).await;
    }
    if !wanted {
        // If the cache of Services is behind, its next change wakes this key.
        let stays = pair.copy.is_none()
            || job.tenant.get(Kind::SERVICE, namespace, name).await?.is_some_and(|live| is_selectorless(&live));
        return if stays { Ok(()) } else { job.withdraw(&pair).await };
    }
    let allowed = allowed_addresses(job, &pair).await?;
    job.send(&pair, &endpoints::wish(&job.rules, job.key.kind, &pair.value, &allowed)).await.map(drop)
}

fn is_selectorless(service: &Object) -> bool {
    service.value().is_ok_and(|service| is_blank(&service["spec"]["selector"]))
}

async fn allowed_addresses(job: &Job, pair: &Pair) -> Result<BTreeSet<IpAddr>> {
    let (mut allowed, mut others) = (BTreeSet::new(), BTreeSet::new());
    for address in endpoints::addresses(&pair.value) {
        if job.rules.policy.endpoint_cidrs.iter().any(|cidr| cidr.contains(&address)) {
            allowed.insert(address);
            continue;
        }
        job.queue.add_on(&job.key, &address_topic(Some(address)), Priority::Fresh);
        if job.index.addresses.contains(&address) { &mut allowed } else { &mut others }.insert(address);
    }
    if others.is_empty() {
        return Ok(allowed);
    }
    let mut servers = api_server_addresses(job).await?;
    // Only the replica that answers can vouch for itself, so those that did so earlier stay.
    if let Some(copy) =
        pair.copy.as_ref().filter(|_| service::is_api(&job.key.sibling(Kind::SERVICE, job.key.name.clone())))
    {
        servers.extend(endpoints::addresses(&copy.object.value()?));
    }
    if !others.is_subset(&servers) && !job.copies.are_listed(Kind::POD) {
        return Err(job.wait_for(&address_topic(None)));
    }
    allowed.extend(others.intersection(&servers));
    Ok(allowed)
}

/// From the server's own configuration and the operator's kubeconfig, neither of which a tenant's user can edit.
async fn api_server_addresses(job: &Job) -> Result<BTreeSet<IpAddr>> {
    let (versions, server): (Value, http::Uri) = (job.tenant.read("/api").await?, job.tenant.transport.server());
    let mut hosts = vec![format!("{}:443", server.host().unwrap_or_default())];
    each(&versions, "serverAddressByClientCIDRs/*/serverAddress", &mut |address| hosts.push(text(address).into()));
    let mut addresses = BTreeSet::new();
    for host in hosts {
        addresses.extend(tokio::net::lookup_host(host).await.into_iter().flatten().map(|address| address.ip()));
    }
    Ok(addresses)
}
