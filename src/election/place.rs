//! Where a tenant's Lease is.

use super::lease;
use crate::api::{Cluster, Error, Kind, Object};
use crate::translate::names::TenantName;
use std::collections::BTreeSet;

/// Every cluster has it.
pub const FALLBACK: &str = "default";

#[derive(Clone)]
pub struct Place {
    /// Also that of the namespace in which the chart runs the syncer.
    pub name: String,
    /// From `--lease-namespace`.
    given: Option<String>,
}

impl Place {
    pub fn new(tenant: &TenantName, given: Option<String>) -> Self {
        Self { name: lease::name(tenant), given }
    }

    /// The namespace in which to hold the Lease. Daemons agree on it, whatever their kubeconfigs name.
    pub async fn namespace(&self, super_: &Cluster) -> Result<String, Error> {
        if let Some(given) = &self.given {
            return Ok(given.clone());
        }
        let home = super_.get(Kind::NAMESPACE, "", &self.name).await?;
        Ok(if home.is_some_and(|home| !home.deleting) { &self.name } else { FALLBACK }.into())
    }

    /// The tenant's Leases in all namespaces or, without the right to list them, in those where one may be expected.
    pub async fn search(&self, super_: &Cluster) -> Result<Vec<Object>, Error> {
        match super_.leases_named(&self.name).await {
            Err(error) if error.is_unauthorized() => {}
            all => return all,
        }
        let (own, mut found) = (super_.transport.namespace(), Vec::new());
        for namespace in BTreeSet::from([self.given.as_deref().unwrap_or(FALLBACK), &own, &self.name, FALLBACK]) {
            found.extend(super_.get(Kind::LEASE, namespace, &self.name).await?);
        }
        Ok(found)
    }
}
