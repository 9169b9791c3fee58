//! Which Endpoints and slices have a copy, and which of their addresses it may hold.

use super::pod_addresses;
use super::translate;
use crate::api::{Kind, Object};
use crate::engine::{Counts, Priority};
use crate::kinds::service::slice_labels::Labels;
use crate::kinds::service::{api_server, leftovers};
use crate::sync::down::{self, Pair};
use crate::sync::slot::{self, Slot};
use crate::sync::{Job, Result, both};
use crate::translate::json::{each, is_blank, text};
use crate::translate::pieces::Splitting;
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::IpAddr;

/// `of_pods` has the addresses of this tenant's running copies.
pub async fn reconcile(of_pods: &Counts<IpAddr>, job: &Job) -> Result {
    let pair = if job.key.kind == Kind::ENDPOINT_SLICE { slice_pair(job).await? } else { endpoints_pair(job).await? };
    let Some(pair) = pair else { return Ok(()) };
    let (allowed, lookup) = allowed_addresses(of_pods, job, &pair).await?;
    let desired = translate::desired(&job.cx.rules, job.key.kind, &pair.value, &allowed);
    both(down::send(job, &pair, &desired, Splitting::LOOSE).await.map(drop), lookup)
}

async fn slice_pair(job: &Job) -> Result<Option<Pair>> {
    // The cache leaves out a slice that has been handed to a controller, although it exists.
    if job.original().await?.is_none_or(|original| Labels::of(&original).is_managed()) {
        let Slot::Ours(copy) = slot::find(job, &job.key, false).await? else { return Ok(None) };
        let live = job.cx.tenant.get(job.key.kind, &job.key.namespace, &job.key.name).await?;
        if live.is_some_and(|live| *live.uid == copy.of && Labels::of(&live).is_managed()) {
            return Ok(copy.cache.delete(&copy.object, None).await.map(|()| None)?);
        }
    }
    Ok(down::pair(job, true).await?.filter(|pair| !Labels::of(&pair.original).is_managed()))
}

async fn endpoints_pair(job: &Job) -> Result<Option<Pair>> {
    let (namespace, name) = (&job.key.namespace, &job.key.name);
    let wanted = job.originals(Kind::SERVICE).peek(namespace, name).is_some_and(|service| is_selectorless(&service));
    // The Service's worker removes a controller's Endpoints, and that wakes this key.
    let clear = |occupant: &Object| {
        let is_leftover = leftovers::is_derived(&job.cx, occupant);
        if is_leftover {
            job.cx.queue.add(job.key.sibling(Kind::SERVICE, name.clone()), job.priority);
        }
        is_leftover
    };
    let Some(pair) = down::pair_or_clear(job, wanted, clear).await? else { return Ok(None) };
    if wanted {
        return Ok(Some(pair));
    }
    // If the cache of Services is behind, its next change wakes this key.
    let stays = pair.copy.is_none()
        || job.cx.tenant.get(Kind::SERVICE, namespace, name).await?.is_some_and(|live| is_selectorless(&live));
    if stays { Ok(None) } else { down::withdraw(job, &pair).await.map(|()| None) }
}

pub fn is_selectorless(service: &Object) -> bool {
    service.value().is_ok_and(|service| is_blank(&service["spec"]["selector"]))
}

/// Also gives the outcome of asking for the API server's addresses: a failure must not keep a lost address in the copy.
async fn allowed_addresses(of_pods: &Counts<IpAddr>, job: &Job, pair: &Pair) -> Result<(BTreeSet<IpAddr>, Result)> {
    let (mut allowed, mut others) = (BTreeSet::new(), BTreeSet::new());
    let is_api = api_server::is_api(&job.key.sibling(Kind::SERVICE, job.key.name.clone()));
    for address in translate::addresses(&pair.value) {
        if job.cx.rules.policy.endpoint_cidrs.iter().any(|cidr| cidr.contains(&address)) {
            allowed.insert(address);
            continue;
        }
        job.cx.queue.add_on(&job.key, pod_addresses::topic(address), Priority::Fresh);
        // The copy of the API server's Endpoints never loses an address, so it must not get a pod's.
        if !is_api && of_pods.contains(&address) {
            allowed.insert(address);
        } else {
            others.insert(address);
        }
    }
    if others.is_empty() {
        return Ok((allowed, Ok(())));
    }
    let versions = job.cx.tenant.read::<Value>("/api").await;
    let mut servers = api_server_addresses(job, versions.as_ref().unwrap_or(&Value::Null)).await;
    // Only the replica that answers can vouch for itself, so those that did so earlier stay.
    if let Some(copy) = pair.copy.as_ref().filter(|_| is_api) {
        servers.extend(translate::addresses(&copy.object.value()?));
    }
    if !others.is_subset(&servers) {
        job.require_all_current(Kind::POD)?;
    }
    allowed.extend(others.intersection(&servers));
    Ok((allowed, versions.map(drop).map_err(Into::into)))
}

/// From the server's own configuration and the operator's kubeconfig, neither of which a tenant's user can edit.
async fn api_server_addresses(job: &Job, versions: &Value) -> BTreeSet<IpAddr> {
    let server = job.cx.tenant.transport.server();
    let mut hosts = vec![format!("{}:443", server.host().unwrap_or_default())];
    each(versions, "serverAddressByClientCIDRs/*/serverAddress", &mut |address| hosts.push(text(address).into()));
    let mut addresses = BTreeSet::new();
    for host in hosts {
        addresses.extend(tokio::net::lookup_host(host).await.into_iter().flatten().map(|address| address.ip()));
    }
    addresses
}
