//! Keeps the tenant's node controller from evicting the pods of mirrors, as it would while the syncer is away.
//!
//! That controller means to evict nothing when all nodes fall silent, but it can taint a node in the very pass
//! that finds this out, and then never takes the taint back. So the tenant's admission refuses the taint.

use super::translate::CONTROLLER_TAINTS;
use crate::api::{self, Kind, Write};
use crate::engine::{Flow, Key, Priority};
use crate::sync::rights::Right;
use crate::sync::{Context, Declaration, Job, Place, Result};
use crate::translate::Rules;
use crate::translate::json::satisfies;
use crate::translate::marks::TENANT;
use serde_json::{Value, json};
use std::sync::Once;

/// The name of both objects.
const EVICTION_GUARD: &str = "syncer.internal.mirrors";
const GUARD: Flow = Flow::Task("EvictionGuard");

pub fn declare() -> Declaration {
    let resources = [Kind::ADMISSION_POLICY, Kind::ADMISSION_BINDING].map(Kind::resource).join(" ");
    let right = |verbs| Right::to(Place::Tenant, verbs, &resources).only_for("keeping pods while the syncer is away");
    Declaration::new(GUARD, Kind::ADMISSION_POLICY, reconcile)
        .needs(right("create"))
        .needs(right("get patch").named(EVICTION_GUARD))
}

/// Has the guard looked at, and put back if it is missing or changed.
pub fn wake(cx: &Context) {
    cx.queue.add(Key::new(GUARD, Kind::ADMISSION_POLICY, "", EVICTION_GUARD), Priority::Fresh);
}

async fn reconcile(job: &Job) -> Result {
    static WARNING: Once = Once::new();
    for (kind, desired) in eviction_guard(&job.cx.rules) {
        match converge(job, kind, &desired).await {
            // A tenant before 1.30, or no right. The next change of a node tries again.
            Err(error) if error.is_unauthorized() || error.is_refusal() || error.code() == Some(404) => {
                WARNING.call_once(|| {
                    tracing::warn!(error = error.to_string(), "cannot write the {kind} {EVICTION_GUARD}, so the tenant may evict its pods if the syncer is away for five minutes");
                });
                break;
            }
            other => other?,
        }
    }
    Ok(())
}

async fn converge(job: &Job, kind: Kind, desired: &Value) -> std::result::Result<(), api::Error> {
    let write = match job.cx.tenant.get(kind, "", EVICTION_GUARD).await? {
        Some(live) if live.value().is_ok_and(|live| satisfies(&live["spec"], &desired["spec"])) => return Ok(()),
        Some(_) => Write::Patch(desired),
        None => Write::Create(desired),
    };
    job.cx.tenant.write(kind, "", EVICTION_GUARD, write).await.map(drop)
}

/// The tenant's admission policy, and its binding, that let no mirror gain a `NoExecute` taint. A tenant that
/// schedules for itself may set any but the controller's.
fn eviction_guard(rules: &Rules) -> [(Kind, Value); 2] {
    let whose =
        if rules.nodes.tenant_schedules { format!(" && t.key.startsWith('{CONTROLLER_TAINTS}')") } else { "".into() };
    let evicting = |node: &str| {
        format!(
            "(has({node}.spec.taints) ? {node}.spec.taints : []).filter(t, t.effect == 'NoExecute'{whose}).map(t, t.key)"
        )
    };
    let metadata = json!({"name": EVICTION_GUARD, "labels": {TENANT: rules.tenant.as_str()}});
    let policy = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {
            "objectSelector": {"matchExpressions": [{"key": TENANT, "operator": "Exists"}]},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}],
        },
        "validations": [{
            "expression": format!("{}.all(key, key in {})", evicting("object"), evicting("oldObject")),
            "message": "this Node mirrors one of the super cluster's, and only the super cluster evicts its pods",
        }],
    });
    let binding = json!({"policyName": EVICTION_GUARD, "validationActions": ["Deny"]});
    [(Kind::ADMISSION_POLICY, policy), (Kind::ADMISSION_BINDING, binding)]
        .map(|(kind, spec)| (kind, json!({"metadata": metadata, "spec": spec})))
}
