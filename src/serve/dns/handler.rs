//! Turns a request into a response, on either protocol.

use std::rc::Rc;

use hickory_proto::{
    op::{Edns, Message, MessageType, Metadata, OpCode, ResponseCode, emit_message_parts},
    rr::{DNSClass, Record, RecordType},
    serialize::binary::BinEncoder,
};
use rand::seq::SliceRandom;

use super::{
    answer_cache::AnswerCache,
    forward::{Forwarder, MAX_UDP_PAYLOAD, Question},
    zone::{Answer, Outcome, Zone},
};

/// A pointer to a name, and the fixed fields.
const SMALLEST_RECORD: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Udp,
    Tcp,
}

/// A query, and how many bytes its response may have.
pub(super) struct Request {
    message: Message,
    room: u16,
}

/// A request that waits for an upstream, with the aliases that led to the question.
pub(super) struct Pending {
    request: Request,
    aliases: Vec<Record>,
    question: Question,
}

#[derive(Clone)]
pub(super) struct Handler(Rc<Parts>);

struct Parts {
    zone: Zone,
    forwarder: Forwarder,
    cache: AnswerCache,
}

impl Request {
    /// `None` for what is no query.
    pub fn read(bytes: &[u8], protocol: Protocol) -> Option<Self> {
        let message = Message::from_vec(bytes).ok().filter(|message| message.message_type == MessageType::Query)?;
        let room = if protocol == Protocol::Udp { message.max_payload().min(MAX_UDP_PAYLOAD) } else { u16::MAX };
        Some(Self { message, room })
    }

    /// Cut to the room that there is.
    fn response(&self, mut answer: Answer) -> Vec<u8> {
        shuffle_addresses(&mut answer.answers);
        let failure = || self.encode(&Answer::error(ResponseCode::ServFail));
        self.encode(&answer).or_else(failure).unwrap_or_default()
    }

    fn encode(&self, answer: &Answer) -> Option<Vec<u8>> {
        let mut metadata = Metadata::response_from_request(&self.message.metadata);
        metadata.response_code = answer.code;
        metadata.authoritative = answer.authoritative;
        metadata.recursion_available = true;
        let edns = self.message.edns.as_ref().map(|asked| {
            let mut edns = Edns::new();
            edns.set_max_payload(self.room.min(MAX_UDP_PAYLOAD)).set_dnssec_ok(asked.flags().dnssec_ok);
            edns
        });
        let mut bytes = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut bytes);
        encoder.set_max_size(self.room);
        emit_message_parts(
            &metadata,
            &mut self.message.queries.iter().take(1),
            &mut answer.answers.iter(),
            &mut answer.authorities.iter(),
            &mut answer.additionals.iter(),
            edns.as_ref(),
            None,
            &mut encoder,
        )
        .ok()?;
        // A record that did not fit may have left its beginning.
        encoder.trim();
        Some(bytes)
    }
}

impl Handler {
    pub fn new(zone: Zone, forwarder: Forwarder) -> Self {
        Self(Rc::new(Parts { zone, forwarder, cache: AnswerCache::default() }))
    }

    /// The response, unless it takes [`Self::forward`].
    pub fn respond(&self, request: Request) -> Result<Vec<u8>, Box<Pending>> {
        let (aliases, name) = match self.resolve(&request) {
            Outcome::Answer(answer) => return Ok(request.response(answer)),
            Outcome::Forward { aliases, name } => (aliases, name),
        };
        let Message { metadata, queries, edns, .. } = &request.message;
        let dnssec_ok = edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
        let kind = queries.first().map_or(RecordType::A, |query| query.query_type);
        let question = Question { name, kind, dnssec_ok, checking_disabled: metadata.checking_disabled };
        let pending = Pending { request, aliases, question };
        match self.0.cache.get(&pending.question) {
            known @ Some(_) => Ok(pending.response(known)),
            None => Err(Box::new(pending)),
        }
    }

    pub async fn forward(&self, pending: Box<Pending>) -> Vec<u8> {
        let Parts { zone, forwarder, cache } = &*self.0;
        let answer = forwarder.ask(pending.question.clone()).await.map(|answer| zone.censor(answer));
        answer.iter().for_each(|answer| cache.put(&pending.question, answer));
        pending.response(answer)
    }

    fn resolve(&self, Request { message, room }: &Request) -> Outcome {
        let code = match &message.queries[..] {
            _ if message.op_code != OpCode::Query => ResponseCode::NotImp,
            [_] if message.version() > 0 => ResponseCode::BADVERS,
            [query] if query.query_class != DNSClass::IN => ResponseCode::Refused,
            [query] if matches!(query.query_type, RecordType::AXFR | RecordType::IXFR) => ResponseCode::Refused,
            [query] => return self.0.zone.resolve(&query.name, query.query_type, usize::from(*room) / SMALLEST_RECORD),
            _ => ResponseCode::FormErr,
        };
        Outcome::Answer(Answer::error(code))
    }
}

impl Pending {
    fn response(self, forwarded: Option<Answer>) -> Vec<u8> {
        let Self { request, mut aliases, .. } = self;
        if aliases.is_empty() {
            return request.response(forwarded.unwrap_or_else(|| Answer::error(ResponseCode::ServFail)));
        }
        aliases.extend(forwarded.into_iter().flat_map(|answer| answer.answers));
        request.response(Answer::found(aliases))
    }
}

/// Spreads clients that take the first address. Aliases stay in front, in their order.
fn shuffle_addresses(records: &mut [Record]) {
    let is_address = |record: &&Record| matches!(record.record_type(), RecordType::A | RecordType::AAAA);
    let first = records.len() - records.iter().rev().take_while(is_address).count();
    records[first..].shuffle(&mut rand::rng());
}
