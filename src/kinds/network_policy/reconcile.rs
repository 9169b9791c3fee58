//! A policy's copy, and the labels of the pods that it isolates.

use super::services::Services;
use super::{isolation, translate};
use crate::api::Kind;
use crate::engine::Priority;
use crate::kinds::service;
use crate::sync::{Context, Job, Result, down, report};
use crate::translate::event::Reason;
use crate::translate::json::{each, items, text};
use crate::translate::marks::{self, CLUSTER_IP};
use crate::translate::names::OWN_PREFIX;
use serde_json::Value;
use std::net::IpAddr;

const KIND: Kind = Kind::NETWORK_POLICY;
const MOST_API_ENDPOINTS: usize = 16;

pub async fn reconcile(job: &Job) -> Result {
    let result = send(job).await;
    // After the copy, so that what a new policy allows is not cut off in between.
    wake_pods(&job.cx, job);
    job.cx.queue.announce(&job.key);
    result
}

fn wake_pods(cx: &Context, job: &Job) {
    isolation::mislabelled(cx, &job.key.namespace).for_each(|(pod, _)| cx.queue.add(pod, Priority::Urgent));
}

/// A refused update is not sent in pieces: a selector must never meet another version's rules.
async fn send(job: &Job) -> Result {
    let cx = &*job.cx;
    if job.original().await?.is_none() {
        // Before the copy goes, for the same reason.
        wake_pods(cx, job);
    }
    let Some(pair) = down::pair(job, true).await? else { return Ok(()) };
    let desired = translate::desired(&cx.rules, &cx.settings.set_up.objects, &services(cx), &pair.value);
    let sent = down::send_quietly(job, &pair, &desired.copy, |body| body).await;
    report::removed(job, &pair.original, &desired).await;
    report::refusal(job, &pair.original, sent).await?;
    if has_strangers(job) {
        let message = "The super cluster has a further policy for this namespace, which may allow what this one denies. Ask the operator";
        report::event(job, &pair.original, Reason::NoEffect, message).await;
    }
    Ok(())
}

/// Whether some policy is neither a copy nor the template's, and allows anything.
fn has_strangers(job: &Job) -> bool {
    let is_planned = |name: &str| {
        job.cx.settings.set_up.objects.iter().any(|(kind, it)| *kind == KIND && it["metadata"]["name"] == name)
    };
    let policies = job.cx.caches.copies(KIND, &job.key.namespace).map(|copies| copies.all()).unwrap_or_default();
    let mut strangers = policies.iter().filter(|it| !it.name.starts_with(OWN_PREFIX) && !is_planned(&it.name));
    strangers.any(|it| it.value().is_ok_and(|it| it["spec"].get("ingress").or(it["spec"].get("egress")).is_some()))
}

fn services(cx: &Context) -> Services {
    let api = service::api_key();
    let cached = |kind, namespace: &str, name: &str| {
        cx.caches.originals(kind).peek(namespace, name).and_then(|it| it.value().ok()).unwrap_or_default()
    };
    let [front, endpoints] = [Kind::SERVICE, Kind::ENDPOINTS].map(|kind| cached(kind, &api.namespace, &api.name));
    let sockets = |addresses: &[&Value], ports: &Value| -> Vec<(IpAddr, u64)> {
        let on_port = |port: &Value| {
            Vec::from_iter(addresses.iter().filter_map(|it| text(it).parse().ok().zip(port["port"].as_u64())))
        };
        items(ports).iter().flat_map(on_port).collect()
    };
    let mut api_endpoints = Vec::new();
    each(&endpoints, "subsets/*", &mut |subset| {
        api_endpoints
            .extend(sockets(&Vec::from_iter(items(&subset["addresses"]).iter().map(|it| &it["ip"])), &subset["ports"]));
    });
    api_endpoints
        .extend(cx.rules.api_address.iter().filter_map(|(host, port)| Some((host.parse().ok()?, u64::from(*port)))));
    // Every policy may repeat them, and the tenant can write any number.
    api_endpoints.truncate(MOST_API_ENDPOINTS);
    Services {
        system_labels: cached(Kind::NAMESPACE, "", "kube-system")["metadata"]["labels"].take(),
        dns: cx.rules.cluster_dns.map(|address| (address, cx.settings.dns_port)),
        api_fronts: sockets(
            &[&front["spec"]["clusterIP"], &front["metadata"]["annotations"][CLUSTER_IP]],
            &front["spec"]["ports"],
        ),
        api_endpoints,
    }
}

/// Once policies are no longer synced, their copies would not follow the operator's. The template must be back in
/// force for all pods first.
pub async fn remove_all(cx: &Context, super_namespace: &str) -> Result {
    let ours = cx.super_.list(KIND, super_namespace, &[("labelSelector", &marks::selector(&cx.rules.tenant))]).await?;
    for policy in ours.iter().filter(|policy| policy.name.starts_with(OWN_PREFIX)) {
        cx.super_.delete(KIND, policy, None).await?;
    }
    Ok(())
}
