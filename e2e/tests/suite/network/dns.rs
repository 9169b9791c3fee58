//! The DNS server.

use e2e::dns::{Upstream, query, reverse, start_coredns};
use e2e::prelude::*;
use hickory_proto::op::Message;
use hickory_proto::rr::Record;
use hickory_proto::rr::RecordType::{self, A, AAAA, CNAME, MX, PTR, SRV, TXT};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};

use super::*;

/// The code and the records of a reply, in an order that does not depend on the server.
fn summary(reply: &Message) -> String {
    let section = |records: &[Record]| {
        let mut lines = Vec::from_iter(records.iter().map(|record| record.to_string().to_lowercase()));
        lines.sort();
        lines
    };
    let authority = Vec::from_iter(reply.authorities.iter().map(Record::record_type));
    format!("{:?} {:?} {authority:?} {:?}", reply.response_code, section(&reply.answers), section(&reply.additionals))
}

async fn create_one_of_everything(ns: &Namespace) -> Vec<Value> {
    let two_ports =
        json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let headless = |name, spec| {
        merged(service(name, json!({"clusterIP": "None", "selector": {"app": "db"}})), json!({"spec": spec}))
    };
    let alias =
        |name, target: &str| merged(named(name), json!({"spec": {"type": "ExternalName", "externalName": target}}));
    for service in [
        service("web", json!({"ports": two_ports})),
        service("unnamed", json!({"ports": [{"port": 80}]})),
        headless("db", json!({"ports": two_ports})),
        headless("all", json!({"publishNotReadyAddresses": true})),
        headless("portless", json!({"ports": null})),
        headless("empty", json!({"selector": {"app": "nobody"}})),
        merged(selectorless("manual"), json!({"spec": {"clusterIP": "None"}})),
        alias("outside", "www.example.com"),
        alias("inside", &format!("web.{}.svc.cluster.local", ns.name)),
        alias("dangling", &format!("gone.{}.svc.cluster.local", ns.name)),
        alias("circle", &format!("circle.{}.svc.cluster.local", ns.name)),
    ] {
        ns.tenant.create(SERVICE, service).await;
    }
    let member = |name| pod(name).label("app", "db").spec(json!({"hostname": name, "subdomain": "db"}));
    let never_ready = json!({"readinessGates": [{"conditionType": "example.com/never"}]});
    ns.tenant.create(POD, member("db-2").spec(never_ready)).await;
    let (web, first, second) = tokio::join!(
        ns.run(pod("web").label("app", "web")),
        ns.run(member("db-0")),
        ns.run(pod("db-1").label("app", "db"))
    );
    let unready = ns.tenant.wait(POD, "db-2", |pod| !pod_ip(pod).is_empty()).await;

    let mut slice = endpoints::backends(ENDPOINT_SLICE, "manual", &["192.0.2.7", "192.0.2.8"]);
    slice["endpoints"][0]["hostname"] = json!("seven");
    ns.tenant.create(ENDPOINT_SLICE, slice).await;
    let six = json!({"metadata": {"name": "six"}, "addressType": "IPv6"});
    ns.tenant
        .create(ENDPOINT_SLICE, merged(endpoints::backends(ENDPOINT_SLICE, "manual", &["2001:db8::7"]), six))
        .await;
    vec![web, first, second, unready]
}

async fn agrees_with_coredns(rig: &Rig, ns: &Namespace, ours: Resolver, upstream: &Upstream) {
    needs!(Need::Program("coredns"), Need::Kubelet);
    let (theirs, _coredns) = start_coredns(&rig.tenant, upstream.address, "");
    let pods = create_one_of_everything(ns).await;
    let dashed = |index: usize| pod_ip(&pods[index]).replace('.', "-");

    let fixed = "web WeB unnamed db all portless empty manual outside inside dangling circle missing db-0.db db-1.db db-2.db \
        seven.manual 2001-db8--7.manual _http._tcp.web _dns._udp.web _dns._tcp.web _tcp.web _http._tcp.db _http._tcp.all \
        _http._tcp.manual _http._tcp.portless a.b.c.d.web";
    let services = fixed.split_whitespace().map(str::to_owned);
    let services =
        services.chain([format!("{}.web", dashed(0)), format!("{}.db", dashed(2)), format!("{}.all", dashed(3))]);
    let namespace = &ns.name;
    let mut names = Vec::from_iter(services.map(|service| format!("{service}.{namespace}.svc")));
    names.extend([format!("{namespace}.svc"), format!("web.{namespace}.pod")]);
    names.extend(["kubernetes.default.svc", "web.nowhere.svc", "nowhere.svc", "svc", "example.com"].map(str::to_owned));
    let mut questions: Vec<(String, RecordType)> = vec![(format!("10-1-2-3.{namespace}.pod.cluster.local."), A)];
    for name in names {
        // Not TXT, for which CoreDNS 1.8 claims that every name exists.
        questions.extend([A, AAAA, SRV, CNAME, MX].map(|kind| (format!("{name}.cluster.local."), kind)));
    }
    let web = ns.super_.get(SERVICE, "web").await;
    let addresses = pods.iter().map(pod_ip).chain(["192.0.2.7", "2001:db8::7"]);
    questions.extend(addresses.map(|address| (reverse(address), PTR)));
    ours.wait(&reverse(cluster_ip(&web)), PTR, &[&format!("web.{namespace}.svc.cluster.local.")]).await;

    // Both have all of the objects, so that two empty answers cannot pass for agreement.
    let mut members = Vec::from_iter(pods[1..].iter().map(pod_ip));
    members.sort_unstable();
    for resolver in [ours, theirs] {
        resolver.wait(&format!("all.{namespace}.svc.cluster.local."), A, &members).await;
        resolver.wait("dns-version.cluster.local.", TXT, &["1.1.0"]).await;
    }
    eventually("the syncer answers as CoreDNS does", async || {
        // CoreDNS gives the tenant's ClusterIPs, and the syncer those that work.
        let mut services = rig.tenant.list(SERVICE).await;
        services.retain(|service| annotation(service, CLUSTER_IP).is_some());
        let working = |reply: String, service: &Value| {
            let [own, working] =
                [cluster_ip(service), annotation(service, CLUSTER_IP).unwrap()].map(|ip| format!(" {ip}\""));
            reply.replace(&own, &working)
        };
        let mut differences = String::new();
        for (name, kind) in &questions {
            let expected = services.iter().fold(summary(&theirs.tcp(name, *kind).await?), working);
            let actual = summary(&ours.tcp(name, *kind).await?);
            if actual != expected {
                differences += &format!("{kind} {name}\n  CoreDNS {expected}\n  syncer  {actual}\n");
            }
        }
        ensure(differences.is_empty(), differences)
    })
    .await;
}

