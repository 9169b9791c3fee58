//! Reserves a Service's addresses, while the tenant's API server waits. Any replica does this.

use super::record;
use super::wish::{self, Portion, Wish};
use crate::api::{self, Cluster, Kind, Object, Write};
use crate::engine::Key;
use crate::kinds::service::api_server::is_api;
use crate::kinds::service::state::Services;
use crate::kinds::service::translate::working_addresses;
use crate::sync::{Context, super_namespace};
use crate::translate::json::text;
use crate::translate::marks::TENANT;
use crate::translate::names::in_tenant_terms;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// For a namespace that has only just been made.
const NAMESPACE_PATIENCE: Duration = Duration::from_secs(7);
/// The copy of a Service that has just been deleted may still hold the address.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The super cluster may give out an address that the tenant has given to a Service without a reservation.
const MOST_ROUNDS: usize = 8;
/// No Service can have this name, and the server finds that out only after it has tried the addresses.
const TRIAL_NAME: &str = "syncer.trial";
pub const TRIAL_NAMESPACE: &str = "kube-system";

pub enum Admission {
    /// Nothing needs to be reserved, or the tenant is about to refuse the Service by itself.
    Unchanged,
    /// The `spec` with the reserved addresses.
    Reserved(Value),
    /// The addresses cannot be had, and a plain cluster would say so.
    Refused(String),
    /// Why there is no reservation. The Service goes on as without the flag.
    Skipped(String),
}

impl From<api::Error> for Admission {
    fn from(error: api::Error) -> Self {
        tracing::warn!(error = error.to_string(), "cannot reserve a Service's addresses");
        Self::Skipped(if error.is_over_quota() { "a quota is full" } else { "the syncer's log says why" }.into())
    }
}

struct Attempt<'a> {
    services: &'a Services,
    cx: &'a Context,
    tenant: Cluster,
    super_: Cluster,
    namespace: &'a str,
    name: &'a str,
    service: &'a Value,
    is_new: bool,
    wish: Wish,
}

impl Services {
    /// `old` is null for a new Service.
    pub async fn reserve(&self, cx: &Context, namespace: &str, name: &str, service: &Value, old: &Value) -> Admission {
        let Some(wish) = wish::of(service, old).filter(|_| !is_api(&Key::down(Kind::SERVICE, namespace, name))) else {
            return Admission::Unchanged;
        };
        let Some((tenant, super_)) = cx.tenant.for_any_replica().zip(cx.super_.for_any_replica()) else {
            return Admission::Skipped("the syncer has stopped writing".into());
        };
        let is_new = old.is_null();
        let attempt = Attempt { services: self, cx, tenant, super_, namespace, name, service, is_new, wish };
        attempt.run().await.unwrap_or_else(|otherwise| otherwise)
    }
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Admission, Admission> {
        let is_known = self.cx.caches.originals(Kind::SERVICE).peek(self.namespace, self.name).is_some();
        if self.is_new && is_known && self.tenant.get(Kind::SERVICE, self.namespace, self.name).await?.is_some() {
            return Ok(Admission::Unchanged);
        }
        let super_namespace = self.super_namespace().await?;
        for _ in 0..MOST_ROUNDS {
            let name = self.free_name(&super_namespace.name).await?;
            let reservation = self.create(&super_namespace.name, &name).await?;
            let fitted = self.fit(&reservation.value().unwrap_or_default()["spec"]).await;
            if let Ok(Some(spec)) = fitted {
                return Ok(Admission::Reserved(spec));
            }
            self.super_.delete_unchanged(Kind::SERVICE, &reservation).await?;
            fitted?;
        }
        Err(Admission::Skipped("this cluster uses each address that the super cluster has offered".into()))
    }

    async fn super_namespace(&self) -> Result<std::rc::Rc<Object>, Admission> {
        let start = Instant::now();
        while start.elapsed() < NAMESPACE_PATIENCE {
            match super_namespace::peek_ready(self.cx, self.namespace) {
                Some(ready) => return Ok(ready),
                None => sleep(POLL_INTERVAL).await,
            }
        }
        Err(Admission::Skipped("its namespace is not set up in the super cluster".into()))
    }

