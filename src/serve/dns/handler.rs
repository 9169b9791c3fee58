//! Turns a request into a response, on either protocol.

use hickory_proto::{
    op::{Edns, Message, MessageType, Metadata, OpCode, ResponseCode, emit_message_parts},
    rr::{DNSClass, Name, Record, RecordType},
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

pub(super) struct Handler {
    pub zone: Zone,
    pub forwarder: Forwarder,
    pub cache: AnswerCache,
}

/// A query, and how many bytes its response may have.
struct Request {
    message: Message,
    room: u16,
}

impl Request {
    /// Cut to the room that there is.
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
    /// `None` for what is no query.
    pub async fn respond(&self, bytes: &[u8], protocol: Protocol) -> Option<Vec<u8>> {
        let message = Message::from_vec(bytes).ok().filter(|message| message.message_type == MessageType::Query)?;
        let room = if protocol == Protocol::Udp { message.max_payload().min(MAX_UDP_PAYLOAD) } else { u16::MAX };
        let (request, failure) = (Request { message, room }, || Answer::error(ResponseCode::ServFail));
        let mut answer = match self.resolve(&request) {
            Outcome::Answer(answer) => answer,
            Outcome::Forward { aliases, name } => match self.forward(&request.message, name).await {
                forwarded if aliases.is_empty() => forwarded.unwrap_or_else(failure),
                forwarded => Answer::found([aliases, forwarded.unwrap_or_default().answers].concat()),
            },
        };
        shuffle_addresses(&mut answer.answers);
        request.encode(&answer).or_else(|| request.encode(&failure()))
    }

    /// What the upstreams say of `name`, when asked as the query asks.
    async fn forward(&self, Message { metadata, queries, edns, .. }: &Message, name: Name) -> Option<Answer> {
        let dnssec_ok = edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
        let kind = queries.first()?.query_type;
        let question = Question { name, kind, dnssec_ok, checking_disabled: metadata.checking_disabled };
        if let Some(known) = self.cache.get(&question) {
            return Some(known);
        }
        // On the heap, or every query would carry the room for an exchange.
        let answer = self.zone.censor(Box::pin(self.forwarder.ask(&question)).await?);
        self.cache.put(&question, &answer);
        Some(answer)
    }

    fn resolve(&self, Request { message, room }: &Request) -> Outcome {
        let code = match &message.queries[..] {
            _ if message.op_code != OpCode::Query => ResponseCode::NotImp,
            [_] if message.version() > 0 => ResponseCode::BADVERS,
            [query] if query.query_class != DNSClass::IN => ResponseCode::Refused,
            [query] if matches!(query.query_type, RecordType::AXFR | RecordType::IXFR) => ResponseCode::Refused,
            [query] => return self.zone.resolve(&query.name, query.query_type, usize::from(*room) / SMALLEST_RECORD),
            _ => ResponseCode::FormErr,
        };
        Outcome::Answer(Answer::error(code))
    }
}

/// Spreads clients that take the first address. Aliases stay in front, in their order.
fn shuffle_addresses(records: &mut [Record]) {
    let is_address = |record: &&Record| matches!(record.record_type(), RecordType::A | RecordType::AAAA);
    let first = records.len() - records.iter().rev().take_while(is_address).count();
    records[first..].shuffle(&mut rand::rng());
}
