//! The guard against the wrong tenant: a mixed-up kubeconfig, or an etcd that has been emptied.

use super::{Error, Result, Syncer};
use crate::api::{self, Cluster, Kind, Object};
use crate::engine::{Backoff, Change};
use crate::translate::marks::Marks;
use crate::translate::names::TenantName;
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

const TENANT_GUARD: &str = "tenant identity";
const NAMESPACE_GUARD: &str = "super namespace identity";
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Every informer of the tenant meets the same outage, and one line is enough.
static LAST_WARNING: Mutex<Option<Instant>> = Mutex::new(None);

/// A cluster's identity: the UID of its `kube-system`, which a new API server takes a moment to create.
pub async fn identity_of(cluster: &Cluster) -> std::result::Result<Option<String>, api::Error> {
    Ok(cluster.get(Kind::NAMESPACE, "", "kube-system").await?.map(|namespace| namespace.uid.into()))
}

/// The identity that a super namespace records, if it is not `identity`.
pub fn foreign_identity(super_namespace: &Object, identity: &str) -> Option<String> {
    Some(Marks::of(super_namespace).annotations.identity)
        .filter(|recorded| !recorded.is_empty() && recorded != identity)
}

/// What to tell the operator when the copies were made for `recorded` and the tenant is `actual`.
pub fn wrong_identity(tenant: &TenantName, recorded: &str, actual: &str) -> String {
    format!(
        "the super namespaces of tenant {tenant} belong to the cluster with identity {recorded}, but the tenant's API server has \
         identity {actual}. Check --tenant-kubeconfig and --tenant-name. If the tenant was restored with new UIDs, run \
         `syncer adopt`; if the old tenant is retired, run `syncer cleanup`"
    )
}

impl Syncer {
    /// Asks whether the tenant is still the same cluster, and stops all writes for as long as it is not.
    pub(super) async fn confirm_identity(&self) -> Result {
        let actual = identity_of(&self.tenant).await?;
        if actual.as_ref() == Some(&self.rules.identity) {
            if self.gate.resume(TENANT_GUARD) {
                tracing::info!("the tenant has its identity back; writing again");
            }
            return Ok(());
        }
        let why = wrong_identity(&self.rules.tenant, &self.rules.identity, actual.as_deref().unwrap_or("(none yet)"));
        if self.gate.halt(TENANT_GUARD, why.clone()) {
            tracing::error!("stopped writing: {why}");
        }
        Err(Error::WrongIdentity)
    }

    pub(super) async fn until_same_identity(&self) {
        let mut backoff = Backoff::starting_at(FIRST_RETRY);
        while let Err(error) = self.confirm_identity().await {
            if error.api().is_some() && is_time_to_warn() {
                tracing::warn!("{}; retrying", error.to_string().replace('\n', " "));
            }
            tokio::time::sleep(backoff.next(LONGEST_RETRY)).await;
        }
    }
}

fn is_time_to_warn() -> bool {
    let mut last = LAST_WARNING.lock();
    let due = last.is_none_or(|last| last.elapsed() > WARNING_INTERVAL);
    if due {
        *last = Some(Instant::now());
    }
    due
}

/// Stops all writes while any super namespace of this tenant's name records another identity.
pub fn check_super_namespaces(syncer: &Syncer, change: &Change<'_>) {
    let identity = &syncer.rules.identity;
    if change.old.into_iter().chain(change.new).all(|namespace| foreign_identity(namespace, identity).is_none()) {
        return;
    }
    match syncer.shared(Kind::NAMESPACE).all().iter().find_map(|namespace| foreign_identity(namespace, identity)) {
        Some(recorded) => {
            let why = wrong_identity(&syncer.rules.tenant, &recorded, identity);
            if syncer.gate.halt(NAMESPACE_GUARD, why.clone()) {
                tracing::error!("stopped writing: {why}");
            }
        }
        None if syncer.gate.resume(NAMESPACE_GUARD) => {
            tracing::info!("all super namespaces are this tenant's; writing again")
        }
        None => {}
    }
}
