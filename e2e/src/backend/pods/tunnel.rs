//! A port-forward with one WebSocket for each connection.
//!
//! `kubectl port-forward` ends, with all its connections, as soon as one of them is refused or reset. That would turn
//! each fault into a fault of every client.

use std::io::{Error, Result};
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::kubeconfig::Kubeconfig;
use crate::runtime::Task;

const BINARY_FRAME: u8 = 0x82;
const CLOSING_FRAME: u8 = 0x88;
const MASKED: u8 = 0x80;
const DATA_CHANNEL: u8 = 0;

/// A port on loopback that leads to a pod's port, until it is dropped.
pub struct Tunnel {
    pub address: SocketAddr,
    _server: Task,
}

impl Tunnel {
    pub fn open(cluster: &Kubeconfig, namespace: &str, pod: &str, port: u16) -> Self {
        let server = cluster.address().to_owned();
        let request = format!(
            "GET /api/v1/namespaces/{namespace}/pods/{pod}/portforward?ports={port} HTTP/1.1\r\nHost: {server}\r\n\
             Connection: Upgrade\r\nUpgrade: websocket\r\nOrigin: http://localhost\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: v4.channel.k8s.io\r\n\r\n"
        );
        let route = Arc::new(Route { tls: Arc::new(cluster.tls()).into(), server, request });
        let (server, address) = Task::serve(move |client| route.clone().carry(client));
        Self { address, _server: server }
    }
}

struct Route {
    tls: TlsConnector,
    server: String,
    request: String,
}

impl Route {
    async fn carry(self: Arc<Self>, mut client: TcpStream) -> Result<()> {
        let socket = self.connect().await.inspect_err(|error| eprintln!("no port-forward: {error}"))?;
        client.set_nodelay(true)?;
        let ((from_client, to_client), (from_pod, to_pod)) = (client.split(), tokio::io::split(socket));
        // The protocol has no half-close.
        tokio::select! {
            outcome = wrap(from_client, to_pod) => outcome,
            outcome = unwrap(from_pod, to_client) => outcome,
        }
    }

    async fn connect(&self) -> Result<impl AsyncRead + AsyncWrite + use<>> {
        let socket = TcpStream::connect(&self.server).await?;
        socket.set_nodelay(true)?;
        let host = self.server.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let host = ServerName::try_from(host.to_owned()).map_err(Error::other)?;
        let mut socket = BufReader::new(self.tls.connect(host, socket).await?);
        socket.write_all(self.request.as_bytes()).await?;
        socket.flush().await?;
        let mut head = String::new();
        while socket.read_line(&mut head).await? > "\r\n".len() {}
        if head.starts_with("HTTP/1.1 101") { Ok(socket) } else { Err(Error::other(head)) }
    }
}

/// Sends bytes as messages of the data channel.
async fn wrap(mut plain: impl AsyncRead + Unpin, mut frames: impl AsyncWrite + Unpin) -> Result<()> {
    let mut buffer = vec![0; 32 * 1024];
    loop {
        let count = plain.read(&mut buffer).await?;
        let length = match count + 1 {
            1 => return Ok(()),
            short @ ..126 => vec![MASKED | short as u8],
            long => [&[MASKED | 126][..], &(long as u16).to_be_bytes()].concat(),
        };
        // A mask of zeros changes nothing.
        frames.write_all(&[&[BINARY_FRAME], &length[..], &[0; 4], &[DATA_CHANNEL], &buffer[..count]].concat()).await?;
        frames.flush().await?;
    }
}

/// Passes on what the data channel says, but for its first message, which only names the port.
async fn unwrap(mut frames: impl AsyncRead + Unpin, mut plain: impl AsyncWrite + Unpin) -> Result<()> {
    let mut port_was_named = false;
    loop {
        let kind = frames.read_u8().await?;
        let length = match frames.read_u8().await? {
            126 => frames.read_u16().await?.into(),
            127 => frames.read_u64().await? as usize,
            short => short.into(),
        };
        let mut message = vec![0; length];
        frames.read_exact(&mut message).await?;
        match (kind, &message[..]) {
            (CLOSING_FRAME, _) => return Ok(()),
            (BINARY_FRAME, [DATA_CHANNEL, data @ ..]) if port_was_named => plain.write_all(data).await?,
            (BINARY_FRAME, [DATA_CHANNEL, ..]) => port_was_named = true,
            _ => {}
        }
    }
}
