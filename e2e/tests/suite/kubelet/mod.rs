//! The kubelet API: `kubectl` against the tenant, and callers that come straight to the syncer.

mod access;
pub mod metrics;
pub mod stats;
mod streams;
mod websocket;

use std::path::{Path, PathBuf};

use e2e::backend::backend;
use e2e::command::Command;
use e2e::kubeconfig::Kubeconfig;
use e2e::prelude::*;

/// The kubelet API of the node that a tenant's pod runs on, as an API server finds it.
async fn endpoint(rig: &Rig, pod: &Value) -> String {
    let status = rig.tenant.get(NODE, text(&pod["spec"]["nodeName"])).await["status"].take();
    let address = &status["addresses"][0];
    format!("https://{}:{}", text(&address["address"]), status["daemonEndpoints"]["kubeletEndpoint"]["Port"])
}

fn scratch_file(prefix: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = backend().directory().join(unique(prefix));
    std::fs::write(&path, content).unwrap();
    path
}

fn arg(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// curl's options for calling as this user.
fn certificate_of(user: &Kubeconfig) -> Vec<String> {
    let (certificate, key) = user.identity();
    vec!["--cert".to_owned(), arg(&scratch_file("client", [certificate, key].concat())).to_owned()]
}

/// The status and body of a request whose path is sent exactly as given.
async fn call(options: &[String], url: &str) -> (u16, String) {
    let curl = Command::new("curl").args(["-sSk", "--path-as-is", "--noproxy", "*", "-w", "%{http_code}", url]);
    let mut body = curl.args(options).run().await;
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}
