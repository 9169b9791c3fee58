//! What wakes the key of a pod's tokens.

use super::reconcile::{TOKENS, give_up_finished_pods_tokens, key, reconcile};
use super::{dependency, signer, translate};
use crate::api::Kind;
use crate::engine::Priority;
use crate::sync::rights::Right;
use crate::sync::{Declaration, Dependency, Place};

pub fn declare() -> Declaration {
    Declaration::new(TOKENS, Kind::SECRET, reconcile)
        .before_pods(Dependency { is_last: true, ..Dependency::new(dependency::check) })
        .wakes(Place::Copies, Kind::SECRET, |cx, seen| {
            if let Some(pod) = translate::owner(&cx.rules.tenant, seen.object) {
                cx.queue.add(key(seen.namespace, &pod.name, &pod.uid), seen.priority);
            }
        })
        .wakes(Place::Tenant, Kind::SERVICE, |cx, seen| {
            for (namespace, pod) in if signer::is_shown_on(seen) { signer::outdated(cx) } else { Vec::new() } {
                cx.queue.add(key(&namespace, &pod.name, &pod.uid), Priority::Fresh);
            }
        })
        .on_full_quota(Kind::SECRET, give_up_finished_pods_tokens)
        .needs(Right::to(Place::Tenant, "create", "serviceaccounts/token"))
        .needs(Right::to(Place::Copies, "patch", "secrets"))
}
