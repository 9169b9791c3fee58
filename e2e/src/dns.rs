//! A DNS client, an upstream server for the syncer to forward to, and CoreDNS to compare it with.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType, rdata};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinHandle;

use crate::backend::backend;
use crate::client::Client;
use crate::command::Command;
use crate::objects::unique;
use crate::wait::{ensure, eventually};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Asks one server.
#[derive(Clone, Copy, Debug)]
pub struct Resolver(pub SocketAddr);

impl Resolver {
    /// The server on port 53 of this address.
    pub fn at(address: &str) -> Self {
        Self(SocketAddr::new(address.parse().expect("an IP address"), 53))
    }

    /// One query over UDP, without EDNS.
    pub async fn udp(self, name: &str, kind: RecordType) -> Result<Message, String> {
        decode(async {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
            socket.connect(self.0).await?;
            socket.send(&query(name, kind)).await?;
            let mut bytes = Vec::with_capacity(4096);
            socket.recv_buf(&mut bytes).await.map(|_| bytes)
        })
        .await
    }

    /// One query over TCP.
    pub async fn tcp(self, name: &str, kind: RecordType) -> Result<Message, String> {
        decode(async {
            let (mut stream, query) = (TcpStream::connect(self.0).await?, query(name, kind));
            stream.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat()).await?;
            let mut bytes = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut bytes).await.map(|_| bytes)
        })
        .await
    }

    /// The sorted data of the answers, or the response code if it is an error.
    pub async fn lookup(self, name: &str, kind: RecordType) -> Result<Vec<String>, String> {
        let reply = self.udp(name, kind).await?;
        ensure(reply.response_code == ResponseCode::NoError, format!("{:?}", reply.response_code))?;
        let mut data: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
        data.sort();
        Ok(data)
    }

    /// Waits until [`Resolver::lookup`] gives `expected`. An empty list stands for NXDOMAIN.
    #[track_caller]
    pub fn wait(self, name: &str, kind: RecordType, expected: &[&str]) -> impl Future<Output = ()> {
        eventually(format!("{kind} {name} is {expected:?}"), async move || match self.lookup(name, kind).await {
            Ok(data) => ensure(!data.is_empty() && data == expected, format!("{data:?}")),
            Err(error) => ensure(expected.is_empty() && error == "NXDomain", error),
        })
    }
}

/// A query as it goes on the wire.
pub fn query(name: &str, kind: RecordType) -> Vec<u8> {
    let mut message = Message::new(rand::random(), MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(Name::from_ascii(name).expect("a name"), kind));
    message.to_vec().expect("a query encodes")
}

/// The name that a PTR query for this address asks about.
pub fn reverse(address: &str) -> String {
    Name::from(address.parse::<std::net::IpAddr>().expect("an IP address")).to_ascii()
}

async fn decode(exchange: impl Future<Output = std::io::Result<Vec<u8>>>) -> Result<Message, String> {
    let bytes = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "no reply")?;
    Message::from_vec(&bytes.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

/// A server on loopback that plays the super cluster's DNS, and knows every name.
pub struct Upstream {
    /// Where it listens.
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
    server: JoinHandle<()>,
}

impl Upstream {
    /// Its answer to every A query.
    pub const ADDRESS: &str = "192.0.2.1";
    /// Its answer to every PTR query.
    pub const POINTER: &str = "vault.operator.svc.cluster.local.";

    /// Starts it. It ends on drop.
    pub async fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.expect("a free port");
        let (address, asked) = (socket.local_addr().expect("an address"), Arc::<Mutex<Vec<_>>>::default());
        let log = asked.clone();
        let server = tokio::spawn(async move {
            let mut bytes = [0; 4096];
            while let Ok((length, client)) = socket.recv_from(&mut bytes).await {
                let mut reply = Message::from_vec(&bytes[..length]).expect("a well-formed query").into_response();
                let Query { name, query_type, .. } = reply.queries[0].clone();
                log.lock().push(name.to_ascii());
                let data = match query_type {
                    RecordType::A => Some(RData::A(Self::ADDRESS.parse().expect("an address"))),
                    RecordType::PTR => Some(RData::PTR(rdata::PTR(Self::POINTER.parse().expect("a name")))),
                    _ => None,
                };
                reply.add_answers(data.map(|data| Record::from_rdata(name, 60, data)));
                let _ = socket.send_to(&reply.to_vec().expect("a reply encodes"), client).await;
            }
        });
        Self { address, asked, server }
    }

    /// Every name that it has been asked about.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().clone()
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// A stock CoreDNS on a cluster's own objects, with further lines for its Corefile. It ends when the child is dropped.
pub fn start_coredns(cluster: &Client, upstream: SocketAddr, further: &str) -> (Resolver, tokio::process::Child) {
    let address = backend().new_host_address().expect("a network");
    let kubeconfig = cluster.kubeconfig().path().display();
    let corefile = format!(
        ".:53 {{\nbind {address}\nkubernetes cluster.local in-addr.arpa ip6.arpa {{\n\
         kubeconfig {kubeconfig}\npods insecure\n}}\nforward . {upstream} {{\nprefer_udp\n}}\n{further}}}\n"
    );
    let path = backend().directory().join(unique("Corefile"));
    std::fs::write(&path, corefile).expect("the lab's directory can be written");
    let mut command = Command::new("coredns").args(["-conf".as_ref(), path.as_os_str()]).into_inner();
    let log = std::fs::File::create(path.with_extension("log")).expect("the lab's directory can be written");
    (Resolver::at(&address), command.stdout(log).stderr(Stdio::null()).spawn().expect("CoreDNS starts"))
}
