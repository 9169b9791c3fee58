//! DNS over TCP. hickory's own listener takes any number of connections, and spins once files run out.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use futures::StreamExt;
use hickory_proto::op::MessageType;
use hickory_server::{
    net::{runtime::iocompat::AsyncIoTokioAsStd, tcp::TcpStream as Messages, xfer::Protocol},
    server::{Request, ResponseHandle, TimeoutStream},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tracing::debug;

use super::handler::Handler;

pub(super) const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, handler: Handler) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, client)) => {
                    connections.spawn(converse(stream, client, handler.clone()));
                }
                Err(error) => {
                    debug!(%error, "cannot accept a DNS connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

/// Answers one query after another, and hangs up on anything else.
async fn converse(stream: TcpStream, client: SocketAddr, handler: Handler) {
    // Without it a second response waits for the first one's acknowledgement, which is only slower.
    let _ = stream.set_nodelay(true);
    let (messages, outbox) = Messages::from_stream(AsyncIoTokioAsStd(stream), client);
    let mut messages = TimeoutStream::new(messages, IDLE_TIMEOUT);
    while let Some(Ok(message)) = messages.next().await {
        match Request::from_bytes(message.into_parts().0, client, Protocol::Tcp) {
            Ok(request) if request.metadata.message_type == MessageType::Query => {
                handler.respond(&request, ResponseHandle::new(client, outbox.clone(), Protocol::Tcp)).await;
            }
            _ => return,
        }
    }
}
