//! Calls those who wait when there is room, and shows the tenant what it uses.

use super::admit::{self, Budget, is_counted};
use super::cost::counted;
use super::count;
use super::ledger::RECALL;
use super::state::{INTERVAL, PROMISE_LIFETIME, UPKEEP, check_later, ledger, wake};
use crate::api::Kind;
use crate::engine::Priority;
use crate::sync::fixture::Fixture;
use crate::sync::{Context, Declaration, Feature, Job, Place, Result, both};
use crate::translate::quantity::{Amounts, format_for_people};
use serde_json::json;
use std::cell::Cell;
use std::time::Duration;
use tokio::time::Instant;

/// A ResourceQuota would be counted, and enforced, by the tenant's own control plane.
const REPORT: Fixture = Fixture::new(Kind::CONFIG_MAP, "kube-public", "syncer.internal.quota");
/// One that is held up by something else loses its turn, until it asks again.
const TURN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct ReportedAt(Cell<Option<Instant>>);

pub fn declare(limits: &Amounts) -> Declaration {
    let declaration = Declaration::new(UPKEEP, Kind::QUOTA, reconcile)
        .keeps(REPORT, Feature::TenantQuota)
        // Also with the flag off, if an earlier run has left it.
        .wakes(Place::Tenant, Kind::CONFIG_MAP, |cx, seen| {
            if REPORT.is(seen.object) {
                wake(cx);
            }
        });
    if limits.is_empty() {
        return declaration;
    }
    let declaration = declaration.during_term(async |cx: &Context| wake(cx));
    counted(limits).into_iter().fold(declaration, |declaration, kind| {
        declaration
            .watches_everywhere(kind)
            .admits(kind, &Budget)
            .on_change(Place::Copies, kind, count::copy_changed)
            .on_change(Place::Tenant, kind, admit::original_changed)
    })
}

/// The use of each resource that has a limit.
pub fn used(cx: &Context) -> Amounts {
    let held = |name: &String| ledger(cx).borrow().held().get(name).copied().unwrap_or(0);
    cx.settings.offers.quota.keys().map(|name| (name.clone(), held(name))).collect()
}

async fn reconcile(job: &Job) -> Result {
    let cx = &*job.cx;
    if !cx.settings.has(Feature::TenantQuota) {
        return Ok(REPORT.remove(&cx.tenant).await?);
    }
    if !is_counted(cx) {
        check_later(&job.cx);
        return Ok(());
    }
    if let Some(next) = count::free_stuck_pods(cx) {
        cx.queue.add_at(job.key.clone(), Instant::now() + next, Priority::Background);
    }
    call_next(job);
    both(end_promises(job).await, report(job).await)
}

fn call_next(job: &Job) {
    let ledger = ledger(&job.cx);
    let called = ledger.borrow_mut().call(&job.cx.settings.offers.quota, Instant::now());
    for (key, since) in called {
        check_later(&job.cx);
        match since.elapsed() < TURN {
            true => job.cx.queue.add(key, Priority::Fresh),
            false => ledger.borrow_mut().leave(&key),
        }
    }
    if ledger.borrow().keeps_room(&job.cx.settings.offers.quota) {
        job.cx.queue.add_at(job.key.clone(), Instant::now() + RECALL, Priority::Background);
    }
}

/// A write whose answer was lost holds its share until a read has shown what became of it.
async fn end_promises(job: &Job) -> Result {
    let ledger = ledger(&job.cx);
    let open = Vec::from_iter(ledger.borrow().promises().map(|(key, made)| (key.clone(), made)));
    for (key, made) in open {
        if made.elapsed() < PROMISE_LIFETIME {
            job.cx.queue.add_at(job.key.clone(), made + PROMISE_LIFETIME, Priority::Background);
            continue;
        }
        if let Some(cache) = job.cx.caches.copies(key.kind, &key.namespace) {
            let live = cache.live(&cache.scope.namespace, &key.name).await?.map(|live| live.version);
            if live.is_some() && live != cache.peek(&cache.scope.namespace, &key.name).map(|known| known.version) {
                check_later(&job.cx);
                continue;
            }
        }
        if ledger.borrow().promises().any(|open| open == (&key, made)) {
            ledger.borrow_mut().cancel(&key);
            wake(&job.cx);
        }
    }
    Ok(())
}

async fn report(job: &Job) -> Result {
    let (cx, reported) = (&*job.cx, job.cx.term_memory::<ReportedAt>());
    if reported.0.get().is_some_and(|at| at.elapsed() < INTERVAL) {
        check_later(&job.cx);
        return Ok(());
    }
    reported.0.set(Some(Instant::now()));
    let line = |(name, used): (&String, &i128)| {
        format!("{name}: {} of {}\n", format_for_people(*used), format_for_people(cx.settings.offers.quota[name]))
    };
    let fields = json!({"data": {"use": String::from_iter(used(cx).iter().map(line))}});
    match REPORT.occupant(&cx.tenant).await? {
        Some(own) if !REPORT.is(&own) => Ok(()),
        live => REPORT.keep(&cx.tenant, &cx.rules.tenant, live.as_ref(), &fields).await,
    }
}
