//! The Kubernetes DNS specification, as a function of the records. Where it is silent, CoreDNS is the model.

use std::{collections::BTreeSet, net::IpAddr, rc::Rc};

use hickory_proto::{
    op::ResponseCode,
    rr::{
        Name, RData, Record, RecordType,
        rdata::{CNAME, PTR, SOA, SRV, TXT},
    },
};
use rand::seq::IteratorRandom;

use super::absolute;
use crate::kinds::service::records::{Port, Ready, Records};

/// CoreDNS's default. It also bounds how long a client remembers that a name is missing.
const TTL: u32 = 5;
const SPECIFICATION_VERSION: &str = "1.1.0";
/// ExternalName Services may point at each other, in a circle too.
const MAX_ALIASES: usize = 8;

/// The content of a response.
#[derive(Clone, Debug, Default)]
pub(super) struct Answer {
    pub code: ResponseCode,
    pub authoritative: bool,
    pub answers: Vec<Record>,
    pub authorities: Vec<Record>,
    pub additionals: Vec<Record>,
}

impl Answer {
    pub fn error(code: ResponseCode) -> Self {
        Self { code, ..Self::default() }
    }

    pub fn found(answers: Vec<Record>) -> Self {
        Self { authoritative: true, answers, ..Self::default() }
    }
}

/// What to do about a question.
#[derive(Debug)]
pub(super) enum Outcome {
    Answer(Answer),
    /// Ask an upstream for `name`, which the `aliases` lead to.
    Forward {
        aliases: Vec<Record>,
        name: Name,
    },
}

/// What a name under the cluster domain stands for.
enum Node {
    Missing,
    Loading,
    Apex,
    Version,
    Alias(Name),
    /// With no hosts, a name that only has names below it.
    Hosts(Vec<Host>),
}

struct Host {
    /// The host's own label below its Service's name, if it is an endpoint.
    label: Option<Rc<str>>,
    address: IpAddr,
    ports: Rc<[u16]>,
}

/// The labels before a Service's name.
#[derive(Clone, Copy)]
enum Part<'a> {
    Whole,
    Endpoint(&'a str),
    Port { name: &'a str, protocol: &'a str },
}

pub(super) struct Zone {
    domain: Name,
    super_domains: Vec<Name>,
    records: Rc<dyn Records>,
}

impl Zone {
    pub fn new(domain: Name, super_domains: Vec<Name>, records: Rc<dyn Records>) -> Self {
        Self { domain, super_domains, records }
    }

    /// `most` is more records than the response has room for. No more than that are made.
    pub fn resolve(&self, name: &Name, kind: RecordType, most: usize) -> Outcome {
        let own = self.domain.zone_of(name);
        let reverse = reversed_address(name).filter(|_| kind == RecordType::PTR);
        if (own || reverse.is_some()) && !self.records.ready() {
            return Outcome::Answer(Answer::error(ResponseCode::ServFail));
        }
        if own {
            return self.follow(name, kind, most);
        }
        if self.is_private(name) {
            return Outcome::Answer(Answer::error(ResponseCode::NXDomain));
        }
        match reverse.map(|address| self.pointers(name, address)) {
            Some(None) => Outcome::Answer(Answer::error(ResponseCode::ServFail)),
            Some(Some(pointers)) if !pointers.is_empty() => Outcome::Answer(Answer::found(pointers)),
            _ => Outcome::Forward { aliases: Vec::new(), name: name.clone() },
        }
    }

    /// Takes out of an upstream's answer whatever it says about either cluster's names.
    pub fn censor(&self, mut answer: Answer) -> Answer {
        let reveals = |record: &Record| matches!(&record.data, RData::PTR(target) if self.is_private(target));
        if answer.answers.iter().any(reveals) {
            return Answer::error(ResponseCode::NXDomain);
        }
        for section in [&mut answer.answers, &mut answer.authorities, &mut answer.additionals] {
            section.retain(|record| !self.is_private(&record.name));
        }
        answer
    }

    fn is_private(&self, name: &Name) -> bool {
        self.domain.zone_of(name) || self.super_domains.iter().any(|domain| domain.zone_of(name))
    }

