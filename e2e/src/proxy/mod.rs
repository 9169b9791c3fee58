//! A TLS proxy between the syncer and a real API server, with HTTP/2 on both sides, that injects faults.
//! Connection upgrades (`exec`, `port-forward`) do not pass through it.

mod fault;
mod relay;
mod request;

use std::sync::Arc;

use base64::prelude::*;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use serde_json::json;
use tokio_rustls::TlsAcceptor;

use self::fault::Faults;
pub use self::fault::{Exchange, Fault, Injection};
use self::relay::Relay;
pub use self::request::ApiRequest;
use crate::kubeconfig::{Kubeconfig, crypto};
use crate::runtime::Task;

/// A running proxy. On drop, it closes its port and all its connections.
pub struct Proxy {
    kubeconfig: Kubeconfig,
    faults: Arc<Faults>,
    _server: Task,
}

impl Proxy {
    /// Listens on loopback, and relays to the server of `upstream` as its user.
    pub fn start(upstream: &Kubeconfig) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        // It lends its credentials, so it admits only those who have some for this cluster.
        let clients =
            WebPkiClientVerifier::builder_with_provider(upstream.roots().into(), crypto()).build().expect("a CA");
        let mut tls = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .expect("TLS versions")
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![identity.cert.der().clone()], key.into())
            .expect("the key fits");
        tls.alpn_protocols = vec![b"h2".to_vec()];

        let faults = Arc::<Faults>::default();
        let relay = Arc::new(Relay::new(TlsAcceptor::from(Arc::new(tls)), upstream, faults.clone()));
        let (server, address) = Task::serve(move |stream| relay.clone().serve(stream));
        let kubeconfig = upstream.edited(|config| {
            let ca = BASE64_STANDARD.encode(identity.cert.pem());
            config["clusters"][0]["cluster"] =
                json!({"server": format!("https://{address}"), "certificate-authority-data": ca});
        });
        Self { kubeconfig, faults, _server: server }
    }

    /// The kubeconfig file that leads through this proxy.
    pub fn kubeconfig(&self) -> &std::path::Path {
        self.kubeconfig.path()
    }

    /// Applies a fault to matching requests until the result is dropped. Faults on events also hit open watches.
    pub fn inject(&self, fault: Fault, matches: impl Fn(&ApiRequest) -> bool + Send + Sync + 'static) -> Injection {
        self.faults.add(fault, Box::new(matches))
    }

    /// Tells `observer`, and no earlier one, of each write that is passed on, once the server has answered.
    pub fn observe(&self, observer: impl Fn(Exchange) + Send + Sync + 'static) {
        *self.faults.observer.lock() = Some(Arc::new(observer));
    }

    /// Every request that has arrived, in order.
    pub fn requests(&self) -> Vec<ApiRequest> {
        self.faults.requests()
    }
}
