//! The benchmark behind `hack/bench`. `docs/operator/performance.md` explains each figure.

mod against;
mod bulk;
mod cost;
mod crowds;
mod dns;
mod features;
mod fleet;
mod growth;
mod limit;
mod limits;
mod process;
mod stage;
mod yardstick;

use clap::{Parser, ValueEnum};
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// Latency, a burst and a restart, beside direct writes and beside the bare requests that any syncer needs
    Yardstick,
    /// The syncer's own part of that, and its writes at rest, in a shorter run
    Cost,
    /// Latency and idle memory with the optional features on
    Features,
    /// Ten times the burst
    Scale,
    /// 500 namespaces
    Namespaces,
    /// 500 Secrets of 256 KiB
    Secrets,
    /// A new pod and a token renewal behind a backlog
    Fairness,
    /// A converged syncer
    Idle,
    /// Queries beside CoreDNS, and in a large headless Service
    Dns,
    /// A pod beside 1,000 Services, and many unreferenced copies
    Growth,
    /// A pod among 10 NetworkPolicies, and among 1,000
    Policies,
    /// A pod beside namespaces whose webhook hangs, and a caller beside idle ones
    Crowds,
    /// Input at and past each limit, under a memory cap
    Limits,
    /// Many tenants with two replicas each, and restarts of the super cluster's API servers
    Fleet,
}

/// Prints one line of JSON for each scenario. Each runs on two control planes of its own.
#[derive(Parser)]
#[command(name = "hack/bench")]
struct Arguments {
    /// The size of the burst
    #[arg(long, default_value_t = 2000)]
    pods: usize,
    /// The size of the fleet
    #[arg(long, default_value_t = 100)]
    tenants: usize,
    /// Another binary to measure in turn with this one
    #[arg(long)]
    against: Option<PathBuf>,
    /// How often each of the two is measured
    #[arg(long, default_value_t = 1, requires = "against", value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { pods, tenants, against, rounds, scenarios } = Arguments::parse();
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        let name = format!("{scenario:?}").to_lowercase();
        let figures = match &against {
            Some(other) => {
                let sizes = [format!("--pods={pods}"), format!("--tenants={tenants}")];
                against::measure(&name, &sizes, other, rounds.into()).await
            }
            None => {
                eprintln!("measuring: {name}");
                measure(*scenario, pods, tenants).await
            }
        };
        println!("{}", Value::from(Map::from_iter([(name, figures)])));
    }
}

async fn measure(scenario: Scenario, pods: usize, tenants: usize) -> Value {
    let stage = stage::Stage::start().await;
    match scenario {
        Scenario::Yardstick => yardstick::measure(&stage, pods).await,
        Scenario::Cost => cost::measure(&stage, pods).await,
        Scenario::Features => features::measure(&stage).await,
        Scenario::Scale => bulk::scale(&stage, pods).await,
        Scenario::Namespaces => bulk::namespaces(&stage).await,
        Scenario::Secrets => bulk::secrets(&stage).await,
        Scenario::Fairness => bulk::fairness(&stage).await,
        Scenario::Idle => fleet::idle(&stage).await,
        Scenario::Dns => dns::measure(&stage).await,
        Scenario::Growth => growth::measure(&stage).await,
        Scenario::Policies => growth::policies(&stage).await,
        Scenario::Crowds => crowds::measure(&stage).await,
        Scenario::Limits => limits::measure(&stage).await,
        Scenario::Fleet => fleet::measure(&stage, tenants).await,
    }
}

/// With two decimals.
fn rounded(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

fn milliseconds(time: Duration) -> f64 {
    rounded(time.as_secs_f64() * 1000.0)
}

/// The 50th and the 95th, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort();
    [50, 95].map(|percent| milliseconds(times[times.len() * percent / 100]))
}
