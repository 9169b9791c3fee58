//! What wakes the key of a pod's tokens.

use super::reconcile::{TOKENS, give_up_finished_pods_tokens, key, reconcile};
use super::{dependency, signer, translate};
use crate::api::Kind;
use crate::engine::Priority;
use crate::kinds::pod::state::Pods;
use crate::sync::rights::Right;
use crate::sync::{Declaration, Dependency, Gate, Job, Place, Waiter};

pub fn declare(pods: &'static Pods) -> Declaration {
    let check =
        async move |job: &Job, waiter: &Waiter<'_>, gate: &mut Gate<'_>| dependency::check(job, pods, waiter, gate);
    Declaration::new(TOKENS, Kind::SECRET, async move |job: &Job| reconcile(job, pods).await)
        .before_pods(Dependency { is_last: true, ..Dependency::new(check) })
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
        .on_full_quota(Kind::SECRET, move |cx, _, namespace| give_up_finished_pods_tokens(cx, pods, namespace))
        .needs(Right::to(Place::Tenant, "create", "serviceaccounts/token"))
        .needs(Right::to(Place::Copies, "patch", "secrets"))
}
