//! The command line: flags, start-up checks, and the daemon.

mod access;
mod advertise;
mod connect;
mod daemon;
mod dns;
mod flags;
mod kinds;
mod kubelet;
mod listen;
mod logging;
mod settings;
mod template;

use crate::api::{self, kubeconfig};
use clap::Parser;
use std::process::ExitCode;

/// Why the command ends early. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubeconfig(#[from] kubeconfig::Error),
    #[error(transparent)]
    Dns(#[from] crate::serve::dns::Error),
    #[error(transparent)]
    Kubelet(#[from] crate::serve::kubelet::Error),
    #[error("{source}. Check the server, certificate authority, credentials and rights in --{}-kubeconfig", .side.label())]
    Access { side: kubeconfig::Side, source: api::Error },
    #[error(
        "both kubeconfigs lead to the same cluster. Point --tenant-kubeconfig at the tenant and --super-kubeconfig at the super cluster"
    )]
    SameCluster,
    #[error("{0}")]
    WrongIdentity(String),
    #[error("{flag}: {problem}")]
    Flag { flag: String, problem: String },
    #[error("cannot start: {0}")]
    System(#[from] std::io::Error),
}

/// Runs the `syncer` command with the process's arguments.
pub fn run() -> ExitCode {
    let flags = flags::Flags::parse();
    logging::init(flags.log_format);
    // One thread: the work is waiting for API servers, and `sync` counts on it.
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::from).and_then(|runtime| {
            let result = runtime.block_on(daemon::run(&flags));
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
