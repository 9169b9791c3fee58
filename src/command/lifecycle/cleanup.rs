//! `syncer cleanup`: removes a retired tenant from the super cluster.

use super::{Common, copied_kinds, edit, is_in_use, served_elsewhere};
use crate::api::kubeconfig::Side;
use crate::api::{Cluster, Kind, Object};
use crate::command::flags::{self, Connection, Lease};
use crate::command::output::say;
use crate::command::{Error, connect};
use crate::election::{Held, RENEWAL_INTERVAL, lease_name};
use crate::translate::claim::{FINALIZER, has_finalizer};
use crate::translate::json::{at, retain};
use crate::translate::marks::{self, Marks};
use crate::translate::names::TenantName;
use crate::translate::token;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const TENANT_DEADLINE: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Delete claims and their data too; without this, a namespace with claims is emptied of all else and kept
    #[arg(long)]
    delete_claims: bool,
    /// How long to wait for the namespaces to go; with 0, not at all
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = flags::duration)]
    timeout: Duration,
    #[command(flatten)]
    lease: Lease,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: &Args) -> Result<(), Error> {
    let name = args.connection.tenant_name.as_ref().ok_or(Error::Refused("--tenant-name is required".into()))?;
    let host = connect::open(&args.connection, Side::Super, &Arc::default(), Arc::new(|_, _| {})).await?;
    let namespaces = connect::super_namespaces(&host, name).await?;
    refuse_while_led(&host, name, &args.lease).await?;
    let kinds = copied_kinds(&host, &namespaces).await?;

    let (mut doomed, mut kept) = (Vec::new(), Vec::new());
    for namespace in &namespaces {
        let claims =
            if is_in_use(namespace) { host.list(Kind::CLAIM, &namespace.name, &[]).await? } else { Vec::new() };
        let claims = Vec::from_iter(claims.iter().filter(|claim| !claim.deleting).map(|claim| &*claim.name)).join(", ");
        let keep = !claims.is_empty() && !args.delete_claims;
        match claims.as_str() {
            "" => say(format_args!("delete namespace {}", namespace.name)),
            _ if keep => say(format_args!("empty namespace {}, and keep it for its claims: {claims}", namespace.name)),
            _ => say(format_args!("delete namespace {}, with the data of its claims: {claims}", namespace.name)),
        }
        if keep { &mut kept } else { &mut doomed }.push(namespace);
    }
    let finalized = match timeout(TENANT_DEADLINE, finalized_claims(args, &host, name, &namespaces)).await {
        Ok(Ok(found)) => Some(found),
        Ok(Err(why)) => leave_tenant(why),
        Err(_) => leave_tenant("it does not answer"),
    };
    let claims = finalized.as_ref().map_or(&[][..], |(_, claims)| claims);
    claims
        .iter()
        .for_each(|claim| say(format_args!("remove the finalizer of claim {}/{}", claim.namespace, claim.name)));
    if namespaces.is_empty() && claims.is_empty() {
        say(format_args!("The super cluster has nothing of tenant {name}."));
        return Ok(());
    }
    if !args.common.is_confirmed() {
        return Ok(());
    }

    if let Some((tenant, claims)) = &finalized {
        for claim in claims {
            edit(tenant, Kind::CLAIM, claim, |claim| retain(at(claim, "metadata"), "finalizers", |it| it != FINALIZER))
                .await?;
        }
    }
    for namespace in doomed.iter().filter(|namespace| !namespace.deleting) {
        host.delete(Kind::NAMESPACE, namespace, None).await?;
    }
    for namespace in &kept {
        empty(&host, name, &namespace.name, &kinds).await?;
    }
    wait_gone(&host, name, &doomed, args.timeout).await?;
    if !kept.is_empty() {
        say(format_args!("Namespaces kept for their claims: {}. --delete-claims removes them.", kept.len()));
    }
    Ok(())
}