    /// Answers for a name of ours, through any ExternalName Services.
    fn follow(&self, name: &Name, kind: RecordType, most: usize) -> Outcome {
        let mut name = name.clone();
        let mut aliases = Vec::new();
        while aliases.len() < MAX_ALIASES {
            let target = match self.find(&name) {
                Node::Loading => return Outcome::Answer(Answer::error(ResponseCode::ServFail)),
                Node::Missing if aliases.is_empty() => return Outcome::Answer(self.nothing(ResponseCode::NXDomain)),
                Node::Alias(target) if matches!(kind, RecordType::A | RecordType::AAAA | RecordType::TXT) => target,
                node => {
                    let mut answer = self.describe(&name, node, kind, most);
                    if answer.answers.is_empty() {
                        break;
                    }
                    answer.answers.splice(0..0, aliases);
                    return Outcome::Answer(answer);
                }
            };
            aliases.push(record(&name, RData::CNAME(CNAME(target.clone()))));
            if !self.is_private(&target) {
                return Outcome::Forward { aliases, name: target };
            }
            if !self.domain.zone_of(&target) {
                return Outcome::Answer(Answer::found(aliases));
            }
            name = target;
        }
        Outcome::Answer(self.nothing(ResponseCode::NoError))
    }

    fn find(&self, name: &Name) -> Node {
        let lower = name.to_lowercase();
        let below = lower.iter().take(lower.iter().len() - self.domain.iter().len());
        let Ok(labels) = below.map(str::from_utf8).collect::<Result<Vec<_>, _>>() else { return Node::Missing };
        match labels[..] {
            [] => Node::Apex,
            ["dns-version"] => Node::Version,
            ["svc" | "pod"] => Node::Hosts(Vec::new()),
            [namespace, "svc" | "pod"] if self.records.has_namespace(namespace) => Node::Hosts(Vec::new()),
            [pod, namespace, "pod"] if self.records.has_namespace(namespace) => match undashed(pod) {
                Some(address) => Node::Hosts(vec![Host { label: None, address, ports: Rc::default() }]),
                None => Node::Missing,
            },
            [service, namespace, "svc"] => self.find_service(namespace, service, Part::Whole),
            [endpoint, service, namespace, "svc"] => self.find_service(namespace, service, Part::Endpoint(endpoint)),
            [port, protocol, service, namespace, "svc"] => match (port.strip_prefix('_'), protocol.strip_prefix('_')) {
                (Some(name), Some(protocol)) => self.find_service(namespace, service, Part::Port { name, protocol }),
                _ => Node::Missing,
            },
            _ => Node::Missing,
        }
    }

    fn find_service(&self, namespace: &str, name: &str, part: Part<'_>) -> Node {
        if self.records.is_loading(namespace, name) {
            return Node::Loading;
        }
        let Some(service) = self.records.service(namespace, name) else { return Node::Missing };
        if let Some(target) = &service.external_name {
            let is_alias = matches!(part, Part::Whole) && target.parse::<IpAddr>().is_err();
            return absolute(target).filter(|_| is_alias).map_or(Node::Missing, Node::Alias);
        }
        let mut hosts = Vec::new();
        if service.addresses.is_empty() || matches!(part, Part::Endpoint(_)) {
            for slice in self.records.slices(namespace, name) {
                let ports = part.select(&slice.ports);
                let ready = if let Part::Endpoint(label) = part { slice.labelled(label) } else { &slice.ready };
                let host =
                    |it: &Ready| Host { label: Some(it.label.clone()), address: it.address, ports: ports.clone() };
                hosts.extend(ready.iter().map(host));
            }
        } else {
            let host = |address: &IpAddr| Host { label: None, address: *address, ports: part.select(&service.ports) };
            hosts.extend(service.addresses.iter().map(host));
        }
        hosts.retain(|host| !matches!(part, Part::Port { .. }) || !host.ports.is_empty());
        if hosts.is_empty() { Node::Missing } else { Node::Hosts(hosts) }
    }

    /// The records of one type at a name.
    fn describe(&self, name: &Name, node: Node, kind: RecordType, most: usize) -> Answer {
        let one = |data| Answer::found(vec![record(name, data)]);
        match (node, kind) {
            (Node::Apex, RecordType::SOA) => Answer::found(vec![self.soa()]),
            (Node::Version, RecordType::TXT) => {
                TXT::try_from(SPECIFICATION_VERSION.to_owned()).map(RData::TXT).map(one).unwrap_or_default()
            }
            (Node::Alias(target), RecordType::CNAME) => one(RData::CNAME(CNAME(target))),
            (Node::Hosts(hosts), RecordType::A | RecordType::AAAA) => {
                let family = hosts.iter().map(|host| host.address).filter(|ip| ip.is_ipv4() == (kind == RecordType::A));
                let mut addresses = BTreeSet::from_iter(family);
                if addresses.len() > most {
                    addresses = addresses.into_iter().choose_multiple(&mut rand::rng(), most).into_iter().collect();
                }
                Answer::found(addresses.into_iter().map(|ip| record(name, ip.into())).collect())
            }
            (Node::Hosts(hosts), RecordType::SRV) => self.locate(name, &hosts, most),
            _ => Answer::default(),
        }
    }

