//! The use of a budget, as the commands count and print it. They have no caches, and list the copies.

use super::cost::{cost, counted, counts};
use crate::api::{self, Cluster, Kind, Object};
use crate::translate::names::TenantName;
use crate::translate::quantity::{Amounts, combine, format_for_people};
use serde::Serialize;

#[derive(Serialize)]
pub struct Use {
    pub resource: String,
    pub used: String,
    pub limit: String,
}

/// What the copies in some super namespaces take together.
#[derive(Default)]
pub struct Tally {
    /// Of the resources that have a limit.
    pub used: Amounts,
    pub pods: usize,
    pub running: usize,
}

impl Tally {
    pub async fn of(
        super_: &Cluster,
        tenant: &TenantName,
        namespaces: impl IntoIterator<Item = &Object>,
        limits: &Amounts,
    ) -> Result<Self, api::Error> {
        let (mut tally, kinds) = (Self::default(), if limits.is_empty() { vec![Kind::POD] } else { counted(limits) });
        for namespace in namespaces {
            for &kind in &kinds {
                let objects = super_.list(kind, &namespace.name, &[]).await?;
                for copy in objects.iter().filter(|it| counts(tenant, kind, it)).filter_map(|it| it.value().ok()) {
                    combine(&mut tally.used, &cost(limits, kind, &copy), i128::saturating_add);
                    tally.pods += usize::from(kind == Kind::POD);
                    tally.running += usize::from(copy["status"]["phase"] == "Running");
                }
            }
        }
        Ok(tally)
    }

    /// Each limit, with its use.
    pub fn uses(&self, limits: &Amounts) -> Vec<Use> {
        let entry = |(resource, limit): (&String, &i128)| {
            let used = self.used.get(resource).copied().unwrap_or(0);
            Use { resource: resource.clone(), used: format_for_people(used), limit: format_for_people(*limit) }
        };
        limits.iter().map(entry).collect()
    }
}
