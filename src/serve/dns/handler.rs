//! Turns a request into a response, on either protocol.

use std::sync::Arc;

use hickory_proto::{
    op::{Edns, Header, HeaderCounts, Metadata, OpCode, ResponseCode},
    rr::{DNSClass, Record, RecordType},
};
use hickory_server::{
    net::runtime::Time,
    server::{Request, RequestHandler, ResponseHandler, ResponseInfo},
    zone_handler::MessageResponseBuilder,
};
use rand::seq::SliceRandom;
use tracing::debug;

use super::{
    forward::{Forwarder, MAX_UDP_PAYLOAD, Question},
    zone::{Answer, Outcome, Zone},
};

#[derive(Clone)]
pub(super) struct Handler {
    zone: Arc<Zone>,
    forwarder: Arc<Forwarder>,
}

impl Handler {
    pub fn new(zone: Zone, forwarder: Forwarder) -> Self {
        Self { zone: Arc::new(zone), forwarder: Arc::new(forwarder) }
    }

    /// Sends the response. hickory cuts it to the size in its EDNS record, or to 512 bytes without one.
    pub async fn respond(&self, request: &Request, mut client: impl ResponseHandler) -> ResponseInfo {
        let mut answer = self.answer(request).await;
        shuffle_addresses(&mut answer.answers);

        let mut metadata = Metadata::response_from_request(&request.metadata);
        metadata.response_code = answer.code;
        metadata.authoritative = answer.authoritative;
        metadata.recursion_available = true;
        let edns = request.edns.as_ref().map(|asked| {
            let mut edns = Edns::new();
            edns.set_max_payload(request.max_payload().min(MAX_UDP_PAYLOAD)).set_dnssec_ok(asked.flags().dnssec_ok);
            edns
        });
        let builder = MessageResponseBuilder::new(&request.queries, edns.as_ref());
        let response = builder.build(metadata, &answer.answers, &answer.authorities, [], &answer.additionals);
        client.send_response(response).await.unwrap_or_else(|error| {
            debug!(%error, client = %request.src(), "cannot send a DNS response");
            Header { metadata, counts: HeaderCounts::default() }.into()
        })
    }

    async fn answer(&self, request: &Request) -> Answer {
        if request.metadata.op_code != OpCode::Query {
            return Answer::error(ResponseCode::NotImp);
        }
        let [query] = request.queries.queries() else { return Answer::error(ResponseCode::FormErr) };
        if request.version() > 0 {
            return Answer::error(ResponseCode::BADVERS);
        }
        let kind = query.query_type();
        if query.query_class() != DNSClass::IN || matches!(kind, RecordType::AXFR | RecordType::IXFR) {
            return Answer::error(ResponseCode::Refused);
        }
        let (mut aliases, name) = match self.zone.resolve(query.original().name(), kind) {
            Outcome::Answer(answer) => return answer,
            Outcome::Forward { aliases, name } => (aliases, name),
        };
        let dnssec_ok = request.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
        let question = Question { name, kind, dnssec_ok, checking_disabled: request.metadata.checking_disabled };
        let forwarded = self.forwarder.ask(question).await.map(|answer| self.zone.censor(answer));
        if aliases.is_empty() {
            return forwarded.unwrap_or_else(|| Answer::error(ResponseCode::ServFail));
        }
        aliases.extend(forwarded.into_iter().flat_map(|answer| answer.answers));
        Answer::found(aliases)
    }
}

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn handle_request<R: ResponseHandler, T: Time>(&self, request: &Request, client: R) -> ResponseInfo {
        self.respond(request, client).await
    }
}

/// Spreads clients that take the first address. Aliases stay in front, in their order.
fn shuffle_addresses(records: &mut [Record]) {
    let is_address = |record: &&Record| matches!(record.record_type(), RecordType::A | RecordType::AAAA);
    let first = records.len() - records.iter().rev().take_while(is_address).count();
    records[first..].shuffle(&mut rand::rng());
}
