//! Opens one connection: TCP, a proxy if there is one, TLS, then HTTP.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};

use super::{Error, cork::Cork, within};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A silent connection is given up after these two together.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(10);
/// What kube-apiserver allows on a connection.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) type Http1 = http1::SendRequest<Full<Bytes>>;

/// A clone is kept for as long as each stream is open, which is how streams are counted.
#[derive(Clone)]
pub(super) struct Http2 {
    pub(super) sender: http2::SendRequest<Full<Bytes>>,
    max_streams: Arc<AtomicUsize>,
}

impl Http2 {
    /// The clones beyond the pool's own and the connection task's.
    pub(super) fn open_streams(&self) -> usize {
        Arc::strong_count(&self.max_streams).saturating_sub(2)
    }

    pub(super) fn has_room(&self) -> bool {
        self.open_streams() < self.max_streams.load(Relaxed).clamp(1, MAX_STREAMS)
    }
}

pub(super) enum Connection {
    Http1(Http1),
    Http2(Http2),
}

pub(super) struct Dialer {
    server: Uri,
    proxy: Option<Uri>,
    tls: Option<Tls>,
}

struct Tls {
    name: ServerName<'static>,
    http1_only: Arc<ClientConfig>,
    either: Arc<ClientConfig>,
}

impl Dialer {
    pub(super) fn new(server: &Uri, proxy: Option<Uri>, tls: Option<(ServerName<'static>, ClientConfig)>) -> Self {
        let tls = tls.map(|(name, config)| {
            let offering = |protocols: &[&str]| {
                let mut config = config.clone();
                config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
                Arc::new(config)
            };
            Tls { name, http1_only: offering(&["http/1.1"]), either: offering(&["h2", "http/1.1"]) }
        });
        Self { server: server.clone(), proxy, tls }
    }

    /// HTTP/2 if the server offers it. Boxed, or its size would be part of every request's future.
    pub(super) async fn connect(&self) -> Result<Connection, Error> {
        Box::pin(within(CONNECT_DEADLINE, async {
            match self.stream(|tls| &tls.either).await.map_err(Error::caused_by)? {
                (stream, true) => start_http2(stream).await.map(Connection::Http2),
                (stream, false) => start_http1(stream).await.map(Connection::Http1),
            }
        }))
        .await
    }

    pub(super) async fn connect_http1(&self) -> Result<Http1, Error> {
        Box::pin(within(CONNECT_DEADLINE, async {
            start_http1(self.stream(|tls| &tls.http1_only).await.map_err(Error::caused_by)?.0).await
        }))
        .await
    }

    /// A stream to the server, and whether it speaks HTTP/2.
    async fn stream(&self, config: fn(&Tls) -> &Arc<ClientConfig>) -> Result<(Box<dyn Stream>, bool), BoxError> {
        let stream = match &self.proxy {
            Some(proxy) => self.through(proxy).await?,
            None => Box::new(tcp().oneshot(self.server.clone()).await?.into_inner()),
        };
        let Some(tls) = &self.tls else { return Ok((stream, false)) };
        let stream = TlsConnector::from(config(tls).clone()).connect(tls.name.clone(), stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_http2))
    }

    async fn through(&self, proxy: &Uri) -> Result<Box<dyn Stream>, BoxError> {
        let (address, server, login) = (with_port(proxy)?, with_port(&self.server)?, login(proxy));
        match proxy.scheme_str() {
            Some("http") => Ok(Box::new(tunnel(address, tcp(), login)?.oneshot(server).await?.into_inner())),
            Some("https") => {
                // As in Go, the cluster's authority vouches for the proxy too.
                let tls = self.tls.as_ref().ok_or("an https proxy needs an https server")?;
                let connector = HttpsConnector::from((tcp(), tls.http1_only.clone()));
                Ok(Box::new(TokioIo::new(tunnel(address, connector, login)?.oneshot(server).await?)))
            }
            _ => {
                let mut socks = SocksV5::new(address, tcp());
                if let Some((user, password)) = login {
                    socks = socks.with_auth(user, password);
                }
                Ok(Box::new(socks.oneshot(server).await?.into_inner()))
            }
        }
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // Divided among a name's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    // HTTP/1.1 has no pings.
    tcp.set_keepalive(Some(PING_INTERVAL));
    tcp.set_keepalive_interval(Some(PING_DEADLINE / 2));
    tcp.set_keepalive_retries(Some(2));
    tcp
}

fn tunnel<C>(proxy: Uri, connector: C, login: Option<(String, String)>) -> Result<Tunnel<C>, BoxError> {
    let tunnel = Tunnel::new(proxy, connector);
    let Some((user, password)) = login else { return Ok(tunnel) };
    Ok(tunnel.with_auth(HeaderValue::try_from(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))?))
}

fn login(url: &Uri) -> Option<(String, String)> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

/// The scheme, host and port alone.
fn with_port(url: &Uri) -> Result<Uri, BoxError> {
    let scheme = url.scheme_str().unwrap_or_default();
    let port = url.port_u16().unwrap_or(match scheme {
        "http" => 80,
        "https" => 443,
        _ => 1080,
    });
    Ok(format!("{scheme}://{}:{port}", url.host().unwrap_or_default()).parse()?)
}

async fn start_http1(stream: Box<dyn Stream>) -> Result<Http1, Error> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(Error::caused_by)?;
    // A connection's error reaches the requests on it.
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn start_http2(stream: Box<dyn Stream>) -> Result<Http2, Error> {
    let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_DEADLINE)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream, so that one that is not being read stalls no other.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .handshake(TokioIo::new(Cork::new(stream)))
        .await
        .map_err(Error::caused_by)?;
    let max_streams = Arc::new(AtomicUsize::new(MAX_STREAMS));
    let http2 = Http2 { sender, max_streams: max_streams.clone() };
    tokio::spawn(poll_fn(move |cx| {
        max_streams.store(connection.current_max_send_streams(), Relaxed);
        connection.poll_unpin(cx)
    }));
    Ok(http2)
}
