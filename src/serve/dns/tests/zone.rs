use std::{net::IpAddr, rc::Rc};

use hickory_proto::{
    op::ResponseCode::{NXDomain, NoError, ServFail},
    rr::{
        Name, RData, Record,
        RecordType::{self, A, AAAA, CNAME, PTR, SOA, SRV, TXT},
        rdata,
    },
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Fixture, data};
use crate::serve::dns::zone::{Answer, Outcome, Zone};

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).unwrap()
}

fn zone_of(fixture: Fixture) -> Zone {
    Zone::new(name("tenant.test"), vec![name("cluster.local")], Rc::new(fixture))
}

fn resolve(name: &Name, kind: RecordType) -> Outcome {
    zone_of(Fixture::new()).resolve(name, kind, 1000)
}

#[track_caller]
fn answered(outcome: Outcome) -> Answer {
    match outcome {
        Outcome::Answer(answer) => answer,
        Outcome::Forward { name, .. } => panic!("{name} was forwarded"),
    }
}

#[track_caller]
fn ask(relative: &str, kind: RecordType) -> Answer {
    answered(resolve(&name(&format!("{relative}.tenant.test")), kind))
}

fn reverse(address: &str) -> Name {
    address.parse::<IpAddr>().unwrap().into()
}

#[test]
fn names_have_the_records_of_the_specification() {
    let cases: &[(&str, RecordType, &[&str])] = &[
        ("web.shop.svc", A, &["10.96.0.5"]),
        ("web.shop.svc", AAAA, &["fd01::5"]),
        ("10-244-0-9.web.shop.svc", A, &["10.244.0.9"]),
        ("_dns._udp.web.shop.svc", SRV, &["0 50 53 web.shop.svc.tenant.test."]),
        ("db.shop.svc", A, &["10.244.0.1", "10.244.0.2"]),
        ("db.shop.svc", AAAA, &["fd00::1"]),
        ("db-0.db.shop.svc", A, &["10.244.0.1"]),
        ("10-244-0-2.db.shop.svc", A, &["10.244.0.2"]),
        (
            "_sql._tcp.db.shop.svc",
            SRV,
            &["0 50 5432 10-244-0-2.db.shop.svc.tenant.test.", "0 50 5432 db-0.db.shop.svc.tenant.test."],
        ),
        ("10-1-2-3.shop.pod", A, &["10.1.2.3"]),
        ("fd00--7.shop.pod", AAAA, &["fd00::7"]),
        ("outside.shop.svc", CNAME, &["www.example.com."]),
        ("inside.shop.svc", A, &["web.shop.svc.tenant.test.", "10.96.0.5"]),
        ("neighbour.shop.svc", A, &["vault.ops.svc.cluster.local."]),
        ("dns-version", TXT, &["1.1.0"]),
    ];
    for (relative, kind, expected) in cases {
        let answer = ask(relative, *kind);
        assert_eq!(data(&answer.answers), *expected, "{kind} {relative}");
        assert!(answer.authoritative && answer.code == NoError);
    }
    assert_eq!(data(&ask("_sql._tcp.db.shop.svc", SRV).additionals), ["10.244.0.2", "10.244.0.1"]);
}

#[test]
fn a_missing_name_differs_from_a_missing_type() {
    let missing = [
        "nope.shop.svc",
        "web.other.svc",
        "other.svc",
        "empty.shop.svc",
        "db-2.db.shop.svc",
        "_dns._tcp.web.shop.svc",
        "http.tcp.web.shop.svc",
        "a.b.c.web.shop.svc",
        "x.outside.shop.svc",
        "numeric.shop.svc",
        "10-1-2.shop.pod",
        "10-1-2-3.other.pod",
        "www.example.com",
    ];
    let empty = ["svc", "shop.svc", "shop.pod", "circle.shop.svc", "dangling.shop.svc", "fd00--7.shop.pod"];
    for (names, code) in [(&missing[..], NXDomain), (&empty[..], NoError)] {
        for relative in names {
            let answer = ask(relative, A);
            assert_eq!((answer.code, answer.answers.len()), (code, 0), "{relative}");
            assert_eq!(answer.authorities[0].record_type(), SOA);
        }
    }
}

