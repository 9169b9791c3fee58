//! Which kinds `--sync` may name.

use super::Error;
use super::connect::patiently;
use crate::api::{Cluster, Kind, Offered};
use crate::sync::BUILT_IN_KINDS;

/// Why a copy of this kind would get around the operator's policy, if it would.
fn hazard(kind: Kind) -> Option<&'static str> {
    Some(match (kind.0.group, kind.0.plural) {
        ("rbac.authorization.k8s.io" | "authorization.k8s.io", _)
        | ("", "serviceaccounts")
        | ("certificates.k8s.io", _) => "it would give the tenant rights in the super cluster",
        (_, "networkpolicies") => "it would undo the operator's network policy",
        ("", "resourcequotas" | "limitranges") => "it would change the operator's quotas and limits",
        ("apps" | "batch", _) | ("", "replicationcontrollers" | "bindings") => {
            "the super cluster would make or place pods that the syncer has not checked, and the tenant's controllers do that already"
        }
        ("" | "events.k8s.io", "events") => "Events come up from the super cluster and never go down",
        ("storage.k8s.io", _) => "the super cluster's scheduler would believe it",
        _ => return None,
    })
}

/// Looks each name up in the super cluster. The tenant may install its definition later.
pub async fn resolve(host: &Cluster, names: &[String]) -> Result<Vec<Offered>, Error> {
    let mut kinds: Vec<Offered> = Vec::new();
    for name in names {
        let refuse = |problem: String| Error::Flag { flag: format!("--sync {name}"), problem };
        let offered = patiently(host, || host.find_resource(name)).await?;
        let offered = offered.ok_or_else(|| {
            refuse("the super cluster has no such resource. Install it there, or check `kubectl api-resources`".into())
        })?;
        if let Some(hazard) = hazard(offered.kind) {
            return Err(refuse(format!("this kind is never copied, because {hazard}. Remove the flag")));
        }
        if !offered.namespaced {
            return Err(refuse(
                "this kind is cluster-scoped, so all tenants would share its objects. Remove the flag".into(),
            ));
        }
        if !BUILT_IN_KINDS.contains(&offered.kind) && kinds.iter().all(|known| known.kind != offered.kind) {
            kinds.push(offered);
        }
    }
    Ok(kinds)
}
