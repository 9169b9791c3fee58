//! The command line: flags, start-up checks, the daemon, and the operator's commands.

mod access;
mod advertise;
mod check;
mod cli;
mod connect;
mod daemon;
mod dns;
mod flags;
mod inspect;
mod kinds;
mod kubelet;
mod lifecycle;
mod listen;
mod logging;
mod output;
mod settings;
mod template;

use crate::api::{self, kubeconfig};
use clap::{CommandFactory, Parser};
use cli::{Cli, Command};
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
    #[error(transparent)]
    Request(#[from] api::Error),
    #[error("{0}")]
    Refused(String),
    #[error("cannot start: {0}")]
    System(#[from] std::io::Error),
}

/// Runs the `syncer` command with the process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    logging::init(cli.flags.operation.log_format);
    // One thread: the work is waiting for API servers, and `sync` counts on it.
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::from).and_then(|runtime| {
            let result = runtime.block_on(dispatch(&cli));
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if cli.command.is_some() => {
            eprintln!("error: {}", output::escaped(&error.to_string()));
            ExitCode::FAILURE
        }
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(cli: &Cli) -> Result<(), Error> {
    match &cli.command {
        None => daemon::run(&cli.flags).await,
        Some(Command::Check(args)) => check::run(args).await,
        Some(Command::Status(args)) => inspect::status::run(args).await,
        Some(Command::Explain(args)) => inspect::explain::run(args).await,
        Some(Command::Adopt(args)) => lifecycle::adopt::run(args).await,
        Some(Command::Cleanup(args)) => lifecycle::cleanup::run(args).await,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "syncer", &mut script);
            output::raw(&script);
            Ok(())
        }
    }
}