    /// One SRV record for each host and port, and the hosts' addresses beside them.
    fn locate(&self, name: &Name, hosts: &[Host], most: usize) -> Answer {
        let service = name.trim_to(self.domain.iter().len() + 3).to_lowercase();
        let (mut targets, mut addresses) = (BTreeSet::new(), BTreeSet::new());
        for host in hosts.iter().filter(|host| !host.ports.is_empty()) {
            if targets.len() >= most {
                break;
            }
            targets.extend(host.ports.iter().map(|port| (host.label.as_deref(), *port)));
            addresses.insert((host.label.as_deref(), host.address));
        }
        let count: usize = hosts.iter().map(|host| host.ports.len()).sum();
        let weight = (100 / count.clamp(1, 100)) as u16;
        let srv = |(label, port)| Some(record(name, RData::SRV(SRV::new(0, weight, port, below(&service, label)?))));
        let address = |(label, address): (Option<&str>, IpAddr)| Some(record(&below(&service, label)?, address.into()));
        // With so many, the SRV records alone fill the response.
        let room_left = if targets.len() >= most { 0 } else { most };
        Answer {
            additionals: addresses.into_iter().take(room_left).filter_map(address).collect(),
            ..Answer::found(targets.into_iter().filter_map(srv).collect())
        }
    }

    fn pointers(&self, name: &Name, address: IpAddr) -> Option<Vec<Record>> {
        let mut targets = BTreeSet::new();
        for (namespace, service) in self.records.services_at(address)? {
            let Some(copy) = self.records.service(&namespace, &service) else { continue };
            let Some(full) = below(&self.domain, ["svc", &namespace, &service]) else { continue };
            if copy.addresses.contains(&address) {
                targets = BTreeSet::from([full]);
                break;
            }
            for slice in self.records.slices(&namespace, &service) {
                let here = slice.ready.iter().filter(|ready| ready.address == address);
                targets.extend(here.filter_map(|ready| below(&full, [&*ready.label])));
            }
        }
        Some(targets.into_iter().map(|target| record(name, RData::PTR(PTR(target)))).collect())
    }

    /// A negative answer. The SOA tells clients how long to remember it.
    fn nothing(&self, code: ResponseCode) -> Answer {
        Answer { code, authorities: vec![self.soa()], ..Answer::found(Vec::new()) }
    }

    fn soa(&self) -> Record {
        let under = |labels: &[&str]| below(&self.domain, labels.iter().copied()).unwrap_or_else(Name::root);
        let soa = SOA::new(under(&["dns", "ns"]), under(&["hostmaster"]), 1, 7200, 1800, 86400, TTL);
        record(&self.domain, RData::SOA(soa))
    }
}

impl Part<'_> {
    fn select(self, ports: &[Port]) -> Rc<[u16]> {
        let wanted = |port: &&Port| match self {
            Part::Port { name, protocol } => {
                port.name.as_deref().unwrap_or_default() == name
                    && port.protocol.as_deref().unwrap_or("TCP").eq_ignore_ascii_case(protocol)
            }
            Part::Whole | Part::Endpoint(_) => true,
        };
        ports.iter().filter(wanted).filter_map(|port| u16::try_from(port.port?).ok()).collect()
    }
}

fn record(name: &Name, data: RData) -> Record {
    Record::from_rdata(name.clone(), TTL, data)
}

/// Puts each label in turn before `parent`. Fails if the name gets too long.
fn below<'a>(parent: &Name, labels: impl IntoIterator<Item = &'a str>) -> Option<Name> {
    labels.into_iter().try_fold(parent.clone(), |name, label| name.prepend_label(label.as_bytes()).ok())
}

fn undashed(label: &str) -> Option<IpAddr> {
    label.replace('-', ".").parse().or_else(|_| label.replace('-', ":").parse()).ok()
}

fn reversed_address(name: &Name) -> Option<IpAddr> {
    name.parse_arpa_name().ok().filter(|net| net.prefix_len() == net.max_prefix_len()).map(|net| net.addr())
}
