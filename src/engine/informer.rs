//! Keeps a cache current: list, watch, and after a break go on where that is proved right, or else list again.

use super::trail::Trail;
use super::{Backoff, Cache};
use crate::api::{Error, Event, EventType, Events, Object, transport};
use serde::Deserialize;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout, timeout_at};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// For a kind that the server does not offer, or not to us: that takes a person to change.
const LONGEST_REFUSED_RETRY: Duration = Duration::from_secs(10);
/// A watch that lasted this long was healthy, so its end starts the backoff afresh.
const HEALTHY: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Enough for a load balancer to drop a server that has gone.
const ATTEMPTS_TO_RESUME: usize = 4;
/// A server that has lost events does not say so: it is silent.
const REPLAY_DEADLINE: Duration = Duration::from_secs(3);
/// How much later than asked a server may end a watch.
const LATE_END: Duration = Duration::from_secs(10);

/// Runs until dropped. `before_list` is awaited before each list, and its result is held during it.
pub async fn inform<G, F: Future<Output = G>>(cache: &Cache, before_list: impl Fn() -> F) {
    let mut failures = Failures { backoff: Backoff::starting_at(FIRST_RETRY), warned: None };
    loop {
        tokio::select! {
            biased;
            () = cache.relist.notified() => {}
            () = list_and_follow(cache, &before_list, &mut failures) => {}
        }
    }
}

/// Returns when it takes another list.
async fn list_and_follow<G, F: Future<Output = G>>(
    cache: &Cache,
    before_list: impl Fn() -> F,
    failures: &mut Failures,
) {
    // The steps are boxed, or every informer would carry their memory all the time.
    let listed = Box::pin(async {
        let _held = before_list().await;
        Follower::list(cache).await
    });
    let mut follower = match listed.await {
        Ok(follower) => follower,
        Err(error) => return failures.pause(cache, &error).await,
    };
    let mut resumed = None;
    loop {
        let began = Instant::now();
        let error = follower.follow(resumed).await;
        cache.watched_since.set(None);
        cache.failed_at.set(Some(Instant::now()));
        if began.elapsed() > HEALTHY {
            failures.backoff = Backoff::starting_at(FIRST_RETRY);
        }
        resumed = Box::pin(follower.recover(error, failures)).await;
        if resumed.is_none() {
            return;
        }
        cache.watched_since.set(Some(Instant::now()));
        cache.finish_resuming();
    }
}

/// A cache that has been listed, and how far its watch has come.
struct Follower<'a> {
    cache: &'a Cache,
    position: String,
    trail: Trail,
}

/// One watch request, and when the server is to end it.
struct Stretch<'a> {
    events: Events<'a>,
    end: Instant,
}

impl<'a> Follower<'a> {
    async fn list(cache: &'a Cache) -> Result<Self, Error> {
        let (line, scope) = (cache.cluster.landmarks.line(), &cache.scope);
        // The default, spelt out so that a log of requests tells a cache's list from any other.
        let query = [&*scope.selectors(), &[("resourceVersion", "")]].concat();
        cache.store.borrow_mut().start_list();
        let mut pages = cache.cluster.pages(scope.kind, &scope.namespace, &query).starting_with(scope.page_size);
        let mut position = String::new();
        while let Some(page) = pages.next().await? {
            page.items.into_iter().for_each(|object| cache.update(false, |store| store.list_item(object)));
            position = page.metadata.resource_version;
        }
        if position.is_empty() {
            return Err(Error::Undecodable(cache.cluster.side));
        }
        cache.distrusted.set(false);
        cache.watched_since.set(Some(Instant::now()));
        cache.finish_list();
        Ok(Self { cache, trail: Trail::new(line, position.parse().unwrap_or(0)), position })
    }

