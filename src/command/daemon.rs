//! The main job: sync until told to stop.

use super::flags::Flags;
use super::{Error, connect, dns, kubelet, settings};
use crate::sync::Syncer;
use std::sync::Arc;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub async fn run(flags: &Flags) -> Result<(), Error> {
    let stop = stop_on_signal()?;
    let Some(syncer) = stop.run_until_cancelled(start(flags)).await.transpose()? else { return Ok(()) };
    if syncer.rules.kubelet_address.is_none() {
        tracing::warn!("without --advertise-address, the tenant has no DNS and no logs, exec or port-forward");
    }
    dns::start(&flags.network, &syncer).await?;
    kubelet::start(&flags.network, &syncer, &stop).await?;
    tokio::select! {
        () = syncer.watch() => {}
        () = syncer.lead(&stop, false) => {}
    }
    tracing::info!("stopped");
    Ok(())
}

async fn start(flags: &Flags) -> Result<Arc<Syncer>, Error> {
    let clusters = connect::connect(&flags.connection).await?;
    let (rules, settings) = settings::resolve(flags, &clusters).await?;
    Ok(Syncer::new(rules, settings, clusters.tenant, clusters.host, clusters.gate))
}

fn stop_on_signal() -> Result<CancellationToken, Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        let _cancels_on_drop = guard;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    Ok(stop)
}
