//! Asks the upstream servers about names that are not the tenant's.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use hickory_proto::{
    op::{Edns, Header, Message, MessageType, OpCode, Query},
    rr::{Name, RecordType},
    serialize::binary::BinDecodable,
};
use tokio::{
    net::{TcpStream, UdpSocket},
    sync::{OnceCell, Semaphore},
    time::timeout,
};
use tracing::debug;

use super::{framing, zone::Answer};

/// Short enough to try a second upstream within the five seconds that a client waits.
const PATIENCE: Duration = Duration::from_secs(2);
/// Each waiting query may hold a socket, and a dead upstream must not use up the process's files.
pub(super) const MAX_WAITING: usize = 256;
/// Some servers send more than they were told to.
const RECEIVE_BUFFER: usize = 4096;
/// The largest UDP message that is not fragmented on any common path.
pub(super) const MAX_UDP_PAYLOAD: u16 = 1232;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub name: Name,
    pub kind: RecordType,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
}

pub(super) struct Forwarder {
    upstreams: Vec<SocketAddr>,
    /// The upstream that answered last.
    preferred: Cell<usize>,
    waiting: Semaphore,
    in_flight: RefCell<HashMap<Question, Rc<OnceCell<Option<Answer>>>>>,
}

impl Forwarder {
    pub fn new(upstreams: Vec<SocketAddr>) -> Self {
        Self { upstreams, preferred: 0.into(), waiting: Semaphore::new(MAX_WAITING), in_flight: RefCell::default() }
    }

    /// `None` if no upstream answers, or too many queries wait already.
    ///
    /// Equal questions share one exchange. That also breaks loops: a question that an upstream sends
    /// back here waits for itself until it times out, and is not sent again.
    pub async fn ask(&self, question: &Question) -> Option<Answer> {
        let _place = self.waiting.try_acquire().ok()?;
        let shared = self.in_flight.borrow_mut().entry(question.clone()).or_default().clone();
        let exchange = async || {
            let answer = self.ask_each(question).await;
            self.in_flight.borrow_mut().remove(question);
            answer
        };
        shared.get_or_init(exchange).await.clone()
    }

    async fn ask_each(&self, question: &Question) -> Option<Answer> {
        let first = self.preferred.get();
        for (index, upstream) in self.upstreams.iter().enumerate().cycle().skip(first).take(self.upstreams.len()) {
            let exchanged = timeout(PATIENCE, exchange(*upstream, question)).await;
            match exchanged.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(Message { metadata, answers, authorities, additionals, .. }) => {
                    self.preferred.set(index);
                    let code = metadata.response_code;
                    return Some(Answer { code, authoritative: false, answers, authorities, additionals });
                }
                Err(error) => debug!(%upstream, %error, "no answer from a DNS upstream"),
            }
        }
        None
    }
}

async fn exchange(upstream: SocketAddr, question: &Question) -> io::Result<Message> {
    let mut query = Message::new(rand::random(), MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    query.metadata.checking_disabled = question.checking_disabled;
    query.add_query(Query::query(question.name.clone(), question.kind));
    query.edns.insert(Edns::new()).set_max_payload(MAX_UDP_PAYLOAD).set_dnssec_ok(question.dnssec_ok);
    let bytes = query.to_vec().map_err(io::Error::other)?;
    match over_udp(upstream, &query, &bytes).await? {
        Some(reply) => Ok(reply),
        None => over_tcp(upstream, &query, &bytes).await,
    }
}

/// `None` if the reply did not fit. A new socket has a new random port, which a forger has to guess.
async fn over_udp(upstream: SocketAddr, query: &Message, bytes: &[u8]) -> io::Result<Option<Message>> {
    let socket = match upstream {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    socket.connect(upstream).await?;
    socket.send(bytes).await?;
    let mut buffer = vec![0; RECEIVE_BUFFER];
    loop {
        let length = socket.recv(&mut buffer).await?;
        let received = &buffer[..length];
        // A truncated message may end within a record, so only its header can be read.
        let is_cut = |header: Header| header.id == query.id && (header.truncation || length == RECEIVE_BUFFER);
        if Header::from_bytes(received).is_ok_and(is_cut) {
            return Ok(None);
        }
        if let Some(reply) = reply_to(query, received) {
            return Ok(Some(reply));
        }
    }
}

async fn over_tcp(upstream: SocketAddr, query: &Message, bytes: &[u8]) -> io::Result<Message> {
    let mut stream = TcpStream::connect(upstream).await?;
    framing::write(&mut stream, bytes).await?;
    let reply = reply_to(query, &framing::read(&mut stream).await?);
    reply.ok_or_else(|| io::Error::other("the reply is malformed or for another query"))
}

fn reply_to(query: &Message, bytes: &[u8]) -> Option<Message> {
    let reply = Message::from_vec(bytes).ok()?;
    (reply.message_type == MessageType::Response && reply.id == query.id && reply.queries == query.queries)
        .then_some(reply)
}