#[tokio::test]
async fn dns_agrees_with_coredns_and_outlasts_every_other_server() {
    needs!(Need::Network);
    // Another service range, so that no answer can be right by taking the tenant's address.
    let rig = Rig::private(PlaneSpec::default().service_cidr("10.112.0.0/16")).await;
    let (upstream, proxy, address) =
        (Upstream::start().await, rig.super_.proxy(), backend().new_host_address().unwrap());
    let flags = [format!("--advertise-address={address}"), format!("--dns-upstream={}", upstream.address)];
    let launch = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flags(flags);
    let mut syncer =
        launch.flags(["--allow-endpoint-cidr=192.0.2.0/24", "--allow-endpoint-cidr=2001:db8::/32"]).start().await;
    let (ns, dns) = (rig.namespace("dns").await, Resolver::at(&address));
    agrees_with_coredns(&rig, &ns, dns, &upstream).await;

    ns.tenant.create(SERVICE, service("shop", json!({"selector": {"app": "till"}}))).await;
    let copy = ns.super_.wait_exists(SERVICE, "shop").await;
    let (shop, working) = (format!("shop.{}.svc.cluster.local.", ns.name), [cluster_ip(&copy)]);
    dns.wait(&shop, A, &working).await;
    if Need::Kubelet.is_met() {
        ns.run(web_server("till", "open")).await;
        ns.wait_output("till", &format!("{}; {}", fetch("shop"), fetch("$SHOP_SERVICE_HOST")), "open\nopen").await;
    }

    assert_eq!(dns.lookup("www.example.com.", A).await.unwrap(), [Upstream::ADDRESS]);
    for (name, kind) in [
        (Upstream::POINTER.to_owned(), A),
        (format!("shop.{}.svc.cluster.local.", ns.super_name), A),
        (reverse("10.96.0.1"), PTR),
    ] {
        assert_eq!(dns.lookup(&name, kind).await, Err("NXDomain".to_owned()), "{name}");
    }
    assert!(upstream.asked().iter().all(|name| !name.ends_with("cluster.local.")), "{:?}", upstream.asked());

    drop((upstream, proxy));
    rig.tenant.stop(Component::ApiServer).await;
    syncer.wait_log("cannot reach the tenant API server").await;
    syncer.wait_log("cannot reach the super cluster").await;
    assert_eq!(dns.lookup("uncached.example.com.", A).await, Err("ServFail".to_owned()));
    assert_eq!(dns.lookup(&shop, A).await.unwrap(), working);
    assert_eq!(dns.lookup(&format!("no.{shop}"), A).await, Err("NXDomain".to_owned()));
    assert!(!syncer.log().contains("example.com"), "queries are not logged");
}

#[tokio::test]
async fn answers_follow_the_objects_whatever_else_arrives() {
    needs!(Need::Network);
    let (ns, dns) = (Rig::shared().await.namespace("follow").await, shared_resolver());
    let full = |service: &str| format!("{service}.{}.svc.cluster.local.", ns.name);
    ns.tenant.create(SERVICE, service("web", json!({}))).await;
    let copy = ns.super_.wait_exists(SERVICE, "web").await;
    ns.super_.create(SERVICE, selectorless("operators")).await;
    dns.wait(&full("web"), A, &[cluster_ip(&copy)]).await;

    let (good, socket) = (query(&full("web"), A), UdpSocket::bind((dns.0.ip(), 0)).await.unwrap());
    let points_at_itself = [&good[..12], &[0xc0, 12, 0, 1, 0, 1]].concat();
    for packet in (0..good.len()).map(|length| &good[..length]).chain([&points_at_itself[..], &[0xff; 2000]]) {
        socket.send_to(packet, dns.0).await.unwrap();
        TcpStream::connect(dns.0).await.unwrap().write_all(packet).await.unwrap();
        assert_eq!(dns.lookup(&full("web"), A).await.unwrap(), [cluster_ip(&copy)]);
    }
    assert_eq!(dns.tcp(&full("web"), A).await.unwrap().answers.len(), 1);

    ns.tenant.delete(SERVICE, "web").await;
    dns.wait(&full("web"), A, &[]).await;
    assert_eq!(dns.lookup(&full("operators"), A).await, Err("NXDomain".to_owned()), "it is no copy");
}
