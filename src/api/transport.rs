//! Carries requests to one API server: pooled HTTP/2, deadlines, a rate limit and rotating credentials.
//!
//! It never retries, and knows nothing of objects.

mod cork;
mod dial;
mod error;
mod limiter;
mod pool;
mod rotation;
mod session;
#[cfg(test)]
mod tests;
mod verb;
mod watch_body;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use parking_lot::RwLock;
use tokio::sync::Notify;

pub use self::error::Error;
use self::{limiter::Limiter, session::Session, watch_body::WatchBody};
use super::kubeconfig::{self, Source};

const DEADLINE: Duration = Duration::from_secs(30);
/// An API server gives up on a list after a minute, and its own answer says more than ours.
const LIST_DEADLINE: Duration = Duration::from_secs(65);
const MAX_BODY_BYTES: usize = 256 << 20;
/// A page of 500 objects of the largest size that etcd takes, as JSON.
const MAX_LIST_BYTES: usize = 1 << 30;

/// How fast requests may start.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Requests a second, sustained.
    pub qps: NonZeroU32,
    /// Requests at once, after a pause.
    pub burst: NonZeroU32,
}

/// Each lane has connections of its own, so that none waits for another's streams or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Reads and writes.
    Request,
    /// Watches.
    Watch,
    /// Leader election, whose callers skip [`Transport::admit`].
    Lease,
}

/// Told each request's Kubernetes verb and its status, which is 0 if there was no answer.
pub type Observer = Arc<dyn Fn(&'static str, u16) + Send + Sync>;

/// The way to one API server. Clones share connections and the rate limit.
#[derive(Clone)]
pub struct Transport {
    shared: Arc<Shared>,
    /// One for all watches, since each has a task and a buffer.
    watch_client: kube::Client,
}

struct Shared {
    session: RwLock<Arc<Session>>,
    limiter: Limiter,
    observer: Observer,
    /// Signalled on a 401, which may mean that newer credentials are to be had.
    rejected: Arc<Notify>,
    /// Signalled to every watch when the server's URL changes.
    moved: Arc<Notify>,
}

impl Transport {
    /// Loads the credentials, and follows their rotation from now on. Connects to nothing yet.
    pub async fn open(source: Source, limits: Limits, observer: Observer) -> Result<Self, kubeconfig::Error> {
        let (settings, access) = rotation::load(&source).await?;
        let shared = Arc::new(Shared {
            session: RwLock::new(Arc::new(Session::new(access))),
            limiter: Limiter::new(limits),
            observer,
            rejected: Arc::default(),
            moved: Arc::default(),
        });
        tokio::spawn(rotation::follow(Arc::downgrade(&shared), shared.rejected.clone(), source, settings));
        let for_watches = shared.clone();
        let service = tower::service_fn(move |request| for_watches.clone().list_or_watch(request));
        let watch_client = kube::Client::new(service, shared.session().namespace());
        Ok(Self { shared, watch_client })
    }

    /// Waits until the rate limit allows one more request. First come, first served.
    pub async fn admit(&self) {
        self.shared.limiter.admit().await;
    }

    /// Sends a request whose URI is a path and query, and reads the whole answer, within 30 s.
    /// The caller has been [admitted](Self::admit).
    pub async fn send(&self, lane: Lane, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        self.shared.exchange(lane, request, DEADLINE, MAX_BODY_BYTES).await
    }

    /// A client for `kube_runtime::watcher`. Every request but those for Leases waits for the rate limit.
    /// A failure to get an answer is a `kube::Error::Service` that holds an [`Error`].
    pub fn watch_client(&self) -> kube::Client {
        self.watch_client.clone()
    }

    /// Sends a request on an HTTP/1.1 connection of its own, which may be upgraded. There is no deadline.
    pub async fn relay(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let verb = verb::of(&request);
        self.shared.observe(verb, self.shared.session().send_alone(request).await)
    }

    /// The server's URL.
    pub fn server(&self) -> Uri {
        self.shared.session().server().clone()
    }

    /// The context's namespace, or the pod's own.
    pub fn namespace(&self) -> String {
        self.shared.session().namespace().to_owned()
    }
}

impl Shared {
    fn session(&self) -> Arc<Session> {
        self.session.read().clone()
    }

    async fn list_or_watch(
        self: Arc<Self>,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Either<Full<Bytes>, WatchBody>>, Error> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await.map_err(Error::caused_by)?);
        if !request.uri().path().starts_with("/apis/coordination.k8s.io/") {
            self.limiter.admit().await;
        }
        if verb::of(&request) == "watch" {
            let moved = Box::pin(self.moved.clone().notified_owned());
            let answer = within(DEADLINE, self.session().send(Lane::Watch, request)).await;
            Ok(self.observe("watch", answer)?.map(|events| Either::Right(WatchBody { events, moved })))
        } else {
            let answer = self.exchange(Lane::Request, request, LIST_DEADLINE, MAX_LIST_BYTES).await?;
            Ok(answer.map(|body| Either::Left(Full::new(body))))
        }
    }

    async fn exchange(
        &self,
        lane: Lane,
        request: Request<Bytes>,
        deadline: Duration,
        max_bytes: usize,
    ) -> Result<Response<Bytes>, Error> {
        let verb = verb::of(&request);
        let answer = within(deadline, async {
            let (head, body) = self.session().send(lane, request).await?.into_parts();
            let body = Limited::new(body, max_bytes).collect().await.map_err(Error::caused_by)?;
            Ok(Response::from_parts(head, body.to_bytes()))
        });
        self.observe(verb, answer.await)
    }

    fn observe<B>(&self, verb: &'static str, answer: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        let status = answer.as_ref().ok().map(Response::status);
        if status == Some(StatusCode::UNAUTHORIZED) {
            self.rejected.notify_one();
        }
        (self.observer)(verb, status.map_or(0, |status| status.as_u16()));
        answer
    }
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(deadline, work).await.unwrap_or_else(|_| Err(Error::Deadline(deadline)))
}
