//! Starts the kubelet API, and all else that the tenant calls at its port.

use super::Error;
use super::flags::{Flags, Usage};
use super::listen::{is_local, listen_address};
use crate::serve::{self, Options};
use crate::supervisor::essential;
use crate::sync::Context;
use crate::translate::Rules;
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::rc::Rc;
use tokio_util::sync::CancellationToken;

/// Serves in the background until `stop`, if there is an address to advertise.
pub async fn start(flags: &Flags, cx: &Rc<Context>, stop: &CancellationToken) -> Result<(), Error> {
    let Some(options) = options(flags, &cx.rules)? else { return Ok(()) };
    let serving = essential("the kubelet API", serve::bind(options, cx.clone()).await?);
    tokio::task::spawn_local(stop.clone().run_until_cancelled_owned(serving));
    Ok(())
}

/// Whether [`start`] would accept the certificates.
pub async fn check(flags: &Flags, rules: &Rules) -> Result<(), Error> {
    let Some(options) = options(flags, rules)? else { return Ok(()) };
    Ok(serve::check(&options).await?)
}

fn options(Flags { network, usage, .. }: &Flags, rules: &Rules) -> Result<Option<Options>, Error> {
    let Some((advertise, port)) = rules.kubelet_address else { return Ok(None) };
    // A Service leads all its ports to the one.
    let further =
        if network.advertise_service.is_none() && is_local(advertise) { &rules.nodes.own_ports[..] } else { &[] };
    let listen = [port].iter().chain(further).map(|port| listen_address(advertise, *port)).collect();
    let files = network.kubelet_cert.clone().zip(network.kubelet_key.clone());
    Ok(Some(Options { listen, advertise, files, kubelet_trust: kubelet_trust(usage)? }))
}

fn kubelet_trust(flags: &Usage) -> Result<Option<ClientConfig>, Error> {
    let refuse = |problem: String| {
        let file = flags.kubelet_stats_ca.clone().unwrap_or_default();
        Error::Flag { flag: format!("--kubelet-stats-ca {}", file.display()), problem }
    };
    let mut config = kube::Config::new(http::Uri::default());
    match &flags.kubelet_stats_ca {
        Some(file) => {
            let pem = std::fs::read(file).map_err(|error| refuse(format!("cannot read it: {error}")))?;
            let roots = Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten().map(|root| root.to_vec()));
            if roots.is_empty() {
                return Err(refuse("it holds no PEM certificate".into()));
            }
            config.root_cert = Some(roots);
        }
        None if flags.kubelet_stats_insecure_tls => {
            (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()))
        }
        None => return Ok(None),
    }
    config.rustls_client_config().map(Some).map_err(|error| refuse(error.to_string()))
}
