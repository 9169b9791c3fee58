//! DNS over UDP.

use std::{io, rc::Rc};

use hickory_proto::{
    op::{Header, Message, MessageType, ResponseCode},
    serialize::binary::BinDecodable,
};
use tokio::task::JoinSet;
use tracing::debug;

use super::{
    handler::{Handler, Protocol, Request},
    socket::{ReturnPath, Socket},
};

const MAX_QUERY_BYTES: usize = 4096;

/// Ends only if the socket fails for good.
pub(super) async fn serve(socket: Socket, handler: Handler) -> io::Error {
    let (socket, mut forwarded, mut buffer) = (Rc::new(socket), JoinSet::new(), vec![0; MAX_QUERY_BYTES]);
    loop {
        let (query, path) = match socket.receive(&mut buffer).await {
            // A reply to the unspecified address would go to this machine.
            Ok((_, path)) if path.client.ip().to_canonical().is_unspecified() => continue,
            Ok((length, path)) => (&buffer[..length], path),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotConnected | io::ErrorKind::ConnectionAborted) => {
                return error;
            }
            Err(error) => {
                debug!(%error, "cannot receive a DNS query");
                continue;
            }
        };
        match Request::read(query, Protocol::Udp).map(|request| handler.respond(request)) {
            Some(Ok(response)) => reply(&socket, &response, &path).await,
            Some(Err(pending)) => {
                while forwarded.try_join_next().is_some() {}
                let (socket, handler) = (socket.clone(), handler.clone());
                forwarded.spawn_local(async move { reply(&socket, &handler.forward(pending).await, &path).await });
            }
            None => {
                if let Some(response) = format_error(query) {
                    reply(&socket, &response, &path).await;
                }
            }
        }
    }
}

async fn reply(socket: &Socket, response: &[u8], path: &ReturnPath) {
    if let Err(error) = socket.reply(response, path).await {
        debug!(%error, client = %path.client, "cannot send a DNS response");
    }
}

/// Only a query gets one, or two servers could answer each other for ever.
fn format_error(bytes: &[u8]) -> Option<Vec<u8>> {
    let asked = Header::from_bytes(bytes).ok().filter(|header| header.message_type == MessageType::Query)?;
    Message::error_msg(asked.id, asked.op_code, ResponseCode::FormErr).to_vec().ok()
}
