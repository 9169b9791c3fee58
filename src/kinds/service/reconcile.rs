//! Services. The tenant's is never deleted or recreated; where its addresses cannot be had, it is told the others.

use super::api_server::is_api;
use super::state::Services;
use super::translate::{self, Request};
use super::{leftovers, reservation, shared};
use crate::api::Kind;
use crate::sync::down::{self, Pair};
use crate::sync::slot::{self, Slot};
use crate::sync::write::{self, Part};
use crate::sync::{Error, Job, Result, Verdict, both, ordering, proof, report};
use crate::translate::Desired;
use crate::translate::event::Reason;
use crate::translate::json::{at, put};
use crate::translate::marks::{CLUSTER_IP, SENT};
use serde_json::Value;

const MOST_CONFLICTS: usize = 5;

pub async fn reconcile(services: &Services, job: &Job) -> Result {
    let result =
        both(shared::bring(&services.headless, job).await, sync(services, job).await).map(|()| Verdict::Copied);
    if ordering::owes_verdict(job) && !is_api(&job.key) {
        ordering::give_verdict(job, &result, Some(false));
    }
    result.map(drop)
}

async fn sync(services: &Services, job: &Job) -> Result {
    reservation::settle(services.budget, job).await?;
    let pair = if is_api(&job.key) { api_pair(job).await? } else { down::pair(job, true).await? };
    let Some(mut pair) = pair else { return Ok(()) };
    let live = pair.copy_value()?;
    let desired = translate::desired(&job.cx.rules, &pair.value, live.as_ref());
    if live.as_ref().is_some_and(|live| translate::needs_new_copy(&pair.value, &desired.copy, live)) {
        return down::withdraw(job, &pair).await;
    }
    report::removed(job, &pair.original, &desired).await;
    let (request, sent) = send(services, job, &pair, &desired).await;
    if sent.as_ref().is_err_and(Error::is_refusal) && live.as_ref().is_some_and(|it| is_reserved_only(&pair.value, it))
    {
        let refused = report::refusal(job, &pair.original, sent).await.map(drop);
        return both(down::withdraw(job, &pair).await, refused);
    }
    let with_addresses = |body| request.apply(&body, &pair.value);
    let sent = down::send_rest(job, &pair, &desired.copy, translate::SPLITTING, with_addresses, sent).await;
    let recorded = match &sent {
        // Pods that have another way to the API server do not hold this address.
        Ok(_) if is_api(&job.key) && job.cx.rules.api_address.is_some() => Ok(()),
        Ok(copy) => record_addresses(job, &mut pair, copy).await,
        Err(_) => Ok(()),
    };
    // Also after a refusal, since the copy may have taken a part of the update.
    let tidied = leftovers::remove(&services.directory, job).await;
    let copy = sent.as_ref().ok().or(live.as_ref()).unwrap_or(&Value::Null);
    let brought = match translate::is_served_by_tenant(&job.cx.rules.policy, &pair.value, copy) {
        true => sent.map(drop),
        false => down::bring_status(job, &pair, sent, Part::Status).await,
    };
    both(brought, both(recorded, tidied))
}

/// Whether the copy of a load balancer is still the NodePort Service that reserved its addresses. With a part of the
/// spec it would serve at its node ports, without the load balancer's limits.
fn is_reserved_only(original: &Value, copy: &Value) -> bool {
    let is_sent = copy["metadata"]["annotations"][SENT].is_string();
    original["spec"]["type"] == "LoadBalancer" && copy["spec"]["type"] == "NodePort" && !is_sent
}

/// Running pods hold this copy's address, so it outlives its original, which the API server will put back.
async fn api_pair(job: &Job) -> Result<Option<Pair>> {
    let Some(original) = job.original().await? else { return Ok(None) };
    let copy = match slot::find(job, &job.key, true).await? {
        Slot::Ours(copy) => Some(copy),
        Slot::Empty => None,
        Slot::Foreign(_) => return down::pair(job, true).await,
    };
    if let Some(copy) = copy.as_ref().filter(|copy| copy.of != *original.uid) {
        proof::gone(job, Kind::SERVICE, &job.key.name, &copy.of).await?;
    }
    Ok(Some(Pair { value: original.value()?, original, copy }))
}

/// Asks for the tenant's addresses, and gives up each that the super cluster refuses. Also returns what it
/// asked for last.
async fn send(services: &Services, job: &Job, pair: &Pair, desired: &Desired) -> (Request, Result<Value>) {
    let must_keep_ip = is_api(&job.key) && !pair.value["metadata"]["annotations"][CLUSTER_IP].is_null();
    let mut request = if must_keep_ip { Request::pinned(&pair.value) } else { Request::default() };
    if pair.copy.is_none() && services.released.may_have_half_of(&pair.value) {
        return (request, Err(Error::Behind("the super cluster's allocator")));
    }
    loop {
        let result = down::send_quietly(job, pair, &desired.copy, |body| request.apply(&body, &pair.value)).await;
        let answer = result.as_ref().err().and_then(|error| error.api()?.answer());
        if answer.is_some_and(|answer| answer.message.contains("already allocated"))
            && (services.released.has_any_of(&pair.value) || reservation::is_in_the_way(job, &pair.value).await)
        {
            return (request, Err(Error::Behind("the super cluster's allocator")));
        }
        match answer.and_then(|answer| request.after(&answer.message, &pair.value)) {
            Some(less) if !must_keep_ip || less.first_ip(&pair.value) == translate::working_ip(&pair.value) => {
                request = less
            }
            _ => return (request, result),
        }
    }
}

async fn record_addresses(job: &Job, pair: &mut Pair, copy: &Value) -> Result {
    let mut differences = translate::differences(&pair.value, copy);
    if is_api(&job.key) {
        // Recorded even if it is the tenant's own address, since only a recorded one is never given up.
        differences[0].1 = translate::cluster_ip(copy).map(str::to_owned);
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
        let [(_, ip), (_, second_ip), (_, ports)] = &differences;
        let ip = ip.as_ref().map(|ip| {
            format!("The super cluster refused the ClusterIP: this Service works at {ip}, as DNS and variables say")
        });
        let second_ip = second_ip
            .as_ref()
            .map(|ip| format!("This Service's second ClusterIP is {ip} in the super cluster, as DNS says"));
        let ports =
            ports.as_ref().map(|ports| format!("The super cluster refused a node port: own=working ports are {ports}"));
        for message in [ip, second_ip, ports].into_iter().flatten() {
            report::event(job, &pair.original, Reason::AddressChanged, &message).await;
        }
    }
    // The next run must know these addresses, or an edit that came in between would move them.
    let originals = job.originals(Kind::SERVICE);
    let mut live = pair.value.clone();
    for _ in 0..MOST_CONFLICTS {
        match write::converge(job, originals, Part::Body, &live, plan).await {
            Err(Error::Api(error)) if error.is_conflict() => {
                let newer = job.live_original().await?.filter(|newer| newer.uid == pair.original.uid);
                live = newer.ok_or(error)?.value()?;
            }
            stored => {
                pair.value = stored?.unwrap_or(live);
                return Ok(());
            }
        }
    }
    Err(Error::Behind("the tenant's cache"))
}
