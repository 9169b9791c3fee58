//! What cert-manager does in the super cluster, as far as a syncer can tell.

use std::time::Duration;

use serde_json::{Value, json};

use crate::client::Client;
use crate::kinds::{CERTIFICATE, SECRET};
use crate::objects::{items, merged, name, secret, text, uid};
use crate::runtime::Task;

/// Issues the Certificates of one namespace until it is dropped.
pub struct Issuer {
    _task: Task,
}

impl Issuer {
    /// A Certificate is issued again when its Secret is missing or its spec has changed, and when
    /// [`Issuer::renew`] asks.
    pub fn start(namespace: &Client) -> Self {
        let client = namespace.clone();
        let task = Task::spawn(async move {
            loop {
                for certificate in client.try_list(CERTIFICATE, "").await.unwrap_or_default() {
                    serve(&client, &certificate).await;
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
        Self { _task: task }
    }

    /// As `cmctl renew`, and as cert-manager itself when the time has come.
    pub async fn renew(namespace: &Client, certificate: &str) {
        let issuing = json!({"status": {"conditions": [{"type": "Issuing", "status": "True"}]}});
        namespace.patch(CERTIFICATE, &format!("{certificate}/status"), issuing).await;
    }
}

async fn serve(client: &Client, certificate: &Value) {
    let (spec, generation) = (&certificate["spec"], &certificate["metadata"]["generation"]);
    let Ok(existing) = client.try_get(SECRET, text(&spec["secretName"])).await else { return };
    let is_current = |it: &Value| it["type"] == "Ready" && it["observedGeneration"] == *generation;
    if existing.is_some() && items(&certificate["status"]["conditions"]).iter().any(is_current) {
        return;
    }
    let hosts = Vec::from_iter(items(&spec["dnsNames"]).iter().map(|host| text(host).to_owned()));
    let issued = rcgen::generate_simple_self_signed(hosts).expect("the hosts are names");
    let (chain, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
    let pair = [("tls.crt", &*chain), ("tls.key", &*key)];
    // The owner is what --enable-certificate-owner-ref adds.
    let owner = json!({"apiVersion": CERTIFICATE.api_version, "kind": CERTIFICATE.name, "name": name(certificate), "uid": uid(certificate)});
    let metadata =
        json!({"annotations": {"cert-manager.io/certificate-name": name(certificate)}, "ownerReferences": [owner]});
    let desired =
        merged(secret(text(&spec["secretName"]), &pair), json!({"type": "kubernetes.io/tls", "metadata": metadata}));
    let written = match existing {
        Some(existing) => client.try_patch(SECRET, name(&existing), desired).await,
        None => client.try_create(SECRET, desired).await,
    };
    if written.is_ok() {
        let revision = certificate["status"]["revision"].as_u64().unwrap_or(0) + 1;
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        let status = json!({"status": {"revision": revision, "conditions": [ready]}});
        let _ = client.try_patch(CERTIFICATE, &format!("{}/status", name(certificate)), status).await;
    }
}
