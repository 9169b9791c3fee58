//! Stops all writes for as long as the tenant, its name and the super cluster do not belong together.

use crate::api::kubeconfig::Side;
use crate::api::{Kind, Object, Write};
use crate::engine::{Backoff, Change, Flow, Priority};
use crate::pairing::evidence::{self, RECORD_SERVICE};
use crate::sync::context::caches::Place;
use crate::sync::context::job::Job;
use crate::sync::context::shared::Context;
use crate::sync::error::{Error, Result};
use crate::sync::kind::declaration::{Declaration, Seen};
use crate::sync::kind::rights::Right;
use crate::translate::marks::Marks;
use crate::translate::pairing::{Mismatch, Record};
use std::cell::Cell;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const RECORD: Flow = Flow::Task("Pairing");
const RECORD_GUARD: &str = "the tenant's record";
const NAMESPACE_GUARD: &str = "the super namespaces";
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Every informer of a cluster meets the same outage, and one line is enough.
#[derive(Default)]
struct LastWarning(Cell<Option<Instant>>);

/// The task that puts the tenant's record back, and the guards that watches keep.
pub(in crate::sync) fn declare() -> Declaration {
    Declaration::new(RECORD, Kind::SERVICE, async |job: &Job| record_pairing(&job.cx).await)
        .wakes(Place::Tenant, Kind::SERVICE, check_record)
        .on_change(Place::Super, Kind::NAMESPACE, check_super_namespaces)
        .needs(Right::to(Place::Tenant, "get update", "services"))
}

/// Halts or resumes the writes on behalf of `guard`.
fn enforce(cx: &Context, guard: &'static str, finding: std::result::Result<(), Mismatch>) -> Result {
    match &finding {
        Ok(()) if cx.switch.resume(guard) && !cx.switch.is_halted() => {
            tracing::info!("the tenant, its name and the super cluster belong together; writing again");
        }
        Err(why) if cx.switch.halt(guard, why.to_string()) => tracing::error!("stopped writing: {why}"),
        _ => {}
    }
    finding.map_err(|_| Error::WrongPairing)
}

/// Asks whether one side is still the same cluster.
async fn confirm_identity(cx: &Context, side: Side) -> Result {
    let (pairing, cluster) = (cx.rules.pairing(), if side == Side::Tenant { &cx.tenant } else { &cx.super_ });
    let actual = cluster.identity().await?.unwrap_or_else(|| "(none yet)".into());
    let finding = if side == Side::Tenant { pairing.check_tenant(&actual) } else { pairing.check_super(&actual) };
    enforce(cx, side.label(), finding)
}

/// Comes after the read that found an original missing, and before its copy goes.
pub async fn confirm_tenant(cx: &Context) -> Result {
    confirm_identity(cx, Side::Tenant).await
}

/// Comes after the read that found something missing in the super cluster, and before the tenant loses by it.
pub async fn confirm_both(cx: &Context) -> Result {
    let (tenant, super_) = tokio::join!(confirm_identity(cx, Side::Tenant), confirm_identity(cx, Side::Super));
    tenant.and(super_)
}

async fn confirm_pairing(cx: &Context) -> Result {
    confirm_both(cx).await?;
    let finding = evidence::examine(&cx.rules.pairing(), &cx.tenant, &cx.super_).await?;
    enforce(cx, RECORD_GUARD, finding.map(drop))
}

pub(in crate::sync) async fn until_same_identity(cx: &Context, side: Side) {
    until_ok(cx, || confirm_identity(cx, side)).await;
}

/// Waits until the pairing holds and is on record. Of two syncers that race for a new tenant, one records it.
pub(in crate::sync) async fn until_paired(cx: &Context) {
    until_ok(cx, || async {
        confirm_pairing(cx).await?;
        match record_pairing(cx).await {
            // The tenant's admission may refuse it, or have a webhook that is down until its pod is synced. The evidence
            // guards the pairing meanwhile.
            Err(Error::Api(error)) if error.answer().is_some() && !error.is_stale() => Ok(()),
            other => other,
        }
    })
    .await;
}

/// Ends a halt whose cause has gone, whoever noticed that cause.
pub(in crate::sync) async fn recheck_while_halted(cx: &Context) {
    loop {
        sleep(LONGEST_RETRY).await;
        if cx.switch.is_halted() {
            let _ = confirm_pairing(cx).await;
        }
    }
}

async fn record_pairing(cx: &Context) -> Result {
    let (pairing, (namespace, name)) = (cx.rules.pairing(), RECORD_SERVICE);
    let services = cx.caches.originals(Kind::SERVICE);
    // Its return wakes the key.
    let Some(live) = services.live(namespace, name).await? else { return Ok(()) };
    if let Some(record) = Record::on(&live) {
        return enforce(cx, RECORD_GUARD, pairing.check_record(&record));
    }
    let mut next = live.value()?;
    pairing.record().write(&mut next);
    services.write(namespace, name, Write::Replace(&next)).await?;
    Ok(())
}

async fn until_ok<F: Future<Output = Result>>(cx: &Context, attempt: impl Fn() -> F) {
    let mut backoff = Backoff::starting_at(FIRST_RETRY);
    while let Err(error) = attempt().await {
        if error.api().is_some_and(|error| !error.is_stale()) && is_time_to_warn(cx) {
            tracing::warn!("{}; retrying", error.to_string().replace('\n', " "));
        }
        sleep(backoff.next(LONGEST_RETRY)).await;
    }
}

fn is_time_to_warn(cx: &Context) -> bool {
    let last = cx.memory::<LastWarning>();
    let due = last.0.get().is_none_or(|last| last.elapsed() > WARNING_INTERVAL);
    if due {
        last.0.set(Some(Instant::now()));
    }
    due
}

/// Another record is how a running syncer learns of a move.
fn check_record(cx: &Context, seen: &Seen<'_>) {
    if (&**seen.namespace, &*seen.object.name) != RECORD_SERVICE {
        return;
    }
    match Record::on(seen.object) {
        Some(record) => drop(enforce(cx, RECORD_GUARD, cx.rules.pairing().check_record(&record))),
        None => cx.queue.add(seen.key(RECORD), Priority::Fresh),
    }
}

/// Stops all writes while any super namespace of this tenant's name records another identity.
fn check_super_namespaces(cx: &Context, _: &Seen<'_>, change: &Change<'_>) {
    let pairing = cx.rules.pairing();
    let check = |namespace: &Object| pairing.check_namespace(&Marks::of(namespace).annotations.identity);
    if change.old.into_iter().chain(change.new).any(|namespace| check(namespace).is_err()) {
        let namespaces = cx.caches.in_super(Kind::NAMESPACE).all();
        let _ = enforce(cx, NAMESPACE_GUARD, namespaces.iter().try_for_each(|namespace| check(namespace)));
    }
}
