//! DNS over TCP.

use std::{convert::Infallible, io, rc::Rc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tracing::debug;

use super::{
    framing::{read, write},
    handler::{Handler, Protocol, Request},
};
use crate::serve::places::{Place, Places};

pub(super) const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, handler: Handler) -> Infallible {
    let (mut connections, places) = (JoinSet::new(), Places::new(MAX_CONNECTIONS));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let (place, handler) = (places.take().await, handler.clone());
                while connections.try_join_next().is_some() {}
                connections.spawn_local(async move { place.occupy(converse(stream, &handler, &place)).await });
            }
            Err(error) => {
                debug!(%error, "cannot accept a DNS connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Answers one query after another, and hangs up on anything else.
async fn converse(mut stream: TcpStream, handler: &Handler, place: &Rc<Place>) -> io::Result<()> {
    // Without it a second response waits for the first one's acknowledgement.
    stream.set_nodelay(true)?;
    while let Some(request) = Request::read(&timeout(IDLE_TIMEOUT, read(&mut stream)).await??, Protocol::Tcp) {
        let busy = place.busy();
        let response = match handler.respond(request) {
            Ok(response) => response,
            Err(pending) => handler.forward(pending).await,
        };
        drop(busy);
        timeout(IDLE_TIMEOUT, write(&mut stream, &response)).await??;
    }
    Ok(())
}
