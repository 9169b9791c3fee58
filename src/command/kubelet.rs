//! Starts the kubelet API.

use super::Error;
use super::flags::Network;
use super::listen::listen_address;
use crate::api::Kind;
use crate::serve::kubelet::{self, Options, Pods};
use crate::sync::Syncer;
use crate::translate::Rules;
use crate::translate::marks::Marks;
use crate::translate::names::TenantName;
use serde_json::Value;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Serves in the background until `stop`, if there is an address to advertise.
pub async fn start(flags: &Network, syncer: &Syncer, stop: &CancellationToken) -> Result<(), Error> {
    let Some(options) = options(flags, &syncer.rules) else { return Ok(()) };
    let (tenant, host) = (syncer.tenant.transport.clone(), syncer.host.transport.clone());
    let server = kubelet::bind(options, tenant, host, Arc::new(syncer.rules.tenant.clone())).await?;
    tokio::spawn(server.run(stop.clone()));
    Ok(())
}

/// Whether [`start`] would accept the serving certificate.
pub async fn check(flags: &Network, rules: &Rules) -> Result<(), Error> {
    let Some(options) = options(flags, rules) else { return Ok(()) };
    Ok(kubelet::check(&options).await?)
}

fn options(flags: &Network, rules: &Rules) -> Option<Options> {
    let (advertise, port) = rules.kubelet_address?;
    let listen = listen_address(advertise, port);
    Some(Options { listen, advertise, cert: flags.kubelet_cert.clone(), key: flags.kubelet_key.clone() })
}

impl Pods for TenantName {
    fn super_namespace(&self, tenant_namespace: &str) -> String {
        self.namespace(tenant_namespace)
    }

    fn is_copy(&self, live_super_pod: &Value, name: &str) -> bool {
        Marks::of_value(live_super_pod).origin(self, Kind::POD, name).is_some()
    }
}
