//! Starts the DNS server.

use super::Error;
use super::flags::Network;
use super::listen::listen_address;
use crate::serve::dns::{Options, ResolvConf, Server};
use crate::sync::Syncer;
use std::sync::Arc;

/// Serves in the background until the process ends, if there is an address to advertise.
pub async fn start(flags: &Network, syncer: &Arc<Syncer>) -> Result<(), Error> {
    let Some((advertise, _)) = syncer.rules.kubelet_address else { return Ok(()) };
    let options = Options {
        listen: listen_address(advertise, flags.dns_port),
        cluster_domain: syncer.rules.cluster_domain.clone(),
        upstreams: flags.dns_upstream.clone(),
        resolv_conf: ResolvConf::of_system(),
    };
    let server = Server::bind(options, syncer.clone()).await?;
    tracing::info!(address = %server.address(), "serving DNS");
    tokio::spawn(async move {
        if let Err(error) = server.run().await {
            tracing::error!("{error}");
        }
    });
    Ok(())
}