#[test]
fn case_is_ignored_and_kept() {
    let answer = ask("WeB.sHoP.SVC", A);
    assert_eq!(answer.answers[0].name.to_ascii(), "WeB.sHoP.SVC.tenant.test.");
}

#[test]
fn an_external_name_is_followed_upstream() {
    let Outcome::Forward { aliases, name: target } = resolve(&name("twice.shop.svc.tenant.test"), A) else { panic!() };
    assert_eq!(data(&aliases), ["outside.shop.svc.tenant.test.", "www.example.com."]);
    assert_eq!(target, name("www.example.com"));
}

#[test]
fn addresses_point_back_to_their_names() {
    for (address, expected) in [
        ("10.96.0.5", "web.shop.svc.tenant.test."),
        ("fd01::5", "web.shop.svc.tenant.test."),
        ("10.244.0.1", "db-0.db.shop.svc.tenant.test."),
        ("fd00::1", "db-0.db.shop.svc.tenant.test."),
        ("10.244.0.9", "10-244-0-9.web.shop.svc.tenant.test."),
    ] {
        assert_eq!(data(&answered(resolve(&reverse(address), PTR)).answers), [expected]);
    }
    assert!(matches!(resolve(&reverse("10.244.0.3"), PTR), Outcome::Forward { .. }), "it is not ready");
}

#[test]
fn before_the_first_lists_only_other_names_resolve() {
    let zone = zone_of(Fixture { ready: false, services: Vec::new() });
    assert_eq!(answered(zone.resolve(&name("web.shop.svc.tenant.test"), A, 1000)).code, ServFail);
    assert_eq!(answered(zone.resolve(&reverse("10.96.0.5"), PTR, 1000)).code, ServFail);
    assert!(matches!(zone.resolve(&name("example.com"), A, 1000), Outcome::Forward { .. }));
}

#[test]
fn what_is_still_loading_is_not_called_missing() {
    assert_eq!(ask("db-0.loading.shop.svc", A).code, ServFail);
    assert_eq!(answered(resolve(&reverse("0.0.0.0"), PTR)).code, ServFail);
}

#[test]
fn an_upstream_cannot_speak_of_either_cluster() {
    let zone = zone_of(Fixture::new());
    let censored = |records| zone.censor(Answer::found(records));
    let pointer = |target| Record::from_rdata(reverse("10.96.0.10"), 5, RData::PTR(rdata::PTR(name(target))));
    let hidden = censored(vec![pointer("vault.ops.svc.cluster.local")]);
    assert_eq!((hidden.code, hidden.answers.len()), (NXDomain, 0));
    assert_eq!(data(&censored(vec![pointer("mail.example.com")]).answers), ["mail.example.com."]);

    let address = |owner| Record::from_rdata(name(owner), 5, RData::A(rdata::A::new(10, 96, 0, 10)));
    let owners = ["vault.ops.svc.CLUSTER.local", "web.shop.svc.tenant.test", "example.com"];
    assert_eq!(censored(owners.map(address).into()).answers, [address("example.com")]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn no_name_of_either_cluster_goes_upstream(
        labels in prop::collection::vec(prop_oneof![
            "svc|pod|shop|web|db|twice|neighbour|_http|_tcp|\\*".prop_map(String::into_bytes),
            prop::collection::vec(any::<u8>(), 1..20),
        ], 0..7),
        domain in "tenant\\.test|cluster\\.local|Cluster\\.LOCAL",
        kind in 0..40u16,
    ) {
        let asked = Name::from_labels(labels).unwrap().append_domain(&name(&domain)).unwrap();
        if let Outcome::Forward { name: forwarded, .. } = resolve(&asked, kind.into()) {
            prop_assert_eq!(forwarded, name("www.example.com"));
        }
    }
}
