//! What the tenant and the platform do with each feature, and what has to come of it.

use std::collections::HashMap;

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::client::Client;
use crate::kinds::*;
use crate::namespace::Namespace;
use crate::objects::{items, merged, named, pod, secret, secret_value, text};
use crate::wait::ensure;

pub const MOST_PODS: usize = 5;
pub const POLICY: &str = "deny";
pub const SHARED: &str = "shared";
pub const CAME_UP: &str = "issued";
pub const SOURCES: &str = "platform";
const VERSION: &str = "version";

/// The number that an object of the workload holds. It only grows.
pub fn number(object: &Value) -> u64 {
    let labelled = object["metadata"]["labels"][VERSION].as_str().map(str::to_owned);
    let port = object["spec"]["ingress"][0]["ports"][0]["port"].as_u64();
    port.or_else(|| secret_value(object, VERSION).or(labelled)?.parse().ok()).unwrap_or(0)
}

pub struct Workload {
    pub namespaces: [Namespace; 2],
    /// The platform's own namespace.
    pub sources: Client,
    pub clock: u64,
    /// The last version of the shared Secret, and of each namespace's policy.
    pub written: HashMap<(&'static str, usize), u64>,
}

async fn put(client: &Client, kind: Kind, object: Value) {
    if client.try_create(kind, object.clone()).await.is_err() {
        let _ = client.try_patch(kind, text(&object["metadata"]["name"]), object.clone()).await;
    }
}

impl Workload {
    pub async fn step(&mut self, random: &mut StdRng) {
        self.clock += 1;
        let (place, version, is_deletion) =
            (random.random_range(0..2), self.clock.to_string(), random.random_bool(0.3));
        let ns = &self.namespaces[place];
        let labelled = |name: &str| json!({"metadata": {"name": name, "labels": {VERSION: version}}});
        let (client, kind, object) = match random.random_range(0..12) {
            0..4 => return self.replace_pod(place, random).await,
            4 => {
                self.written.insert((POLICY, place), self.clock);
                let spec = json!({"podSelector": {}, "ingress": [{"ports": [{"port": self.clock}]}]});
                put(&ns.tenant, NETWORK_POLICY, merged(named(POLICY), json!({"spec": spec}))).await;
                return self.replace_pod(place, random).await;
            }
            5 => {
                self.written.insert((SHARED, 0), self.clock);
                put(&self.sources, SECRET, secret(SHARED, &[(VERSION, &version)])).await;
                return self.replace_pod(place, random).await;
            }
            6 | 7 => (&ns.super_, SECRET, secret(CAME_UP, &[(VERSION, &version)])),
            // The tenant spoils or deletes what it was given.
            8 => {
                let name = if random.random() { CAME_UP } else { SHARED };
                let _ = match is_deletion {
                    true => ns.tenant.try_delete(SECRET, name, json!({})).await,
                    false => ns.tenant.try_patch(SECRET, name, secret(name, &[("spoilt", "yes")])).await,
                };
                return;
            }
            9 => (&self.sources, RUNTIME_CLASS, merged(labelled("sandbox"), json!({"handler": "runsc"}))),
            10 => {
                let listeners = json!([{"name": "web", "port": self.clock, "protocol": "HTTP"}]);
                (&self.sources, GATEWAY, merged(named("public"), json!({"spec": {"listeners": listeners}})))
            }
            _ => {
                let host = if random.random_bool(0.8) { "web.example.org" } else { "example.com" };
                let spec = json!({"parentRefs": [{"namespace": SOURCES, "name": "public"}], "hostnames": [host]});
                (&ns.tenant, HTTP_ROUTE, merged(labelled("web"), json!({"spec": spec})))
            }
        };
        match is_deletion {
            true => drop(client.try_delete(kind, text(&object["metadata"]["name"]), json!({})).await),
            false => put(client, kind, object).await,
        }
    }

    /// The new pod records what was written before it.
    async fn replace_pod(&self, place: usize, random: &mut StdRng) {
        let (tenant, name) = (&self.namespaces[place].tenant, format!("p{}", random.random_range(0..4)));
        let _ = tenant.try_delete(POD, &name, json!({})).await;
        let before = [(POLICY, place), (SHARED, 0)].map(|key| Some((key.0, self.written.get(&key)?.to_string())));
        let metadata = json!({"annotations": Value::from_iter(before.into_iter().flatten())});
        if random.random_bool(0.8) {
            let _ = tenant
                .try_create(POD, pod(&name).metadata(metadata).env_from(json!({"secretRef": {"name": SHARED}})))
                .await;
        }
    }

    /// Fails with the first thing that the two clusters do not agree on.
    pub async fn agreement(&self) -> Result<(), String> {
        let same = async |kind: Kind, name: &str, source: &Client, shown: &Client, part: &str| {
            let [source, shown] = [source.try_get(kind, name).await?, shown.try_get(kind, name).await?];
            let [source, shown] = [source, shown].map(|object| object.map(|object| object.pointer(part).cloned()));
            ensure(source == shown, format!("{} {name}: {source:?} and {shown:?}", kind.name))
        };
        let (mut originals, mut copies) = (0, 0);
        for ns in &self.namespaces {
            same(SECRET, CAME_UP, &ns.super_, &ns.tenant, "/data").await?;
            same(SECRET, SHARED, &self.sources, &ns.tenant, "/data").await?;
            same(SECRET, SHARED, &self.sources, &ns.super_, "/data").await?;
            same(RUNTIME_CLASS, "sandbox", &self.sources, &ns.tenant, "/metadata/labels/version").await?;
            same(GATEWAY, "public", &self.sources, &ns.tenant.within(SOURCES), "/spec/listeners/0/port").await?;
            let route = ns
                .tenant
                .try_get(HTTP_ROUTE, "web")
                .await?
                .filter(|it| items(&it["spec"]["hostnames"])[0] != "example.com");
            let copy = ns.super_.try_get(HTTP_ROUTE, "web").await?;
            ensure(
                route.as_ref().map(number) == copy.as_ref().map(number),
                format!("the route {route:?} has the copy {copy:?}"),
            )?;
            let policy = ns.tenant.try_get(NETWORK_POLICY, POLICY).await?;
            let copy = ns.super_.try_get(NETWORK_POLICY, &format!("syncer.internal.moved.{POLICY}")).await?;
            ensure(
                policy.as_ref().map(number) == copy.as_ref().map(number),
                format!("the policy {policy:?} has the copy {copy:?}"),
            )?;
            let pods =
                ns.super_.try_list(POD, if policy.is_some() { "syncer.internal/isolated=ingress" } else { "" }).await?;
            (originals, copies) = (originals + ns.tenant.try_list(POD, "").await?.len(), copies + pods.len());
        }
        ensure(
            copies == originals.min(MOST_PODS),
            format!("{copies} of {originals} pods have a copy under their policy"),
        )
    }
}
