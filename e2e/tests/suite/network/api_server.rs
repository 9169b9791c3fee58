//! From a pod to the tenant's API server, and back.

use std::sync::Arc;

use base64::prelude::*;
use e2e::prelude::*;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;

use super::endpoints::{backends, wait_routed};
use super::*;
use e2e::kinds::Kind;

const WEBHOOK: Kind = Kind::global(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
const API_SERVICE: Kind = Kind::global("apiregistration.k8s.io/v1", "APIService", "apiservices");

/// Prints the status of a request that only the tenant's API server can grant.
fn ask_api_server(host: &str) -> String {
    format!(
        "cd {TOKEN_DIRECTORY}; curl -sS --max-time 3 --cacert ca.crt -H \"Authorization: Bearer $(cat token)\" \
         -o /dev/null -w '%{{http_code}}' https://{host}/api"
    )
}

#[tokio::test]
async fn a_stock_kubectl_in_a_pod_lists_its_own_namespace() {
    needs!(Need::Kubelet);
    let paths = std::env::var_os("PATH").unwrap();
    let find =
        |program| std::env::split_paths(&paths).map(|directory| directory.join(program)).find(|path| path.is_file());
    backend().load_image("docker.io/library/kubectl:e2e", &[&find("kubectl").unwrap(), &find("curl").unwrap()]);
    let ns = Rig::shared().await.namespace("kubectl").await;
    let role = json!({"kind": "Role", "name": "reader", "apiGroup": "rbac.authorization.k8s.io"});
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]);
    ns.tenant.create(ROLE, merged(named("reader"), json!({"rules": rules}))).await;
    let subjects = json!([{"kind": "ServiceAccount", "name": "default", "namespace": ns.name}]);
    ns.tenant.create(ROLE_BINDING, merged(named("reader"), json!({"roleRef": role, "subjects": subjects}))).await;
    let original = ns.run(pod("client").container(json!({"image": "kubectl:e2e"}))).await;

    ns.wait_output("client", "kubectl get pods -o jsonpath={..metadata.uid}", uid(&original)).await;
    for host in ["kubernetes.default.svc", "kubernetes.default.svc.cluster.local."] {
        ns.wait_output("client", &ask_api_server(host), "200").await;
    }
}

/// A webhook on this host that admits nothing. Gives its port and its certificate.
async fn start_webhook(host: &str, name: &str) -> (u16, String) {
    let identity = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(e2e::kubeconfig::crypto());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(
        tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap(),
    ));
    let listener = TcpListener::bind((host, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let deny = |request: http::Request<Incoming>| async {
        let mut review: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap();
        review["response"] =
            json!({"uid": review["request"].take()["uid"], "allowed": false, "status": {"message": "not today"}});
        Ok::<_, hyper::Error>(
            http::Response::builder().header("content-type", "application/json").body(review.to_string()).unwrap(),
        )
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = tls.accept(stream).await else { continue };
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(deny)));
        }
    });
    (port, identity.cert.pem())
}

#[tokio::test]
async fn a_webhook_in_a_pod_works_although_its_cluster_ip_was_refused() {
    needs!(Need::Kubelet);
    let (rig, host) = (Rig::shared().await, backend().host_address().unwrap());
    let ns = rig.namespace("webhook").await;
    let (port, certificate) = start_webhook(&host, &format!("hook.{}.svc", ns.name)).await;
    create_with_taken_addresses(&ns, service("hook", json!({}))).await;
    let client = json!({"service": {"namespace": ns.name, "name": "hook", "port": 80}, "caBundle": BASE64_STANDARD.encode(certificate)});
    let webhook = json!({
        "name": "hook.example.com", "clientConfig": client, "failurePolicy": "Fail", "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}],
    });
    rig.tenant.create(WEBHOOK, merged(named(&ns.name), json!({"webhooks": [webhook]}))).await;
    let refused_with = async |cause: &str| match ns.tenant.try_create(SECRET, named(&unique("probe"))).await {
        Ok(_) => Err("admitted".to_owned()),
        Err(error) => ensure(error.message.contains(cause), error),
    };
    eventually("the webhook fails closed", async || refused_with("failed calling webhook").await).await;

    // The image has no TLS server, so the pod passes its connections on to this process.
    ns.run(pod("hook").label("app", "hook").script(&format!("nc -ll -p 8080 -e nc {host} {port}"))).await;
    eventually("the webhook answers", async || refused_with("not today").await).await;
    rig.tenant.delete(WEBHOOK, &ns.name).await;
}

