//! Addresses and names that work on a plain cluster.

use e2e::command::Command;
use hickory_proto::rr::RecordType;

use super::*;

fn listed(node: &Value, kind: &str) -> Vec<String> {
    let addresses = items(&node["status"]["addresses"]).iter().filter(|address| address["type"] == kind);
    addresses.map(|address| text(&address["address"]).to_owned()).collect()
}

#[tokio::test]
async fn a_mirror_lists_its_nodes_address_after_the_syncers() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::shared().await;
    let ns = rig.namespace("host-ip").await;
    let app = ns.run(pod("app")).await;
    let mirror = rig.tenant.get(NODE, text(&app["spec"]["nodeName"])).await;
    assert_eq!(listed(&mirror, "InternalIP"), [Rig::shared_address().unwrap(), text(&app["status"]["hostIP"])]);
    let real = rig.super_.get(NODE, name(&mirror)).await;
    assert!(real["status"]["images"].is_array() && mirror["status"]["images"].is_null());
    assert_eq!(mirror["status"]["runtimeHandlers"], real["status"]["runtimeHandlers"]);
    let name_server = format!("nameserver {}", Rig::shared_address().unwrap());
    assert!(ns.exec("app", "cat /etc/resolv.conf").await.contains(&name_server));
    let answer = shared_resolver().lookup("kube-dns.kube-system.svc.cluster.local.", RecordType::A).await;
    assert_eq!(answer.unwrap(), [Rig::shared_address().unwrap()]);
}

#[tokio::test]
async fn a_node_port_answers_at_the_internal_ip_of_a_tenant_that_is_set_up_for_it() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::private(PlaneSpec::default().apiserver_flag("--kubelet-preferred-address-types=Hostname")).await;
    let _syncer = rig.syncer().advertised().flag("--kubelet-address-type=Hostname").start().await;
    let ns = rig.namespace("internal").await;
    ns.tenant.create(SERVICE, service("web", json!({"type": "NodePort"}))).await;
    let web = ns.run(web_server("web", "hello")).await;
    let mirror = rig.tenant.get(NODE, text(&web["spec"]["nodeName"])).await;
    assert_eq!(listed(&mirror, "InternalIP"), [text(&web["status"]["hostIP"])]);
    let port = ns.super_.wait_exists(SERVICE, "web").await["spec"]["ports"][0]["nodePort"].take();
    let url = format!("http://{}:{port}/", listed(&mirror, "InternalIP")[0]);
    eventually("the node port answers", async || {
        let page = Command::new("curl").args(["-sS", "--noproxy", "*", "--max-time", "3", &url]).try_run().await?;
        ensure(page.trim() == "hello", page)
    })
    .await;
    assert_eq!(ns.tenant.kubectl(&["exec", "web", "--", "echo", "in"]).run().await, "in\n");

    // The tenant's own Service of that name comes first.
    let system = rig.existing_namespace("kube-system");
    system.tenant.create(SERVICE, selectorless("kube-dns")).await;
    let own = system.super_.wait_exists(SERVICE, "kube-dns").await;
    let resolver = Resolver::at(&listed(&mirror, "Hostname")[0]);
    eventually("the name is the tenant's", async || {
        let answer = resolver.lookup("kube-dns.kube-system.svc.cluster.local.", RecordType::A).await?;
        ensure(answer == [cluster_ip(&own)], answer.join(" "))
    })
    .await;
}

#[tokio::test]
async fn the_status_of_the_tenants_own_load_balancer_stays() {
    let ns = Rig::shared().await.namespace("own-balancer").await;
    let status = |host: &str| json!({"loadBalancer": {"ingress": [{"hostname": host}]}});
    for name in ["own", "operators"] {
        ns.tenant
            .create(
                SERVICE,
                service(name, json!({"type": "LoadBalancer", "loadBalancerClass": format!("example.com/{name}")})),
            )
            .await;
        ns.super_.wait_exists(SERVICE, name).await;
    }
    ns.tenant.patch(SERVICE, "own/status", json!({"status": status("own.example")})).await;
    // A run that has sent the second label began after the one that saw the status had ended.
    for round in ["1", "2"] {
        ns.tenant.patch(SERVICE, "own", json!({"metadata": {"labels": {"round": round}}})).await;
        ns.super_.wait(SERVICE, "own", |copy| copy["metadata"]["labels"]["round"] == round).await;
    }
    assert_eq!(ns.tenant.get(SERVICE, "own").await["status"], status("own.example"));

    ns.super_.patch(SERVICE, "operators/status", json!({"status": status("operators.example")})).await;
    ns.tenant.wait(SERVICE, "operators", |service| service["status"] == status("operators.example")).await;
}
