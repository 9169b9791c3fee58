//! Relays one connection, over one upstream connection of its own, so that either's end is the other's.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::fault::Faults;
use super::{ApiRequest, Exchange, Fault};
use crate::kubeconfig::Kubeconfig;
use crate::runtime::{self, Task};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// What a stock API server allows on a connection.
const MAX_STREAMS: u32 = 100;
/// How long a silent connection stays open: longer than any test waits for its client to notice.
const SILENCE: Duration = Duration::from_secs(180);

pub struct Relay {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    upstream: String,
    faults: Arc<Faults>,
}

impl Relay {
    pub fn new(acceptor: TlsAcceptor, upstream: &Kubeconfig, faults: Arc<Faults>) -> Self {
        let mut tls = upstream.tls();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Self { acceptor, connector: Arc::new(tls).into(), upstream: upstream.address().to_owned(), faults }
    }

    pub async fn serve(self: Arc<Self>, client: TcpStream) -> Result<(), Error> {
        let server = TcpStream::connect(&self.upstream).await?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        let server = self.connector.connect(ServerName::from(server.peer_addr()?.ip()), server).await?;
        let (sender, upstream) = handshake(TokioExecutor::new(), TokioIo::new(server)).await?;
        let client = TokioIo::new(self.acceptor.accept(client).await?);
        let silence = Arc::new(Notify::new());
        let service = service_fn(|request| self.clone().forward(sender.clone(), silence.clone(), request));
        let mut builder = Builder::new(TokioExecutor::new());
        let mut downstream =
            std::pin::pin!(builder.max_concurrent_streams(MAX_STREAMS).serve_connection(client, service));
        tokio::select! {
            outcome = &mut downstream => outcome?,
            outcome = upstream => outcome?,
            // A connection that is not polled reads and writes nothing, not even the answer to a ping.
            () = silence.notified() => sleep(SILENCE).await,
        }
        Ok(())
    }

    async fn forward(
        self: Arc<Self>,
        mut sender: SendRequest<Full<Bytes>>,
        silence: Arc<Notify>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let meaning = ApiRequest::parse(&head.method, &head.uri);
        let body = body.collect().await?.to_bytes();
        let rule = self.faults.on_request(&meaning);
        if let Some(rule) = &rule {
            match rule.fault {
                Fault::Refuse(code) => return refusal(code),
                Fault::RefuseBare(code) => {
                    return Ok(Response::builder().status(code).body(whole("<h1>No</h1>".into()))?);
                }
                Fault::Delay(delay) => sleep(delay).await,
                Fault::Hold => rule.lifted().await,
                Fault::Expire => return Ok(Response::new(whole(expiry()))),
                // Of a parameter that comes twice, the server takes the first.
                Fault::StaleList(revision) => {
                    let past = format!("?resourceVersion={revision}&resourceVersionMatch=Exact&");
                    head.uri = head.uri.to_string().replacen('?', &past, 1).parse()?;
                }
                Fault::ShortPage => head.uri = head.uri.to_string().replacen('?', "?limit=2&", 1).parse()?,
                Fault::Silence => {
                    silence.notify_one();
                    sleep(SILENCE).await;
                    return Err("the connection is silent".into());
                }
                Fault::LoseReply | Fault::HoldReply | Fault::DelayEvents(_) | Fault::HoldEvents | Fault::CutWatch => {}
            }
        }
        let response = sender.send_request(Request::from_parts(head, Full::new(body.clone())));
        let observer = self.faults.observer.lock().clone().filter(|_| meaning.is_write());
        let response = match observer {
            None => response.await?,
            // In a task of its own, which outlives a client that is killed meanwhile.
            Some(observer) => {
                let (request, body) = (meaning.clone(), serde_json::from_slice(&body).unwrap_or_default());
                let observed = runtime::spawn(async move {
                    let response = response.await;
                    let code = response.as_ref().map_or(0, |response| response.status().as_u16());
                    observer(Exchange { request, body, code, answered: Instant::now().into() });
                    response
                });
                observed.await??
            }
        };
        match rule {
            Some(rule) if rule.fault == Fault::LoseReply => return Err("the reply is lost".into()),
            Some(rule) if rule.fault == Fault::HoldReply => rule.lifted().await,
            _ => {}
        }
        Ok(response.map(|body| if meaning.verb == "watch" { self.events(meaning, body) } else { body.boxed_unsync() }))
    }

    /// Reads ahead of the client, so that delays do not add up and the server sees no slow reader.
    fn events(self: Arc<Self>, watch: ApiRequest, mut body: Incoming) -> Body {
        let (sender, receiver) = unbounded_channel();
        let reader = Task::spawn(async move {
            while let Some(frame) = body.frame().await {
                let failed = frame.is_err();
                if sender.send((frame, Instant::now(), self.faults.on_events(&watch))).is_err() || failed {
                    break;
                }
            }
        });
        let frames = futures::stream::unfold((receiver, reader), |(mut receiver, reader)| async move {
            let (frame, arrived, rule) = receiver.recv().await?;
            if let Some(rule) = rule {
                match rule.fault {
                    Fault::DelayEvents(delay) => sleep_until(arrived + delay).await,
                    Fault::HoldEvents => rule.lifted().await,
                    Fault::CutWatch => return None,
                    _ => {}
                }
            }
            Some((frame, (receiver, reader)))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

fn refusal(code: u16) -> Result<Response<Body>, Error> {
    let reason = StatusCode::from_u16(code)?.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": "refused by the test's proxy",
    });
    let mut response = Response::builder().status(code).header("content-type", "application/json");
    if code == 429 {
        response = response.header("retry-after", "1");
    }
    Ok(response.body(whole(status.to_string()))?)
}

fn expiry() -> String {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": 410, "reason": "Expired", "message": "too old resource version",
    });
    format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n")
}

fn whole(text: String) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}
