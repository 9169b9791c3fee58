//! Reaches both clusters, and makes sure that they are the right two before anything is written.

use super::Error;
use super::flags::Connection;
use crate::api::kubeconfig::{Side, Source};
use crate::api::transport::{Limits, Observer, Transport};
use crate::api::{self, Cluster, Gate, Kind, Object};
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
        Side::Tenant => (flags.tenant_kubeconfig.as_ref(), &flags.tenant_context, flags.tenant_qps, flags.tenant_burst),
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
    let clusters = Clusters::new(flags, tenant, host, gate, identity, &host_identity)?;
    let selector = marks::selector(&clusters.name);
    let (host, query) = (&clusters.host, [("labelSelector", selector.as_str())]);
    clusters.guard(&patiently(host, || host.list(Kind::NAMESPACE, "", &query)).await?)?;
    Ok(clusters)
}

/// For a command that somebody waits for: no retries, and no look at the super namespaces yet.
pub async fn once(flags: &Connection) -> Result<Clusters, Error> {
    let gate = Arc::default();
    let tenant = open(flags, Side::Tenant, &gate, Arc::new(|_, _| {})).await?;
    let host = open(flags, Side::Super, &gate, Arc::new(|_, _| {})).await?;
    Clusters::identify(flags, tenant, host, gate).await
}

/// The super namespaces of a tenant name, whatever identity they record.
pub async fn super_namespaces(host: &Cluster, name: &TenantName) -> Result<Vec<Object>, Error> {
    let listed = host.list(Kind::NAMESPACE, "", &[("labelSelector", &marks::selector(name))]).await;
    let mut namespaces = listed.map_err(|source| Error::Access { side: host.side, source })?;
    namespaces.retain(|namespace| marks::origin(name, Kind::NAMESPACE, namespace).is_some());
    Ok(namespaces)
}

impl Clusters {
    /// Asks each cluster once who it is.
    pub async fn identify(flags: &Connection, tenant: Cluster, host: Cluster, gate: Arc<Gate>) -> Result<Self, Error> {
        let ask = async |cluster: &Cluster| {
            let side = cluster.side;
            let identity = sync::identity_of(cluster).await.map_err(|source| Error::Access { side, source })?;
            identity.ok_or_else(|| Error::Refused(format!("the {side} has no namespace kube-system yet. Try again")))
        };
        let (identity, host_identity) = (ask(&tenant).await?, ask(&host).await?);
        Self::new(flags, tenant, host, gate, identity, &host_identity)
    }

    fn new(
        flags: &Connection,
        tenant: Cluster,
        host: Cluster,
        gate: Arc<Gate>,
        identity: String,
        host_identity: &str,
    ) -> Result<Self, Error> {
        if identity == host_identity {
            return Err(Error::SameCluster);
        }
        let name = flags.tenant_name.clone().unwrap_or_else(|| TenantName::from_identity(&identity));
        Ok(Self { tenant, host, gate, name, identity })
    }

    /// The super namespaces, if all of them are this very tenant's.
    pub async fn own_namespaces(&self) -> Result<Vec<Object>, Error> {
        let namespaces = super_namespaces(&self.host, &self.name).await?;
        self.guard(&namespaces).map(|()| namespaces)
    }

    fn guard(&self, namespaces: &[Object]) -> Result<(), Error> {
        match namespaces.iter().find_map(|namespace| sync::foreign_identity(namespace, &self.identity)) {
            Some(recorded) => Err(Error::WrongIdentity(sync::wrong_identity(&self.name, &recorded, &self.identity))),
            None => Ok(()),
        }
    }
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