    /// The reservation of a write that was refused makes way, since this one may ask for the same addresses.
    async fn free_name(&self, super_namespace: &str) -> Result<String, Admission> {
        let mut free = None;
        for name in [record::spare_name(self.name)].into_iter().chain(self.is_new.then(|| self.name.into())) {
            match self.super_.get(Kind::SERVICE, super_namespace, &name).await? {
                Some(other) if record::holder(self.cx, &other).is_none() => continue,
                Some(earlier) => self.super_.delete_unchanged(Kind::SERVICE, &earlier).await?,
                None => {}
            }
            free = Some(name);
        }
        free.ok_or_else(|| Admission::Skipped("the name of its reservation is in use".into()))
    }

    async fn create(&self, super_namespace: &str, name: &str) -> Result<Object, Admission> {
        let body = record::new(self.cx, name, self.name, &self.wish.spec);
        let (key, start) = (Key::down(Kind::SERVICE, self.namespace, name), Instant::now());
        loop {
            if !self.services.budget.set_aside(self.cx, &key, &body).await {
                return Err(Admission::Skipped("--tenant-quota has no room for it".into()));
            }
            let error = match self.super_.write(Kind::SERVICE, super_namespace, name, Write::Create(&body)).await {
                Ok(reservation) => return Ok(reservation),
                Err(error) => error,
            };
            if error.changed_nothing() {
                self.services.budget.give_back(self.cx, &key);
            }
            let message = error.answer().map_or("", |answer| &answer.message);
            let is_about_port = message.contains("nodePort") && (is_taken(message) || message.contains("range"));
            let is_about_ip = message.contains("failed to allocate") && self.wish.needs_ip;
            if !is_about_port && !is_about_ip {
                return Err(if error.is_invalid() { Admission::Unchanged } else { error.into() });
            }
            if start.elapsed() > RELEASE_PATIENCE && is_taken(message) && self.is_held_by_leaving_copy() {
                return Err(Admission::Skipped("the copy of a deleted Service still has one of them".into()));
            }
            if start.elapsed() > RELEASE_PATIENCE && !self.services.released.has_any_of(self.service) {
                let message = in_tenant_terms(&self.cx.rules.tenant, self.namespace, message).replace(name, self.name);
                return Err(Admission::Refused(message));
            }
            sleep(2 * POLL_INTERVAL).await;
        }
    }

    /// A load balancer's finalizer can hold a copy for minutes after the tenant has seen its Service go.
    fn is_held_by_leaving_copy(&self) -> bool {
        let wanted = working_addresses(self.service);
        let mut copies = self.cx.caches.all_copies(Kind::SERVICE).into_iter().flat_map(|(_, cache)| cache.all());
        copies.any(|copy| copy.deleting && copy.value().is_ok_and(|it| !working_addresses(&it).is_disjoint(&wanted)))
    }

    /// The Service's spec with as many of the `held` addresses as the tenant takes. `None` if others may do better.
    ///
    /// A dry run would not tell: it checks neither a node port's range nor whether a ClusterIP is free.
    async fn fit(&self, held: &Value) -> Result<Option<Value>, Admission> {
        let metadata = json!({"name": TRIAL_NAME, "labels": {TENANT: self.cx.rules.tenant.as_str()}});
        for portion in Portion::ALL {
            let trial = json!({"metadata": metadata, "spec": self.wish.trial(held, portion)});
            let refusal =
                self.tenant.write(Kind::SERVICE, TRIAL_NAMESPACE, TRIAL_NAME, Write::Create(&trial)).await.err();
            let Some(refusal) = refusal else { break };
            let message = refusal.answer().map_or("", |answer| &answer.message);
            if !refusal.is_invalid() {
                return Err(refusal.into());
            } else if is_taken(message) {
                return if self.wish.is_explicit { Err(Admission::Unchanged) } else { Ok(None) };
            } else if message.contains("metadata.name") {
                let spec = self.wish.granted(&self.service["spec"], held, portion);
                if spec != self.service["spec"] || self.wish.is_explicit {
                    return Ok(Some(spec));
                }
            }
        }
        let address = text(&held["clusterIP"]);
        Err(Admission::Skipped(format!("this cluster's ranges do not hold the super cluster's, such as {address}")))
    }
}

fn is_taken(refusal: &str) -> bool {
    refusal.contains("already allocated")
}
