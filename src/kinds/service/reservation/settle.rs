//! What becomes of a reservation. It has no selector and holds no data, so a wrong deletion costs only the addresses.

use super::{record, wish};
use crate::api::{self, Kind, Object};
use crate::engine::{Cache, Key, Priority};
use crate::kinds::quota::Budget;
use crate::kinds::service::translate::{cluster_ip, working_addresses};
use crate::sync::slot;
use crate::sync::write::{self, Part};
use crate::sync::{Context, Feature, Job, Result, Seen};
use crate::translate::json::{at, take};
use crate::translate::marks;
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

/// Nothing tells of a refusal, so a reservation waits this long for the rest of the tenant's admission.
const LIFETIME: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
enum Fate {
    BecomesCopy,
    MakesWay,
    Waits,
}

/// `original` is null if the tenant has no such Service.
fn fate(original: &Value, reservation: &Value) -> Fate {
    let has_its_name = original["metadata"]["name"] == reservation["metadata"]["name"];
    match () {
        () if has_its_name && cluster_ip(original) == cluster_ip(reservation) => Fate::BecomesCopy,
        () if has_its_name || shares_an_address(original, reservation) => Fate::MakesWay,
        () => Fate::Waits,
    }
}

fn shares_an_address(original: &Value, reservation: &Value) -> bool {
    !working_addresses(original).is_disjoint(&working_addresses(reservation))
}

pub fn wake_holder(cx: &Context, seen: &Seen<'_>) {
    if let Some(holder) = record::holder(cx, seen.object).filter(|holder| *holder != *seen.object.name) {
        cx.queue.add(Key::down(Kind::SERVICE, seen.namespace.clone(), holder), seen.priority);
    }
}

/// Comes before all else in a Service's run, and also with the flag off, for what an earlier run has left.
pub async fn settle(budget: &Budget, job: &Job) -> Result {
    let original = job.original().await?;
    let Some(cache) = slot::cache(job, Kind::SERVICE, original.is_some())? else { return Ok(()) };
    for name in [&*job.key.name, &record::spare_name(&job.key.name)] {
        // A Service can be seen before its reservation, and its copy would be refused the room which that holds.
        let is_unseen = cache.peek(&cache.scope.namespace, name).is_none();
        if is_unseen && budget.takes_room(&job.key.sibling(Kind::SERVICE, name)) {
            cache.doubt(&cache.scope.namespace, name);
        }
        let found = cache.get(&cache.scope.namespace, name).await?;
        let Some(held) = found.filter(|it| record::holder(&job.cx, it).as_deref() == Some(&job.key.name)) else {
            continue;
        };
        let original = original.as_ref().map(|original| original.value()).transpose()?.unwrap_or_default();
        let (mut reservation, end) = (held.value()?, held.seen + LIFETIME);
        match fate(&original, &reservation) {
            Fate::BecomesCopy => {
                take(at(&mut reservation, "metadata/annotations"), record::HOLDER);
                marks::mark(&mut reservation, &job.cx.rules.tenant, Kind::SERVICE, &original);
                wish::drop_health_check(&mut reservation);
                let made = write::replace(&cache, Part::Body, &reservation).await;
                // A quota has no room for the copy, so the reservation may not keep that room either.
                if made.as_ref().is_err_and(|error| error.api().is_some_and(api::Error::is_over_quota)) {
                    delete(budget, job, &cache, &held).await?;
                } else {
                    made?;
                }
            }
            // The addresses stay held until the earlier Service's copy has gone, which wakes this key.
            Fate::MakesWay if name != &*job.key.name && has_earlier_copy(job, &original) => {}
            Fate::Waits if Instant::now() < end && !budget.is_in_excess(&account(job, &held)) => {
                job.cx.queue.add_at(job.key.clone(), end, Priority::Background);
            }
            Fate::MakesWay | Fate::Waits => delete(budget, job, &cache, &held).await?,
        }
    }
    Ok(())
}

fn account(job: &Job, reservation: &Object) -> Key {
    job.key.sibling(Kind::SERVICE, &*reservation.name)
}

async fn delete(budget: &Budget, job: &Job, cache: &Cache, held: &Object) -> Result {
    cache.delete_unchanged(held).await?;
    if cache.peek(&held.namespace, &held.name).is_some_and(|known| known.uid == held.uid) {
        budget.forget(&job.cx, &account(job, held));
    }
    Ok(())
}

/// Whether the copy of an earlier Service still has the name, so that none can take the addresses yet.
fn has_earlier_copy(job: &Job, original: &Value) -> bool {
    let occupant = job.cx.caches.peek_copy(Kind::SERVICE, &job.key.namespace, &job.key.name);
    let origin = occupant.and_then(|copy| marks::origin(&job.cx.rules.tenant, Kind::SERVICE, &copy));
    origin.is_some_and(|origin| original["metadata"]["uid"] != origin.uid)
}

/// Whether the addresses may be taken by a reservation that another replica has made, and the cache has yet to show.
pub async fn is_in_the_way(job: &Job, original: &Value) -> bool {
    if !job.cx.settings.has(Feature::ReserveAddresses) {
        return false;
    }
    let live = job.cx.super_.get(Kind::SERVICE, &job.super_namespace(), &record::spare_name(&job.key.name)).await;
    let is_for_it = |it: Object| {
        record::holder(&job.cx, &it).is_some() && it.value().is_ok_and(|it| shares_an_address(original, &it))
    };
    live.map_or(true, |live| live.is_some_and(is_for_it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_reservation_is_given_only_to_the_service_that_has_its_address() {
        let service = |name: &str, ip: &str, port: u16| json!({"metadata": {"name": name}, "spec": {"clusterIP": ip, "ports": [{"nodePort": port}]}});
        let web = service("web", "10.0.0.1", 30001);
        for (original, reservation, expected) in [
            (&web, service("web", "10.0.0.1", 30001), Fate::BecomesCopy),
            (&web, service("web", "10.0.0.2", 30002), Fate::MakesWay),
            (&web, service("spare", "10.0.0.2", 30001), Fate::MakesWay),
            (&web, service("spare", "10.0.0.2", 30002), Fate::Waits),
            (&Value::Null, service("web", "10.0.0.1", 30001), Fate::Waits),
        ] {
            assert_eq!(fate(original, &reservation), expected, "{reservation}");
        }
    }
}
