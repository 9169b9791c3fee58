//! Keeps a cache current with one kube-runtime `watcher` after another. Each starts with a list, and lasts until it
//! fails or its epoch ends.

use super::cache::Cache;
use super::retry::Backoff;
use super::server::Server;
use crate::api::{Epoch, Error};
use futures::TryStreamExt;
use kube::runtime::watcher::Event;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// For a kind that the server does not offer, or not to us: that takes a person to change.
const LONGEST_REFUSED_RETRY: Duration = Duration::from_secs(10);
/// A watcher that lasted this long was healthy, so its end starts the backoff afresh.
const HEALTHY: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until dropped. `turn_to_list` is awaited before each list, and its result is held during it.
pub async fn inform<Turn>(cache: &Cache<impl Server>, turn_to_list: impl AsyncFn() -> Turn) {
    let (mut backoff, mut warned) = (Backoff::starting_at(FIRST_RETRY), None);
    loop {
        // Boxed, or every informer would carry its memory all the time.
        let turn = Box::pin(turn_to_list()).await;
        let (epoch, began) = (cache.cluster.epoch(), Instant::now());
        let ended = tokio::select! {
            biased;
            () = epoch.until_over() => Ok(()),
            ended = list_and_watch(cache, &epoch, turn) => ended,
        };
        cache.lose_sight();
        if began.elapsed() > HEALTHY {
            backoff = Backoff::starting_at(FIRST_RETRY);
        }
        let Err(error) = ended else { continue };
        if cache.scope.is_witness {
            epoch.end();
        }
        report(cache, &error, &mut warned);
        let is_refused = matches!(error.code(), Some(403 | 404));
        sleep(backoff.next(if is_refused { LONGEST_REFUSED_RETRY } else { LONGEST_RETRY })).await;
    }
}

async fn list_and_watch<Turn>(cache: &Cache<impl Server>, epoch: &Epoch, turn: Turn) -> Result<(), Error> {
    let (mut events, mut turn) = (cache.cluster.watch(&cache.scope, epoch.clone()), Some(turn));
    while let Some(event) = events.try_next().await? {
        turn.take_if(|_| matches!(event, Event::InitDone));
        cache.take_in(event, epoch);
    }
    Ok(())
}

fn report(cache: &Cache<impl Server>, error: &Error, warned: &mut Option<Instant>) {
    let (code, kind, namespace) = (error.code(), cache.scope.kind, &*cache.scope.namespace);
    if code == Some(403) {
        cache.observer.forbidden();
    }
    let problem = match error.answer() {
        Some(it) => format!("the {} API server answered {}: {}", it.side, it.code, it.message.escape_debug()),
        None => error.to_string(),
    };
    // Hundreds of namespaced watches fail together; the cluster-wide ones speak for them.
    let is_notable = code != Some(410) && (namespace.is_empty() || code == Some(403));
    if is_notable && warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
        *warned = Some(Instant::now());
        tracing::warn!(%kind, namespace, "{problem}; retrying");
    } else {
        tracing::debug!(%kind, namespace, "{problem}; retrying");
    }
}
