//! A real mutating webhook in the super cluster.

use std::convert::Infallible;
use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use e2e::kubeconfig::crypto;
use e2e::prelude::*;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{debug_with_fresh_secret, names, reports, wait_quiet};

const WEBHOOK: Kind =
    Kind::global("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

/// Adds a sidecar in first place, a label and a gate to a new pod, and overrules the label `tier` on every write.
async fn mutate(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let mut review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let request = review["request"].take();
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut patch = vec![add("/metadata/labels/tier", json!("overruled"))];
    if request["operation"] == "CREATE" {
        let gates = [items(&request["object"]["spec"]["schedulingGates"]), &[json!({"name": "mesh.example/gate"})]];
        patch.extend([
            add("/spec/containers/0", json!({"name": "mesh", "image": IMAGE})),
            add("/metadata/labels/mesh", json!("on")),
            add("/spec/schedulingGates", json!(gates.concat())),
        ]);
    }
    let patch = BASE64_STANDARD.encode(json!(patch).to_string());
    review["response"] = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string().into()).unwrap())
}

/// Serves until the test ends, and gives the `clientConfig` that leads here.
async fn serve() -> Value {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into());
    let (tls, listener) = (TlsAcceptor::from(Arc::new(tls.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("https://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = tls.accept(stream);
            tokio::spawn(async move {
                let stream = TokioIo::new(handshake.await.ok()?);
                http1::Builder::new().serve_connection(stream, service_fn(mutate)).await.ok()
            });
        }
    });
    json!({"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())})
}

#[tokio::test]
async fn its_sidecar_label_and_gate_stay_on_the_copy_and_nothing_loops() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("webhook").await;
    let webhook = json!({
        "name": "mesh.example.com", "clientConfig": serve().await, "timeoutSeconds": 30,
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.super_name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"]}],
    });
    rig.super_.create(WEBHOOK, merged(named(&ns.name), json!({"webhooks": [webhook]}))).await;
    eventually("the webhook is in force", async || {
        let probe = pod("probe").label("a", "b").spec(json!({"serviceAccountName": "syncer.internal.pod"}));
        let probe = merged(probe, json!({"apiVersion": "v1", "kind": "Pod"}));
        let path = format!("{}?dryRun=All", ns.super_.path(POD));
        let mutated = ns.super_.request(http::Method::POST, &path, Some(&probe)).await?;
        ensure(mutated["metadata"]["labels"]["mesh"] == "on", "not yet")
    })
    .await;

    let audit = rig.super_.audit();
    let own_gate = json!({"schedulingGates": [{"name": "example.com/own"}]});
    ns.tenant.create(POD, pod("app").label("tier", "web").spec(own_gate)).await;
    ns.super_.wait(POD, "app", |copy| names(&copy["spec"]["schedulingGates"]).len() == 2).await;
    ns.tenant.patch(POD, "app", json!({"spec": {"schedulingGates": null}})).await;
    ns.super_.wait(POD, "app", |copy| names(&copy["spec"]["schedulingGates"]) == ["mesh.example/gate"]).await;
    wait_quiet(rig, &ns).await;
    ns.super_.patch(POD, "app", json!({"spec": {"schedulingGates": null}})).await;
    ns.tenant.wait(POD, "app", is_ready).await;

    let image = format!("docker.io/library/{IMAGE}");
    let change = json!([
        {"op": "add", "path": "/spec/containers/0/image", "value": image},
        {"op": "add", "path": "/metadata/labels/new", "value": "1"},
    ]);
    ns.tenant.patch(POD, "app", change).await;
    ns.tenant.wait(POD, "app", |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1 && is_ready(pod)).await;
    debug_with_fresh_secret(&ns, "app", "debug").await;
    wait_quiet(rig, &ns).await;

    let (original, copy) = (ns.tenant.get(POD, "app").await, ns.super_.get(POD, "app").await);
    assert_eq!(names(&copy["spec"]["containers"]), ["mesh", "app"]);
    assert_eq!([0, 1].map(|index| text(&copy["spec"]["containers"][index]["image"])), [IMAGE, &image]);
    assert_eq!(["mesh", "tier", "new"].map(|key| text(&copy["metadata"]["labels"][key])), ["on", "overruled", "1"]);
    assert_eq!(original["metadata"]["labels"], json!({"tier": "web", "new": "1"}));
    assert_eq!(names(&original["status"]["containerStatuses"]), ["app"]);
    assert!(!original.to_string().contains("mesh"), "{original:#}");
    assert_eq!(reports(&ns, "app").await, [""; 0]);
    let events = ns.tenant.events("app").await;
    assert!(events.iter().all(|event| event["involvedObject"]["fieldPath"] != "spec.containers{mesh}"), "{events:#?}");
    // Each of the tenant's changes, and each of the super cluster's, may be worth one try.
    let mut writes = audit.writes();
    writes.retain(|write| write.namespace == ns.super_name && write.resource == "pods" && write.code < 300);
    assert!(writes.len() <= 8, "{writes:#?}");
    rig.super_.delete(WEBHOOK, &ns.name).await;
}
