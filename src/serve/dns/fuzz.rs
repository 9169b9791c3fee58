//! Whatever the Services and the question, the zone answers what can be sent, and forwards no private name.

use std::{net::IpAddr, rc::Rc};

use hickory_proto::{
    op::{Message, MessageType, OpCode},
    rr::{Name, RecordType},
};
use serde::Deserialize;
use serde_json::Value;

use super::zone::{Outcome, Zone};
use crate::kinds::service::records::{Records, Service, Slice};

const KINDS: [RecordType; 8] = {
    use RecordType::{A, AAAA, ANY, CNAME, PTR, SOA, SRV, TXT};
    [A, AAAA, ANY, CNAME, PTR, SOA, SRV, TXT]
};

/// Each Service's `spec` and `slices`, by its name. All are in the namespace `shop`.
struct Services(Value);

impl Records for Services {
    fn ready(&self) -> bool {
        true
    }

    fn is_loading(&self, _: &str, _: &str) -> bool {
        false
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        namespace == "shop"
    }

    fn service(&self, _: &str, name: &str) -> Option<Rc<Service>> {
        Service::deserialize(self.0.get(name)?).ok().map(Rc::new)
    }

    fn slices(&self, _: &str, service: &str) -> Vec<Rc<Slice>> {
        Vec::<Slice>::deserialize(&self.0[service]["slices"]).into_iter().flatten().map(Rc::new).collect()
    }

    fn services_at(&self, _: IpAddr) -> Option<Vec<(String, String)>> {
        Some(self.0.as_object()?.keys().map(|name| ("shop".to_owned(), name.clone())).collect())
    }
}

/// The bytes are a name, with any bytes in its labels, and after a line break the Services as JSON.
pub fn fuzz(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let Ok(name) = Name::from_labels(parts.next().unwrap_or_default().split(|byte| *byte == b'.')) else { return };
    let services = Services(serde_json::from_slice(parts.next().unwrap_or_default()).unwrap_or_default());
    let [own, supers] = ["tenant.test.", "cluster.local."].map(|it| Name::from_ascii(it).expect("a valid name"));
    let zone = Zone::new(own.clone(), vec![supers.clone()], Rc::new(services));
    for kind in KINDS {
        let mut message = Message::new(0, MessageType::Response, OpCode::Query);
        match zone.resolve(&name, kind, 100) {
            Outcome::Answer(answer) => message.add_answers(answer.answers).add_additionals(answer.additionals),
            Outcome::Forward { aliases, name } => {
                assert!(!own.zone_of(&name) && !supers.zone_of(&name), "{name} is forwarded");
                message.add_answers(aliases)
            }
        };
        let sent = message.to_vec().expect("the answer can be sent");
        assert_eq!(Message::from_vec(&sent).expect("the answer can be read").answers, message.answers);
    }
}
