//! Keeps a cache current: list, watch, and list again after any error.

use super::{Backoff, Cache};
use crate::api::{Kind, Object};
use futures::StreamExt;
use kube::api::{Api, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube_runtime::watcher::{self, Event};
use serde::{Deserialize, Deserializer};
use std::borrow::Cow;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// For a kind that the server does not offer, or not to us: that takes a person to change.
const LONGEST_REFUSED_RETRY: Duration = Duration::from_secs(10);
/// A watch that lasted this long was healthy, so its end starts the backoff afresh.
const HEALTHY: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until dropped. `before_list` is awaited before each list, and its result is held during it.
///
/// Resuming after an error would be cheaper, but a server that was restored from a backup accepts
/// a version from its future and then stays silent.
pub async fn inform<G, F: Future<Output = G>>(cache: &Cache, before_list: impl Fn() -> F) {
    let mut backoff = Backoff::starting_at(FIRST_RETRY);
    let mut warned: Option<Instant> = None;
    loop {
        let mut listed_at = None;
        let error = tokio::select! {
            biased;
            () = cache.relist.notified() => continue,
            error = follow(cache, &before_list, &mut listed_at) => error,
        };
        cache.watched.store(false, Ordering::Relaxed);
        if listed_at.is_some_and(|at: Instant| at.elapsed() > HEALTHY) {
            backoff = Backoff::starting_at(FIRST_RETRY);
        }
        let (code, problem) = describe(cache, &error);
        if code == Some(403) && !cache.is_trusted() {
            cache.observer.forbidden();
        }
        let (kind, namespace) = (cache.scope.kind, &*cache.scope.namespace);
        // Hundreds of namespaced watches fail together; the cluster-wide ones speak for them.
        let notable = code != Some(410) && (namespace.is_empty() || code == Some(403));
        if notable && warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!(%kind, namespace, "{problem}; retrying");
        } else {
            tracing::debug!(%kind, namespace, "{problem}; retrying");
        }
        sleep(backoff.next(if matches!(code, Some(403 | 404)) { LONGEST_REFUSED_RETRY } else { LONGEST_RETRY })).await;
    }
}

async fn follow<G, F: Future<Output = G>>(
    cache: &Cache,
    before_list: impl Fn() -> F,
    listed_at: &mut Option<Instant>,
) -> watcher::Error {
    let (client, scope) = (cache.cluster.transport.watch_client(), &cache.scope);
    let api: Api<Watched> = match &*scope.namespace {
        "" => Api::all_with(client, &scope.kind),
        namespace => Api::namespaced_with(client, namespace, &scope.kind),
    };
    let config = watcher::Config {
        label_selector: scope.label_selector.clone(),
        page_size: Some(scope.page_size),
        // Spread out, so that watches that started together do not all reconnect together.
        timeout: Some(rand::random_range(200..290)),
        ..watcher::Config::default()
    };
    let mut events = watcher::watcher(api, config).boxed();
    let mut held = None;
    loop {
        match events.next().await.unwrap_or(Err(watcher::Error::NoResourceVersion)) {
            Ok(Event::Init) => {
                held = Some(before_list().await);
                cache.update(false, |store| {
                    store.start_list();
                    None
                });
            }
            Ok(Event::InitApply(Watched { object, .. })) => {
                cache.update(false, |store| store.list_item(object));
            }
            Ok(Event::InitDone) => {
                drop(held.take());
                *listed_at = Some(Instant::now());
                cache.distrusted.store(false, Ordering::Relaxed);
                cache.watched.store(true, Ordering::Relaxed);
                cache.finish_list();
            }
            Ok(Event::Apply(Watched { object, .. })) => {
                cache.update(true, |store| store.watched(object));
            }
            Ok(Event::Delete(Watched { object, .. })) => {
                cache.update(true, |store| store.watched_deletion(object));
            }
            Err(error) => return error,
        }
    }
}

/// The status code, and a text that cannot quote an object.
fn describe(cache: &Cache, error: &watcher::Error) -> (Option<u16>, String) {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let side = cache.cluster.side;
    let status = match error {
        WatchError(status) => status,
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => match cause {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(_) => return (None, format!("the {side} API server sent an unreadable reply")),
            cause => return (None, format!("cannot reach the {side} API server: {cause}")),
        },
        NoResourceVersion => return (None, format!("the {side} API server sent no resource version")),
    };
    (Some(status.code), format!("the {side} API server answered {}: {}", status.code, status.message.escape_debug()))
}

/// An [`Object`] in the shape that kube's watcher needs, which reads only the resource version.
#[derive(Clone, Debug)]
struct Watched {
    metadata: ObjectMeta,
    object: Object,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned {
    resource_version: Option<String>,
}

impl<'de> Deserialize<'de> for Watched {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Object::deserialize(deserializer)?;
        let resource_version = match object.version {
            0 => object.metadata::<Versioned>().resource_version,
            number => Some(number.to_string()),
        };
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

impl kube::Resource for Watched {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.0.name.into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.0.group.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.0.version.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.0.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
