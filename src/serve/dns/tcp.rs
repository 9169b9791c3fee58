//! DNS over TCP.

use std::{rc::Rc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tower::BoxError;

use super::framing::{read, write};
use super::handler::{Handler, Protocol};
use crate::serve::connections::{self, Connection};

pub(super) const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) async fn serve(listener: TcpListener, handler: &Rc<Handler>) {
    let converse = |stream, connection| converse(stream, connection, handler.clone());
    connections::serve("the DNS server", &[listener], MAX_CONNECTIONS, converse).await;
}

/// Answers one query after another, and hangs up on anything else.
async fn converse(mut stream: TcpStream, connection: Rc<Connection>, handler: Rc<Handler>) -> Result<(), BoxError> {
    // Without it a second response waits for the first one's acknowledgement.
    stream.set_nodelay(true)?;
    loop {
        let query = timeout(IDLE_TIMEOUT, read(&mut stream)).await??;
        let busy = connection.busy();
        let response = handler.respond(&query, Protocol::Tcp).await.ok_or("that is no query")?;
        drop(busy);
        timeout(IDLE_TIMEOUT, write(&mut stream, &response)).await??;
    }
}
