//! Takes connections, and hands their requests on.

use std::{cell::OnceCell, convert::Infallible, net::SocketAddr, rc::Rc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    task::spawn_local,
    time,
};
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tracing::{debug, warn};

use super::tls::{Acceptor, Error};
use crate::serve::places::{Place, Places};

/// Bounds the memory and file descriptors that callers can take from syncing.
const MAX_CONNECTIONS: usize = 1024;
/// For the TLS handshake, and for a request's head.
const GREETING_DEADLINE: Duration = Duration::from_secs(20);
/// Streams have no idle timeout, so only TCP can tell that a caller has vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub type Body = Either<Full<Bytes>, Incoming>;

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The other end of a connection.
pub struct Caller {
    /// The handshake has shown that it holds the key of the first certificate, and no more.
    pub chain: Vec<CertificateDer<'static>>,
    pub tasks: Tasks,
}

pub trait Handler: 'static {
    async fn handle(&self, request: Request<Incoming>, caller: &Caller) -> Response<Body>;
}

/// A bound server that does not answer yet.
pub struct Server {
    listeners: Vec<TcpListener>,
    acceptor: Rc<Acceptor>,
}

impl Server {
    pub async fn bind(addresses: &[SocketAddr], acceptor: Acceptor) -> Result<Self, Error> {
        let mut listeners = Vec::new();
        for address in addresses {
            listeners.push(TcpListener::bind(address).await.map_err(|error| Error::Bind(*address, error))?);
        }
        Ok(Self { listeners, acceptor: Rc::new(acceptor) })
    }

    /// Serves until `stop`, which also ends the open streams.
    pub async fn run(self, handler: impl Handler, stop: CancellationToken) {
        let (handler, places) = (Rc::new(handler), Places::new(MAX_CONNECTIONS));
        let accepting = self.listeners.iter().map(|listener| self.accept(listener, &handler, &places, &stop));
        stop.run_until_cancelled(join_all(accepting)).await;
    }

    async fn accept(
        &self,
        listener: &TcpListener,
        handler: &Rc<impl Handler>,
        places: &Rc<Places>,
        stop: &CancellationToken,
    ) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let place = places.take().await;
                    let tasks = Tasks { stop: stop.clone(), place: place.clone() };
                    let connection = serve(socket, self.acceptor.clone(), handler.clone(), tasks);
                    spawn_local(stop.clone().run_until_cancelled_owned(async move {
                        if let Some(Err(error)) = place.occupy(connection).await {
                            debug!(%peer, "a connection to the kubelet API ended: {error}");
                        }
                    }));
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

/// Starts the tasks of one connection's streams. They end with the server, and keep the connection busy until then.
#[derive(Clone)]
pub struct Tasks {
    stop: CancellationToken,
    place: Rc<Place>,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let (stop, busy) = (self.stop.clone(), self.place.busy());
        spawn_local(async move {
            stop.run_until_cancelled(task).await;
            drop(busy);
        });
    }
}

async fn serve(
    socket: TcpStream,
    acceptor: Rc<Acceptor>,
    handler: Rc<impl Handler>,
    tasks: Tasks,
) -> Result<(), BoxError> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    let stream = time::timeout(GREETING_DEADLINE, acceptor.accept(socket)).await??;
    let caller = Caller { chain: stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec(), tasks };
    let streaming = OnceCell::new();
    let service = service_fn(|request| async {
        let busy = caller.tasks.place.busy();
        let response = handler.handle(request, &caller).await;
        // A log that is followed may be silent for days.
        if matches!(response.body(), Either::Right(_)) {
            streaming.get_or_init(|| busy);
        }
        Ok::<_, Infallible>(response)
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_DEADLINE)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?;
    Ok(())
}
