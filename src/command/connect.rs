//! Reaches both clusters, and makes sure that they are the right two before anything is written.

use super::Error;
use super::flags::Connection;
use crate::api::kubeconfig::{Side, Source};
use crate::api::transport::{Limits, Observer, Transport};
use crate::api::{self, Cluster, Gate, Kind};
use crate::engine::Backoff;
use crate::sync;
use crate::translate::marks;
use crate::translate::names::TenantName;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// An API server that is starting refuses everybody for a moment.
const REFUSAL_GRACE: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Both clusters, and who the tenant is.
pub struct Clusters {
    pub tenant: Cluster,
    pub host: Cluster,
    pub gate: Arc<Gate>,
    pub name: TenantName,
    pub identity: String,
}

/// Reads one side's kubeconfig. Nothing is sent yet.
pub async fn open(flags: &Connection, side: Side, gate: &Arc<Gate>, observer: Observer) -> Result<Cluster, Error> {
    let (path, context, qps, burst) = match side {
        Side::Tenant => (Some(&flags.tenant_kubeconfig), &flags.tenant_context, flags.tenant_qps, flags.tenant_burst),
        Side::Super => (flags.super_kubeconfig.as_ref(), &flags.super_context, flags.super_qps, flags.super_burst),
    };
    let source = Source { side, path: path.cloned(), context: context.clone() };
    Ok(Cluster::new(side, Transport::open(source, Limits { qps, burst }, observer).await?, gate.clone()))
}

pub async fn connect(flags: &Connection, observer: impl Fn(Side) -> Observer) -> Result<Clusters, Error> {
    let gate = Arc::new(Gate::default());
    let tenant = open(flags, Side::Tenant, &gate, observer(Side::Tenant)).await?;
    let host = open(flags, Side::Super, &gate, observer(Side::Super)).await?;
    let (identity, host_identity) = tokio::try_join!(identity(&tenant), identity(&host))?;
    if identity == host_identity {
        return Err(Error::SameCluster);
    }
    let name = flags.tenant_name.clone().unwrap_or_else(|| TenantName::from_identity(&identity));
    let selector = marks::selector(&name);
    let query = [("labelSelector", selector.as_str())];
    let namespaces = patiently(&host, || host.list(Kind::NAMESPACE, "", &query)).await?;
    if let Some(recorded) = namespaces.iter().find_map(|namespace| sync::foreign_identity(namespace, &identity)) {
        return Err(Error::WrongIdentity(sync::wrong_identity(&name, &recorded, &identity)));
    }
    Ok(Clusters { tenant, host, gate, name, identity })
}

async fn identity(cluster: &Cluster) -> Result<String, Error> {
    loop {
        match patiently(cluster, || sync::identity_of(cluster)).await? {
            Some(identity) => return Ok(identity),
            None => sleep(FIRST_RETRY).await,
        }
    }
}

/// Retries for as long as the server is down. An answer that only a person can change ends it.
pub async fn patiently<T, F>(cluster: &Cluster, request: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, api::Error>>,
{
    let mut backoff = Backoff::starting_at(FIRST_RETRY);
    let (mut refused_since, mut warned): (Option<Instant>, Option<Instant>) = (None, None);
    loop {
        let error = match request().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let is_refusal = match &error {
            api::Error::Unreachable(_, cause) => cause.is_certificate(),
            other => other.code().is_none_or(|code| code < 500 && code != 429),
        };
        refused_since = is_refusal.then(|| refused_since.unwrap_or_else(Instant::now));
        if refused_since.is_some_and(|since| since.elapsed() > REFUSAL_GRACE) {
            return Err(Error::Access { side: cluster.side, source: error });
        }
        if !is_refusal && warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!("{}; retrying", error.to_string().replace('\n', " "));
        }
        sleep(backoff.next(if is_refusal { REFUSAL_GRACE / 4 } else { LONGEST_RETRY })).await;
    }
}
