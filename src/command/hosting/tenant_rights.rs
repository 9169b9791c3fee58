//! Keeps the syncer's roles and bindings in the tenant as the chart has rendered them.

use crate::api::{Cluster, Kind, Write};
use crate::command::Error;
use crate::translate::json::{overlay, text};
use serde_json::Value;
use std::path::Path;

/// On all that the chart renders for the tenant. What has it and is no longer rendered goes.
const LABEL: &str = "syncer.internal/rights";
const RBAC: [Kind; 4] = [Kind::CLUSTER_ROLE_BINDING, Kind::ROLE_BINDING, Kind::CLUSTER_ROLE, Kind::ROLE];

pub async fn apply(tenant: &Cluster, path: &Path) -> Result<(), Error> {
    let refuse = |problem: String| Error::Flag { flag: format!("--rights {}", path.display()), problem };
    let content = std::fs::read_to_string(path).map_err(|error| refuse(format!("cannot read it: {error}")))?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&content).map_err(|error| refuse(error.to_string()))?;
    if objects.is_empty() {
        return Err(refuse("it holds no object".into()));
    }
    let mut kept = Vec::new();
    let mut first_failure = Ok(());
    for object in &objects {
        let kind = RBAC.into_iter().chain([Kind::NAMESPACE]).find(|kind| object["kind"] == kind.name());
        let kind = kind.ok_or_else(|| refuse(format!("a {} is no role, binding or namespace", object["kind"])))?;
        let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
        // One that the tenant obstructs must not keep the others from the syncer.
        first_failure = first_failure.and(ensure(tenant, kind, namespace, name, object).await);
        kept.push((kind, namespace, name));
    }
    first_failure?;
    for kind in RBAC {
        for live in tenant.list(kind, "", &[("labelSelector", LABEL)]).await? {
            if !kept.contains(&(kind, &live.namespace, &live.name)) {
                tenant.delete(kind, &live, None).await?;
            }
        }
    }
    Ok(())
}

async fn ensure(tenant: &Cluster, kind: Kind, namespace: &str, name: &str, desired: &Value) -> Result<(), Error> {
    let Some(live) = tenant.get(kind, namespace, name).await? else {
        return Ok(tenant.write(kind, namespace, name, Write::Create(desired)).await.map(drop)?);
    };
    let live = live.value().unwrap_or_default();
    let mut next = live.clone();
    overlay(&mut next, desired);
    if next != live {
        tenant.write(kind, namespace, name, Write::Replace(&next)).await?;
    }
    Ok(())
}
