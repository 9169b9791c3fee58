//! Traefik on this host, as the controller of one GatewayClass in the super cluster.

use std::fs::File;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::backend::backend;
use crate::client::Client;
use crate::definitions::{define, define_with};
use crate::kinds::*;
use crate::objects::{merged, named, unique};

const BACKEND_TLS: Kind = Kind::namespaced("gateway.networking.k8s.io/v1", "BackendTLSPolicy", "backendtlspolicies");

/// It ends when this is dropped.
pub struct Traefik {
    /// Where it listens, and what its Gateways show.
    pub address: String,
    /// The name of its GatewayClass.
    pub class: String,
    port: u16,
    _process: tokio::process::Child,
}

impl Traefik {
    /// Installs the Gateway API's kinds, and serves the listeners that have this port.
    pub async fn start(super_: &Client, port: u16) -> Self {
        let kinds = [GATEWAY_CLASS, GATEWAY, HTTP_ROUTE, GRPC_ROUTE, TLS_ROUTE, BACKEND_TLS];
        futures::future::join_all(kinds.map(|kind| define(super_, kind))).await;
        define_with(super_, REFERENCE_GRANT, false).await;
        let (class, address) = (unique("traefik"), backend().new_host_address().expect("a network"));
        let spec = json!({"controllerName": "traefik.io/gateway-controller"});
        super_
            .create(GATEWAY_CLASS, json!({"metadata": {"name": class, "labels": {"test": class}}, "spec": spec}))
            .await;
        let settings = [
            format!("--providers.kubernetesgateway.labelselector=test={class}"),
            format!("--providers.kubernetesgateway.statusaddress.ip={address}"),
            format!("--entrypoints.web.address={address}:{port}"),
            "--providers.providersthrottleduration=100ms".into(),
            "--global.checknewversion=false".into(),
        ];
        let log = File::create(backend().directory().join(format!("{class}.log"))).expect("the log can be made");
        let process = super_.tool("traefik").args(settings).into_inner().stdout(log).stderr(Stdio::null()).spawn();
        Self { address, class, port, _process: process.expect("it starts") }
    }

    /// A Gateway of its class with one listener, for HTTP unless `listener` says otherwise.
    pub fn gateway(&self, name: &str, listener: Value) -> Value {
        let open = json!({"name": "web", "port": self.port, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}});
        merged(named(name), json!({"spec": {"gatewayClassName": self.class, "listeners": [merged(open, listener)]}}))
    }
}
