//! The part of a kubelet's API that an API server calls: logs, exec, attach and port-forward.
//!
//! Each request is authenticated and authorised in the tenant, checked to name one of the tenant's copies,
//! written anew for the super cluster's API server, and from then on relayed as bytes.

mod auth;
mod client;
mod client_ca;
mod handler;
mod refusal;
mod relay;
mod route;
mod tls;

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time,
};
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tracing::{debug, warn};

use self::{handler::Handler, tls::Acceptor};
use crate::api::transport::Transport;

/// Bounds the memory and file descriptors that callers can take from syncing. More wait to be accepted.
const MAX_CONNECTIONS: usize = 1024;
/// For the TLS handshake, and for a request's head.
const GREETING_DEADLINE: Duration = Duration::from_secs(20);
/// Streams have no idle timeout, so only TCP can tell that a caller has vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Where and as whom to serve.
#[derive(Clone, Debug)]
pub struct Options {
    /// The address to bind.
    pub listen: SocketAddr,
    /// The address in a self-signed certificate.
    pub advertise: IpAddr,
    /// A PEM certificate chain to serve instead.
    pub cert: Option<PathBuf>,
    /// Its PEM key.
    pub key: Option<PathBuf>,
}

/// Where the tenant's pods are copied to.
pub trait Pods: Send + Sync {
    /// The super namespace of a tenant namespace.
    fn super_namespace(&self, tenant_namespace: &str) -> String;
    /// Whether a pod of the super cluster is marked as this tenant's copy of its pod `name`.
    fn is_copy(&self, live_super_pod: &Value, name: &str) -> bool;
}

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The port is taken, or not ours to take.
    #[error("cannot serve the kubelet API on {0}: {1}; choose another --kubelet-port")]
    Bind(SocketAddr, io::Error),
    /// A certificate came without its key, or the reverse.
    #[error("--kubelet-cert and --kubelet-key go together; give both, or neither for a self-signed certificate")]
    HalfAPair,
    /// The flag, its file, and what is wrong with it.
    #[error("{0} {1:?} {2}")]
    File(&'static str, PathBuf, String),
    /// The TLS library failed.
    #[error("cannot set up TLS for the kubelet API: {0}")]
    Tls(BoxError),
}

/// A bound server that does not answer yet.
pub struct Server {
    listener: TcpListener,
    acceptor: Arc<Acceptor>,
    handler: Arc<Handler>,
}

/// Loads or makes the serving certificate and takes the port. Neither API server need be up.
pub async fn bind(options: Options, tenant: Transport, host: Transport, pods: Arc<dyn Pods>) -> Result<Server, Error> {
    let acceptor = Arc::new(Acceptor::new(&options).await?);
    let listener = TcpListener::bind(options.listen).await.map_err(|error| Error::Bind(options.listen, error))?;
    Ok(Server { listener, acceptor, handler: Arc::new(Handler::new(tenant, host, pods)) })
}

/// Reads the serving certificate, and listens nowhere.
pub async fn check(options: &Options) -> Result<(), Error> {
    Acceptor::new(options).await.map(drop)
}

impl Server {
    /// Serves until `stop`, which also ends the open streams.
    pub async fn run(self, stop: CancellationToken) {
        stop.run_until_cancelled(self.accept(&stop)).await;
    }

    async fn accept(&self, stop: &CancellationToken) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match self.listener.accept().await {
                Ok((socket, peer)) => {
                    let tasks = Tasks { stop: stop.clone(), slot: Arc::new(slot) };
                    let connection = serve(socket, self.acceptor.clone(), self.handler.clone(), tasks.clone());
                    tasks.spawn(async move {
                        if let Err(error) = connection.await {
                            debug!(%peer, "a connection to the kubelet API ended: {error}");
                        }
                    });
                }
                Err(error) => {
                    warn!("the kubelet API cannot accept a connection: {error}");
                    // Most likely out of file descriptors, which trying again at once does not mend.
                    time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

/// Starts the tasks of one connection. They end with the server, and hold the connection's slot until then.
#[derive(Clone)]
struct Tasks {
    stop: CancellationToken,
    slot: Arc<OwnedSemaphorePermit>,
}

impl Tasks {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let Self { stop, slot } = self.clone();
        tokio::spawn(async move {
            stop.run_until_cancelled(task).await;
            drop(slot);
        });
    }
}

async fn serve(
    socket: TcpStream,
    acceptor: Arc<Acceptor>,
    handler: Arc<Handler>,
    tasks: Tasks,
) -> Result<(), BoxError> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    let stream = time::timeout(GREETING_DEADLINE, acceptor.accept(socket)).await??;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    let service = service_fn(|request| async { Ok::<_, Infallible>(handler.handle(request, &chain, &tasks).await) });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_DEADLINE)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?;
    Ok(())
}
