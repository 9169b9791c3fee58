//! `/healthz`, `/readyz` and `/metrics`, over plain HTTP.

mod metrics;

use crate::api::kubeconfig::Side;
use crate::api::transport::Observer;
use crate::sync::Syncer;
use crate::translate::names::TenantName;
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// With one more, the oldest is closed: idle callers must not be able to fail a probe.
const MOST_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
/// One super namespace that cannot be read must not keep DNS from all the others.
const LONGEST_WAIT_FOR_COPIES: Duration = Duration::from_secs(60);

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the process shows of itself, from before it has reached any server.
pub struct Monitor {
    /// As far as the flags tell.
    tenant: Option<TenantName>,
    requests: metrics::Requests,
    syncer: OnceLock<Arc<Syncer>>,
    phase: Mutex<Phase>,
}

#[derive(Clone, Copy)]
enum Phase {
    Starting,
    /// All but the copies have been listed, at the latest by this time.
    Listed(Instant),
    /// It stays ready: in an outage its DNS answers are the only ones there are.
    Ready,
    Stopping,
}

impl Monitor {
    pub fn new(tenant: Option<TenantName>) -> Arc<Self> {
        let (requests, phase) = (metrics::Requests::default(), Mutex::new(Phase::Starting));
        Arc::new(Self { tenant, requests, syncer: OnceLock::new(), phase })
    }

    /// Counts the requests to one cluster.
    pub fn observer(&self, side: Side) -> Observer {
        metrics::observer(&self.requests, side)
    }

    /// The syncer's servers are listening.
    pub fn attach(&self, syncer: &Arc<Syncer>) {
        self.syncer.get_or_init(|| syncer.clone());
    }

    /// Fails `/readyz` from now on.
    pub fn stopping(&self) {
        *self.phase.lock() = Phase::Stopping;
    }

    /// Answers until dropped, one request to a connection.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let (mut connections, mut by_age) = (JoinSet::new(), std::collections::VecDeque::new());
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Most likely out of file descriptors.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let monitor = self.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(monitor.answer(request.uri().path())))
            });
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
            while connections.try_join_next().is_some() {}
            by_age.push_back(connections.spawn(timeout(CONNECTION_DEADLINE, connection)));
            by_age.retain(|task| !task.is_finished());
            if by_age.len() > MOST_CONNECTIONS {
                by_age.pop_front().into_iter().for_each(|oldest| oldest.abort());
            }
        }
    }

    fn answer(&self, path: &str) -> Response<Full<Bytes>> {
        let (status, media, body) = match path {
            "/healthz" => (StatusCode::OK, TEXT, "ok\n".into()),
            "/readyz" => match self.readiness() {
                Ok(()) => (StatusCode::OK, TEXT, "ok\n".into()),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n"),
            },
            "/metrics" => {
                let syncer = self.syncer.get().map(|syncer| &**syncer);
                let tenant = syncer.map(|syncer| &syncer.rules.tenant).or(self.tenant.as_ref());
                (StatusCode::OK, OPEN_METRICS, metrics::render(tenant, &self.requests, syncer))
            }
            _ => (StatusCode::NOT_FOUND, TEXT, "try /healthz, /readyz or /metrics\n".into()),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media));
        response
    }

    fn readiness(&self) -> Result<(), String> {
        let mut phase = self.phase.lock();
        let missing = match (*phase, self.syncer.get()) {
            (Phase::Stopping, _) => return Err("shutting down".into()),
            (Phase::Ready, _) => return Ok(()),
            (_, None) => metrics::silent_servers(&self.requests),
            (Phase::Starting, Some(syncer)) if !syncer.unlisted().is_empty() => syncer.unlisted(),
            (Phase::Starting, Some(syncer)) => {
                *phase = Phase::Listed(Instant::now());
                syncer.unlisted_copies()
            }
            (Phase::Listed(at), Some(syncer)) if at.elapsed() < LONGEST_WAIT_FOR_COPIES => syncer.unlisted_copies(),
            (Phase::Listed(_), Some(_)) => Vec::new(),
        };
        match missing.is_empty() {
            true if self.syncer.get().is_none() => Err("waiting for the start-up checks".into()),
            true => {
                *phase = Phase::Ready;
                Ok(())
            }
            false => Err(format!("waiting for {}", missing.join(", "))),
        }
    }
}
