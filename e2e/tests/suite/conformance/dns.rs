//! Names, as a pod resolves them, and its `/etc/hosts`.

use super::*;

cases!(
    services_and_pods_resolve_in_full_and_in_part,
    an_external_name_changes_and_becomes_a_cluster_ip,
    a_pod_may_have_a_name_server_of_its_own,
    the_kubelet_manages_etc_hosts_unless_it_is_mounted_or_the_hosts,
);

/// Prints the last word of each answer.
fn lookup(kind: &str, name: &str) -> String {
    format!("nslookup -timeout=2 -type={kind} {name} | tail -n +3 | awk '/^Address| = / {{print $NF}}'")
}

async fn services_and_pods_resolve_in_full_and_in_part(site: &Site) {
    let ns = site.namespace();
    let web = site.create(SERVICE, service("web", json!({}))).await;
    site.create(SERVICE, service("peers", json!({"clusterIP": "None", "selector": {"app": "web"}}))).await;
    let server = site.run(web_server("web").spec(json!({"hostname": "one", "subdomain": "peers"}))).await;
    let (domain, address) = (format!("{ns}.svc.cluster.local"), pod_ip(&server));
    let (full, api) = (format!("one.peers.{domain}"), site.within("default").get(SERVICE, "kubernetes").await);

    let mut table = vec![
        (lookup("a", &format!("web.{domain}")), cluster_ip(&web).to_owned()),
        (lookup("a", &format!("peers.{domain}")), address.to_owned()),
        (lookup("a", &full), address.to_owned()),
        (lookup("a", &format!("{}.{ns}.pod.cluster.local", address.replace('.', "-"))), address.to_owned()),
        (lookup("srv", &format!("_http._tcp.web.{domain}")), format!("web.{domain}")),
        (lookup("srv", &format!("_http._tcp.peers.{domain}")), full.clone()),
        (lookup("ptr", &e2e::dns::reverse(cluster_ip(&web))), format!("web.{domain}")),
        // The official test, too, takes any address.
        (lookup("a", &format!("{}.default.svc.cluster.local", name(&api))) + " | wc -l", "1".to_owned()),
        ("hostname -f".to_owned(), full.clone()),
        (format!("grep ^{address} /etc/hosts | xargs"), format!("{address} {full} one")),
    ];
    for host in ["web".to_owned(), format!("web.{ns}"), format!("web.{ns}.svc"), "one.peers:8080".to_owned()] {
        table.push((fetch(&host), "one".to_owned()));
        table.push((format!("RES_OPTIONS=use-vc {}", fetch(&host)), "one".to_owned()));
    }
    site.expect("web", &table).await;
}

async fn an_external_name_changes_and_becomes_a_cluster_ip(site: &Site) {
    let target = |name: &str| format!("{name}.{}.svc.cluster.local", site.namespace());
    site.create(SERVICE, with_spec("alias", json!({"type": "ExternalName", "externalName": target("first")}))).await;
    site.run(pod("client")).await;
    for name in ["first", "second"] {
        let service = site.create(SERVICE, service(name, json!({}))).await;
        site.patch(SERVICE, "alias", json!({"spec": {"externalName": target(name)}})).await;
        let answers = format!("{}\n{}", target(name), cluster_ip(&service));
        site.expect("client", &[(lookup("a", &target("alias")), answers)]).await;
    }
    let plain =
        site.patch(SERVICE, "alias", service("alias", json!({"type": "ClusterIP", "externalName": null}))).await;
    site.expect("client", &[(lookup("a", &target("alias")), cluster_ip(&plain))]).await;
}

async fn a_pod_may_have_a_name_server_of_its_own(site: &Site) {
    let server = site.run(udp_server("server")).await;
    let config = json!({"nameservers": [pod_ip(&server)], "searches": ["own.test"]});
    site.run(pod("client").spec(json!({"dnsPolicy": "None", "dnsConfig": config}))).await;
    let file = format!("nameserver {}\nsearch own.test", pod_ip(&server));
    site.expect("client", &[("sort /etc/resolv.conf", file.as_str()), (&fetch("anything:8080"), "server")]).await;
}

async fn the_kubelet_manages_etc_hosts_unless_it_is_mounted_or_the_hosts(site: &Site) {
    let hosts = json!({"hostPath": {"path": "/etc/hosts", "type": "File"}});
    let aliases = json!({"hostAliases": [{"ip": "192.0.2.9", "hostnames": ["foo", "bar"]}]});
    site.run(pod("managed").spec(aliases)).await;
    site.run(pod("mounted").mount("/etc/hosts", hosts.clone()).mount("/original", hosts.clone())).await;
    site.run(pod("host").mount("/original", hosts).spec(json!({"hostNetwork": true}))).await;

    let header = "head -1 /etc/hosts";
    let alias = ("grep ^192.0.2.9 /etc/hosts | xargs", "192.0.2.9 foo bar");
    site.expect("managed", &[(header, "# Kubernetes-managed hosts file."), alias]).await;
    site.expect("mounted", &[("cmp /etc/hosts /original && echo same", "same")]).await;
    let missing = ("grep -cvxFf /etc/hosts /original", "0");
    site.expect("host", &[(header, "# Kubernetes-managed hosts file (host network)."), missing]).await;
}
