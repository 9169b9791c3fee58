//! Services. The tenant's is never deleted or recreated; where its addresses cannot be had, it is told the others.

use super::job::{Haste, Job, Part, Slot};
use super::order::Verdict;
use super::pair::Pair;
use super::{Error, Result, Syncer, error, leftovers};
use crate::api::{Kind, Object};
use crate::engine::{Change, Key};
use crate::translate::event::Reason;
use crate::translate::json::{at, put};
use crate::translate::service::{self, Request};
use crate::translate::{Wish, marks};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long an address may take to become free: its copy has to go, and the API server announces that first.
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// The ClusterIPs and node ports that this tenant's Services have just let go.
#[derive(Default)]
pub struct Released(Mutex<HashMap<String, Instant>>);

impl Released {
    /// Takes in a change to an original or a copy.
    pub fn note(&self, change: &Change<'_>) {
        let Some(old) = change.old else { return };
        let addresses = |service: &Arc<Object>| service::working_addresses(&service.value().unwrap_or_default());
        let kept = change.new.filter(|new| new.uid == old.uid).map(addresses).unwrap_or_default();
        let mut released = self.0.lock();
        released.retain(|_, at| at.elapsed() < RELEASE_TIME);
        released.extend(addresses(old).difference(&kept).map(|address| (address.clone(), Instant::now())));
    }

    fn has_any_of(&self, original: &Value) -> bool {
        let released = self.0.lock();
        let is_fresh = |address| released.get(address).is_some_and(|at| at.elapsed() < RELEASE_TIME);
        service::working_addresses(original).iter().any(is_fresh)
    }
}

/// The Service of the tenant's API server.
pub fn api_key() -> Key {
    Key::new(Kind::SERVICE, "default", "kubernetes")
}

pub fn is_api(key: &Key) -> bool {
    key.kind == Kind::SERVICE && &*key.namespace == "default" && &*key.name == "kubernetes"
}

#[derive(Default, Deserialize)]
struct Annotated {
    annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
struct Addressed {
    spec: Address,
}

#[derive(Default, Deserialize)]
struct Address {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
}

impl Syncer {
    /// The address at which pods reach the tenant's API server, once it is on record and so will never change.
    pub(super) fn api_ip(&self) -> Option<String> {
        let key = api_key();
        let copy = self.copies.peek(Kind::SERVICE, &key.namespace, &key.name)?;
        marks::origin(&self.rules.tenant, Kind::SERVICE, &copy)?;
        let original = self.originals(Kind::SERVICE).peek(&key.namespace, &key.name)?;
        let recorded = original.metadata::<Annotated>().annotations.remove(service::CLUSTER_IP)?;
        (copy.view::<Addressed>().spec.cluster_ip == recorded).then_some(recorded)
    }
}

pub async fn reconcile(job: &Job) -> Result {
    let started = Instant::now();
    let result = sync(job).await.map(|()| Verdict::Copied);
    if job.owes_verdict() && !is_api(&job.key) {
        job.give_verdict(started, &result, Some(false));
    }
    result.map(drop)
}

async fn sync(job: &Job) -> Result {
    let pair = if is_api(&job.key) { api_pair(job).await? } else { job.pair(true).await? };
    let Some(mut pair) = pair else { return Ok(()) };
    let wish = service::wish(&job.rules, &pair.value);
    if let Some(copy) = &pair.copy
        && service::needs_new_copy(&pair.value, &wish.copy, &copy.object.value()?)
    {
        return job.withdraw(&pair).await;
    }
    job.report_removed(&pair.original, &wish).await;
    let sent = job.reported(&pair.original, send(job, &pair, &wish).await).await;
    let recorded = match &sent {
        // Pods that have another way to the API server do not hold this address.
        Ok(_) if is_api(&job.key) && job.rules.api_address.is_some() => Ok(()),
        Ok(copy) => record_addresses(job, &mut pair, copy).await,
        Err(_) => Ok(()),
    };
    let tidied = match &sent {
        Ok(copy) => leftovers::remove(job, copy).await,
        Err(_) => Ok(()),
    };
    error::both(job.exchange(&pair, sent, Part::Status).await, error::both(recorded, tidied))
}

/// Running pods hold this copy's address, so it outlives its original, which the API server will put back.
async fn api_pair(job: &Job) -> Result<Option<Pair>> {
    let Some(original) = job.original().await? else { return Ok(None) };
    let copy = match job.slot(&job.key, true, Haste::CanWait).await? {
        Slot::Ours(copy) => Some(copy),
        Slot::Empty => None,
        Slot::Foreign => return job.pair(true).await,
    };
    if let Some(copy) = copy.as_ref().filter(|copy| copy.of != *original.uid) {
        job.confirm_gone(Kind::SERVICE, &job.key.name, &copy.of).await?;
    }
    Ok(Some(Pair { value: original.value()?, original, copy }))
}

/// Asks for the tenant's addresses, and gives up each that the super cluster refuses.
async fn send(job: &Job, pair: &Pair, wish: &Wish) -> Result<Value> {
    let must_keep_ip = is_api(&job.key) && !pair.value["metadata"]["annotations"][service::CLUSTER_IP].is_null();
    let mut request = Request::default();
    loop {
        let result = job.send_quietly(pair, &wish.copy, |body| request.apply(&body, &pair.value)).await;
        let answer = result.as_ref().err().and_then(|error| error.api()?.answer());
        if answer.is_some_and(|answer| answer.message.contains("already allocated"))
            && job.released.has_any_of(&pair.value)
        {
            return Err(Error::Behind("the super cluster's allocator"));
        }
        match answer.and_then(|answer| request.after(&answer.message, &pair.value)) {
            Some(less) if less.asks_for_ip() || !must_keep_ip => request = less,
            _ => return result,
        }
    }
}

async fn record_addresses(job: &Job, pair: &mut Pair, copy: &Value) -> Result {
    let mut differences = service::differences(&pair.value, copy);
    if is_api(&job.key) {
        // Even if it is the tenant's own: the record is what pins it.
        differences[0].1 = service::cluster_ip(copy).map(str::to_owned);
    }
    let plan = |original: &Value| {
        let mut next = original.clone();
        for (annotation, value) in differences
            .iter()
            .filter(|(key, value)| original["metadata"]["annotations"][key] != Value::from(value.clone()))
        {
            put(at(&mut next, "metadata/annotations"), annotation, value.clone().into());
        }
        next
    };
    // That the API server's own Service has another address is the rule, and no pod sees it.
    if plan(&pair.value) != pair.value && !is_api(&job.key) {
        let [(_, ip), (_, ports)] = &differences;
        let ip = ip.as_ref().map(|ip| {
            format!("The super cluster refused the ClusterIP: this Service works at {ip}, as DNS and variables say")
        });
        let ports =
            ports.as_ref().map(|ports| format!("The super cluster refused a node port: own=working ports are {ports}"));
        for message in ip.into_iter().chain(ports) {
            job.report(&pair.original, Reason::AddressChanged, &message).await;
        }
    }
    if let Some(stored) = job.converge(job.originals(Kind::SERVICE), Part::Body, &pair.value, plan).await? {
        pair.value = stored;
    }
    Ok(())
}