    async fn open(&self, after: &str) -> Result<Stretch<'a>, Error> {
        // Spread out, so that watches that started together do not all reconnect together.
        let (seconds, scope) = (rand::random_range(200..290), &self.cache.scope);
        let (end, duration) = (Instant::now() + Duration::from_secs(seconds), seconds.to_string());
        let query = [&*scope.selectors(), &[("resourceVersion", after), ("timeoutSeconds", &duration)]].concat();
        Ok(Stretch { events: self.cache.cluster.watch(scope.kind, &scope.namespace, &query).await?, end })
    }

    async fn follow(&mut self, mut opened: Option<Stretch<'a>>) -> Error {
        loop {
            if let Err(error) = self.follow_stretch(opened.take()).await {
                return error;
            }
        }
    }

    /// Succeeds if the server ends the watch when it was asked to. At any other time it may be going down.
    async fn follow_stretch(&mut self, opened: Option<Stretch<'a>>) -> Result<(), Error> {
        let Stretch { mut events, end } = match opened {
            Some(stretch) => stretch,
            None => Box::pin(self.open(&self.position)).await?,
        };
        let read = async {
            while let Some(event) = events.next().await? {
                self.take_in(event);
            }
            Ok::<(), Error>(())
        };
        timeout_at(end + LATE_END, read).await.unwrap_or(Ok(()))?;
        if (end..end + LATE_END).contains(&Instant::now()) {
            return Ok(());
        }
        let cause = transport::Error::Connection("a watch did not end when it was due".into());
        Err(Error::Unreachable(self.cache.cluster.side, cause))
    }

    fn take_in(&mut self, Event { r#type, object, digest }: Event) {
        let version = object.version;
        self.position = version_of(&object);
        match r#type {
            EventType::Added | EventType::Modified => self.cache.update(true, |store| store.watched(object)),
            EventType::Deleted => self.cache.update(true, |store| store.watched_deletion(object)),
            EventType::Bookmark | EventType::Error => {}
        }
        self.trail.pass(version, (r#type != EventType::Bookmark).then_some(digest));
    }

    /// A watch that goes on where the broken one stopped, if that is right.
    async fn recover(&mut self, mut error: Error, failures: &mut Failures) -> Option<Stretch<'a>> {
        for _ in 0..ATTEMPTS_TO_RESUME {
            let failed_at = Instant::now();
            failures.pause(self.cache, &error).await;
            if error.code().is_some_and(|code| code < 500 && code != 429) {
                break;
            }
            match self.resume(failed_at).await {
                Ok(resumed) => return resumed,
                Err(next) => error = next,
            }
        }
        None
    }

    /// A server that was restored from a backup accepts any version, so its acceptance proves nothing.
    async fn resume(&mut self, failed_at: Instant) -> Result<Option<Stretch<'a>>, Error> {
        let (cache, line) = (self.cache, self.cache.cluster.landmarks.line());
        let is_all_on_trail = || !cache.store.borrow().holds_answer_after(self.trail.end());
        let Some((landmark, voucher)) = self.trail.landmark().filter(|_| is_all_on_trail()) else { return Ok(None) };
        if !voucher.is_in_history(failed_at, async |lease| cache.cluster.lease_as_of(lease).await).await? {
            return Ok(None);
        }
        let mut stretch = self.open(&landmark.to_string()).await?;
        let replay = timeout(REPLAY_DEADLINE, tells_again(&mut stretch.events, &self.trail));
        if !replay.await.unwrap_or(Ok(false))? || !is_all_on_trail() {
            return Ok(None);
        }
        cache.store.borrow_mut().resume();
        self.position = self.trail.end().to_string();
        self.trail.join(line);
        Ok(Some(stretch))
    }
}

async fn tells_again(events: &mut Events<'_>, trail: &Trail) -> Result<bool, Error> {
    let mut expected = trail.digests().peekable();
    while expected.peek().is_some() {
        match events.next().await? {
            Some(event) if event.r#type == EventType::Bookmark || expected.next() == Some(event.digest) => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

fn version_of(object: &Object) -> String {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned {
        resource_version: String,
    }
    match object.version {
        0 => object.metadata::<Versioned>().resource_version,
        number => number.to_string(),
    }
}

struct Failures {
    backoff: Backoff,
    warned: Option<Instant>,
}

impl Failures {
    /// Reports the error, and waits before the next attempt.
    async fn pause(&mut self, cache: &Cache, error: &Error) {
        let (code, kind, namespace) = (error.code(), cache.scope.kind, &*cache.scope.namespace);
        if code == Some(403) && !cache.is_trusted() {
            cache.observer.forbidden();
        }
        let problem = match error.answer() {
            Some(it) => format!("the {} API server answered {}: {}", it.side, it.code, it.message.escape_debug()),
            None => error.to_string(),
        };
        // Hundreds of namespaced watches fail together; the cluster-wide ones speak for them.
        let notable = code != Some(410) && (namespace.is_empty() || code == Some(403));
        if notable && self.warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!(%kind, namespace, "{problem}; retrying");
        } else {
            tracing::debug!(%kind, namespace, "{problem}; retrying");
        }
        let longest = if matches!(code, Some(403 | 404)) { LONGEST_REFUSED_RETRY } else { LONGEST_RETRY };
        sleep(self.backoff.next(longest)).await;
    }
}