/// A syncer would make everything again. The operator's kubeconfig seldom names the Lease's namespace, so all are searched.
async fn refuse_while_led(host: &Cluster, tenant: &TenantName, flag: &Lease) -> Result<(), Error> {
    let name = lease_name(tenant);
    let leases = match host.list(Kind::LEASE, "", &[("fieldSelector", &format!("metadata.name={name}"))]).await {
        Err(error) if error.is_unauthorized() => {
            // The manifests keep it in a namespace of its own name.
            let found =
                [host.get(Kind::LEASE, &flag.namespace(host), &name).await, host.get(Kind::LEASE, &name, &name).await];
            match found {
                [Err(error), Err(_)] => {
                    return Err(Error::Refused(format!(
                        "cannot tell whether a syncer runs: {error}. Check --lease-namespace"
                    )));
                }
                found => found.into_iter().flatten().flatten().collect(),
            }
        }
        other => other?,
    };
    for (lease, held) in leases.iter().filter_map(|lease| Some((lease, Held::of(lease)?))) {
        // The holder's clock may be behind ours, so an old time needs a second look.
        let is_live = held.is_recent() || {
            sleep(2 * RENEWAL_INTERVAL).await;
            host.get(Kind::LEASE, &lease.namespace, &name).await?.is_some_and(|now| now.version != lease.version)
        };
        if is_live {
            return Err(Error::Refused(format!(
                "tenant {tenant} still has a syncer: {} holds the Lease {}/{name}. Stop all its replicas first",
                held.holder, lease.namespace
            )));
        }
    }
    Ok(())
}

/// The tenant, and its claims that have the syncer's finalizer.
async fn finalized_claims(
    args: &Args,
    host: &Cluster,
    name: &TenantName,
    namespaces: &[Object],
) -> Result<(Cluster, Vec<Object>), Error> {
    args.connection.tenant_kubeconfig.as_ref().ok_or(Error::Refused("there is no --tenant-kubeconfig".into()))?;
    let clusters = connect::once(&args.connection).await?;
    let is_its = |namespace: &Object| Marks::of(namespace).annotations.identity == clusters.identity;
    if !namespaces.iter().all(is_its) || served_elsewhere(host, name, &clusters.identity).await?.is_some() {
        return Err(Error::Refused("--tenant-kubeconfig leads to another cluster than the retired one".into()));
    }
    let mut claims = clusters.tenant.list(Kind::CLAIM, "", &[]).await?;
    claims.retain(|claim| claim.value().is_ok_and(|claim| has_finalizer(&claim, FINALIZER)));
    Ok((clusters.tenant, claims))
}

fn leave_tenant<T>(why: impl std::fmt::Display) -> Option<T> {
    say(format_args!("leave the finalizer {FINALIZER} on the tenant's claims: {why}"));
    None
}

/// Deletes every copy but the claims, and the pods' tokens. Quotas and the syncer's way in stay.
async fn empty(host: &Cluster, tenant: &TenantName, namespace: &str, kinds: &[Kind]) -> Result<(), Error> {
    for kind in kinds.iter().copied().filter(|kind| *kind != Kind::CLAIM) {
        for object in host.list(kind, namespace, &[("labelSelector", &marks::selector(tenant))]).await? {
            if marks::origin(tenant, kind, &object).or_else(|| token::owner(tenant, &object)).is_some() {
                host.delete(kind, &object, None).await?;
            }
        }
    }
    say(format_args!("emptied {namespace}"));
    Ok(())
}

async fn wait_gone(host: &Cluster, tenant: &TenantName, doomed: &[&Object], patience: Duration) -> Result<(), Error> {
    let (deadline, mut shown) = (Instant::now() + patience, None);
    while !doomed.is_empty() {
        let mut left = connect::super_namespaces(host, tenant).await?;
        left.retain(|namespace| doomed.iter().any(|doomed| doomed.name == namespace.name));
        if shown.replace(left.len()) != Some(left.len()) {
            say(format_args!("{} of {} namespaces are gone", doomed.len() - left.len(), doomed.len()));
        }
        if let Some(again) = left.iter().find(|namespace| !namespace.deleting) {
            return Err(Error::Refused(format!("{} has been made again, so a syncer still runs. Stop it", again.name)));
        }
        match left.first() {
            Some(first) if Instant::now() >= deadline && !patience.is_zero() => {
                let hint = format!("`kubectl describe namespace {}` says what holds it", first.name);
                return Err(Error::Refused(format!("{} namespaces are still being deleted: {hint}", left.len())));
            }
            Some(_) if !patience.is_zero() => sleep(PROGRESS_INTERVAL).await,
            _ => break,
        }
    }
    Ok(())
}