#[tokio::test]
async fn pods_follow_a_moved_api_server_past_a_dead_api_service() {
    needs!(Need::Kubelet);
    let rig = Rig::private(PlaneSpec::default()).await;
    let dead = json!({
        "group": "dead.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "dead"},
    });
    rig.tenant.create(API_SERVICE, merged(named("v1.dead.example.com"), json!({"spec": dead}))).await;
    rig.tenant.wait(API_SERVICE, "v1.dead.example.com", |api| condition(api, "Available")["status"] == "False").await;
    let mut syncer = rig.syncer().advertised().flag("--cluster-domain=tenant.test").start().await;
    let (ns, default) = (rig.namespace("moved").await, rig.existing_namespace("default"));
    let client = ns.run(pod("client").spec(json!({"hostname": "client", "subdomain": "apps"}))).await;
    let ask = ask_api_server("$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT");
    ns.wait_output("client", &ask, "200").await;
    assert_eq!(ns.exec("client", "hostname -f").await.trim(), format!("client.apps.{}.svc.tenant.test", ns.name));
    let first = default.super_.get(SERVICE, "kubernetes").await;
    let lookup = "nslookup -type=a kubernetes.default.svc.tenant.test | sed -n '/^Name/,$s/^Address: //p'";
    ns.wait_output("client", lookup, cluster_ip(&first)).await;

    // Running pods have its address in /etc/hosts, so it survives the loss of the copy and that of the original.
    default.super_.delete(SERVICE, "kubernetes").await;
    let second = default.super_.wait(SERVICE, "kubernetes", |copy| uid(copy) != uid(&first)).await;
    assert_eq!(cluster_ip(&second), cluster_ip(&first));
    default.tenant.delete(SERVICE, "kubernetes").await;
    let original =
        default.tenant.wait(SERVICE, "kubernetes", |service| annotation(service, CLUSTER_IP).is_some()).await;
    assert_eq!(annotation(&original, CLUSTER_IP), Some(cluster_ip(&first)));
    syncer.kill();
    default.super_.delete(SERVICE, "kubernetes").await;

    let address = backend().new_host_address().unwrap();
    rig.tenant.move_api_server(&address).await;
    syncer.restart().await;
    assert_eq!(cluster_ip(&default.super_.wait_exists(SERVICE, "kubernetes").await), cluster_ip(&first));
    wait_routed(&default, "kubernetes", &[&address]).await;
    ns.wait_output("client", &ask, "200").await;

    // The tenant can write these too, so they must not open a way around the policy on endpoints.
    let mut forged = backends(ENDPOINT_SLICE, "kubernetes", &["192.0.2.7"]);
    forged["metadata"]["name"] = json!("forged");
    default.tenant.create(ENDPOINT_SLICE, forged).await;
    wait_warning(&default, "forged", "PolicyRemoved", "192.0.2.7").await;
    let own_pod = json!([{"op": "add", "path": "/endpoints/-", "value": {"addresses": [pod_ip(&client)]}}]);
    // The API server undoes this every ten seconds.
    eventually("not even the tenant's own pod gets in", async || {
        default.tenant.try_patch(ENDPOINT_SLICE, "kubernetes", own_pod.clone()).await?;
        let events = Value::from(default.tenant.events("kubernetes").await).to_string();
        ensure(events.contains(&format!("{} gets no traffic", pod_ip(&client))), events)
    })
    .await;
    wait_routed(&default, "kubernetes", &[&address]).await;
}
