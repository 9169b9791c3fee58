//! Starts the DNS server.

use super::Error;
use super::flags::Network;
use super::listen::listen_address;
use crate::serve::dns::{Options, ResolvConf, Server};
use crate::supervisor;
use crate::sync::Context;
use std::rc::Rc;

/// Serves in the background until the process ends, if there is an address to advertise.
pub async fn start(flags: &Network, cx: &Rc<Context>) -> Result<(), Error> {
    let Some((advertise, _)) = cx.rules.kubelet_address else { return Ok(()) };
    let options = Options {
        listen: listen_address(advertise, flags.dns_port),
        cluster_domain: cx.rules.cluster_domain.clone(),
        upstreams: flags.dns_upstream.clone(),
        resolv_conf: ResolvConf::of_system(),
    };
    let server = Server::bind(options, cx.clone()).await?;
    tracing::info!(address = %server.address(), "serving DNS");
    let serve = async move { server.run().await.unwrap_or_else(|error| supervisor::fail(error.to_string())) };
    tokio::task::spawn_local(supervisor::essential("the DNS server", serve));
    Ok(())
}
