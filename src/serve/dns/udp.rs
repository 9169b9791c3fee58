//! DNS over UDP.

use std::io;

use futures::{TryStreamExt, stream};
use hickory_proto::{
    op::{Header, Message, MessageType, ResponseCode},
    serialize::binary::BinDecodable,
};
use tracing::debug;

use super::{
    forward::MAX_WAITING,
    handler::{Handler, Protocol},
    socket::{ReturnPath, Socket},
};

const MAX_QUERY_BYTES: usize = 4096;
/// More than may wait for an upstream, so that the tenant's names are answered meanwhile.
const QUERIES_AT_ONCE: usize = 2 * MAX_WAITING;

/// Ends only if the socket fails for good.
pub(super) async fn serve(socket: &Socket, handler: &Handler) -> io::Result<()> {
    let queries = stream::try_unfold((), |()| async { receive(socket).await.map(|query| Some((query, ()))) });
    let answer = async |(query, path): (Vec<u8>, ReturnPath)| {
        if let Some(response) = handler.respond(&query, Protocol::Udp).await.or_else(|| format_error(&query))
            && let Err(error) = socket.reply(&response, &path).await
        {
            debug!(%error, client = %path.client, "cannot send a DNS response");
        }
        Ok(())
    };
    queries.try_for_each_concurrent(QUERIES_AT_ONCE, answer).await
}

async fn receive(socket: &Socket) -> io::Result<(Vec<u8>, ReturnPath)> {
    let mut buffer = [0; MAX_QUERY_BYTES];
    loop {
        match socket.receive(&mut buffer).await {
            // A reply to the unspecified address would go to this machine.
            Ok((_, path)) if path.client.ip().to_canonical().is_unspecified() => {}
            Ok((length, path)) => return Ok((buffer[..length].to_vec(), path)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotConnected | io::ErrorKind::ConnectionAborted) => {
                return Err(error);
            }
            Err(error) => debug!(%error, "cannot receive a DNS query"),
        }
    }
}

/// Only a query gets one, or two servers could answer each other for ever.
fn format_error(bytes: &[u8]) -> Option<Vec<u8>> {
    let asked = Header::from_bytes(bytes).ok().filter(|header| header.message_type == MessageType::Query)?;
    Message::error_msg(asked.id, asked.op_code, ResponseCode::FormErr).to_vec().ok()
}
