//! Objects that the syncer keeps in the tenant for a feature, such as the APIService of its metrics.

use crate::api::{self, Cluster, Kind, Object, Write};
use crate::engine::Cache;
use crate::sync::error::Result;
use crate::translate::json::{overlay, satisfies};
use crate::translate::marks::{Marks, TENANT};
use crate::translate::names::TenantName;
use serde_json::{Value, json};
use std::time::Duration;

/// Fixtures are read, and not watched: a watch needs the right to all of a kind, and without it nothing would sync.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(15);

/// It is never taken for an original, and `syncer cleanup` removes it.
#[derive(Clone, Copy)]
pub struct Fixture {
    pub kind: Kind,
    pub namespace: &'static str,
    pub name: &'static str,
    /// Whether the tenant has made the object its own, although the mark is still on it.
    pub is_taken_over: fn(&Object) -> bool,
}

impl Fixture {
    pub const fn new(kind: Kind, namespace: &'static str, name: &'static str) -> Self {
        Self { kind, namespace, name, is_taken_over: |_| false }
    }

    /// Under any tenant's name, since a tenant can move to another.
    pub fn is(&self, object: &Object) -> bool {
        (&*object.namespace, &*object.name) == (self.namespace, self.name)
            && Marks::of(object).tenant().is_some()
            && !(self.is_taken_over)(object)
    }

    /// What the tenant has under this name, whoever made it.
    pub async fn occupant(&self, tenant: &Cluster) -> std::result::Result<Option<Object>, api::Error> {
        tenant.get(self.kind, self.namespace, self.name).await
    }

    pub fn is_in(&self, cache: &Cache) -> bool {
        cache.peek(self.namespace, self.name).is_some_and(|object| self.is(&object))
    }

    /// Gives the object these fields. `live` is the [`Self::occupant`], and must not be the tenant's own.
    pub async fn keep(&self, tenant: &Cluster, owner: &TenantName, live: Option<&Object>, fields: &Value) -> Result {
        let mut desired = json!({"metadata": {"name": self.name, "labels": {TENANT: owner.as_str()}}});
        overlay(&mut desired, fields);
        let write = match live.map(Object::value).transpose()? {
            None => Write::Create(&desired),
            Some(live) if satisfies(&live, &desired) => return Ok(()),
            Some(live) => {
                desired["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
                Write::Patch(&desired)
            }
        };
        Ok(tenant.write(self.kind, self.namespace, self.name, write).await.map(drop)?)
    }

    pub async fn remove(&self, tenant: &Cluster) -> std::result::Result<(), api::Error> {
        match self.occupant(tenant).await?.filter(|object| self.is(object)) {
            Some(ours) => tenant.delete_unchanged(self.kind, &ours).await,
            None => Ok(()),
        }
    }
}
