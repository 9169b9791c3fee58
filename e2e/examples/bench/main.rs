//! The benchmark behind `hack/bench`. `docs/performance.md` explains each figure.

mod bulk;
mod fleet;
mod limit;
mod process;
mod stage;
mod yardstick;

use clap::{Parser, ValueEnum};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// Latency, a burst and a restart, beside direct writes
    Yardstick,
    /// The same latency and burst with no syncer: only the requests that one needs
    Limit,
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
    /// 20 syncers, and a restart of the super cluster's API server
    Fleet,
}

/// Prints one line of JSON for each scenario. Each runs on two control planes of its own.
#[derive(Parser)]
#[command(name = "hack/bench")]
struct Arguments {
    /// The size of the burst
    #[arg(long, default_value_t = 2000)]
    pods: usize,
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { pods, scenarios } = Arguments::parse();
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        let name = format!("{scenario:?}").to_lowercase();
        eprintln!("measuring: {name}");
        let stage = stage::Stage::start().await;
        let figures = match scenario {
            Scenario::Yardstick => yardstick::measure(&stage, pods).await,
            Scenario::Limit => limit::measure(&stage, pods).await,
            Scenario::Scale => bulk::scale(&stage, pods).await,
            Scenario::Namespaces => bulk::namespaces(&stage).await,
            Scenario::Secrets => bulk::secrets(&stage).await,
            Scenario::Fairness => bulk::fairness(&stage).await,
            Scenario::Idle => fleet::idle(&stage).await,
            Scenario::Fleet => fleet::restart(&stage).await,
        };
        println!("{}", Value::from(Map::from_iter([(name, figures)])));
    }
}

/// With two decimals.
fn rounded(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}
