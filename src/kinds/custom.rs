//! Any kind that `--sync` names: its spec goes down as it is, and its status comes up.

use crate::api::{Kind, Offered};
use crate::sync::down::{self, Pair};
use crate::sync::inspect::{ByTranslation, Inspect};
use crate::sync::rights::Right;
use crate::sync::write::Part;
use crate::sync::{Declaration, Job, Place, Result};
use crate::translate::pieces::Seams;
use crate::translate::{Desired, Rules, marks, sent};
use serde_json::Value;

pub fn declare(offered: &Offered) -> Declaration {
    declare_with(offered, reconcile, ByTranslation(|rules, kind, original| Some(desired(rules, kind, original))))
}

/// For a kind that needs more than [`exchange`].
pub fn declare_with(
    offered: &Offered,
    reconcile: impl AsyncFn(&Job) -> Result + Copy + 'static,
    inspect: impl Inspect + 'static,
) -> Declaration {
    let status = offered.kind.resource() + if offered.has_status { "/status" } else { "" };
    Declaration::down(offered.kind, reconcile, inspect).optional().needs(Right::to(Place::Tenant, "update", status))
}

/// Why a copy of this kind would get around the operator's policy, if it would.
pub fn hazard(kind: Kind) -> Option<&'static str> {
    Some(match (kind.0.group, kind.0.plural) {
        ("rbac.authorization.k8s.io" | "authorization.k8s.io", _)
        | ("", "serviceaccounts")
        | ("certificates.k8s.io", _) => "it would give the tenant rights in the super cluster",
        (group, "networkpolicies") if group != Kind::NETWORK_POLICY.0.group => {
            "it would undo the operator's network policy"
        }
        ("", "resourcequotas" | "limitranges") => "it would change the operator's quotas and limits",
        ("apps" | "batch", _) | ("", "replicationcontrollers" | "bindings") => {
            "the super cluster would make or place pods that the syncer has not checked, and the tenant's controllers do that already"
        }
        ("" | "events.k8s.io", "events") => "Events come up from the super cluster and never go down",
        ("storage.k8s.io", _) => "the super cluster's scheduler would believe it",
        _ => return None,
    })
}

pub fn desired(rules: &Rules, kind: Kind, original: &Value) -> Desired {
    let mut copy = marks::draft(&rules.tenant, kind, original);
    sent::seal_all(&mut copy);
    Desired { copy, removed: Vec::new() }
}

async fn reconcile(job: &Job) -> Result {
    let Some(pair) = down::pair(job, true).await? else { return Ok(()) };
    exchange(job, &pair).await
}

pub async fn exchange(job: &Job, pair: &Pair) -> Result {
    let sent = down::send(job, pair, &desired(&job.cx.rules, job.key.kind, &pair.value), Seams::LOOSE).await;
    let has_status = job.cx.settings.offers.synced.iter().any(|extra| extra.kind == job.key.kind && extra.has_status);
    down::bring_status(job, pair, sent, if has_status { Part::Status } else { Part::Body }).await
}
