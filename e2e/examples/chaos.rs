//! The runner behind `hack/chaos`, which needs a lab, and behind `hack/kind --chaos`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use e2e::chaos::{KindStage, Mode, Stage, Tally, growth};

/// The options are described in `hack/chaos`.
#[derive(Parser)]
struct Options {
    #[arg(long)]
    seed: Option<u32>,
    #[arg(long, default_value_t = 0)]
    minutes: u32,
    #[arg(long, default_value_t = 0, conflicts_with_all = ["crashes", "kind"])]
    faults: usize,
    #[arg(long, requires = "minutes")]
    soak: bool,
    #[arg(long, conflicts_with_all = ["seed", "minutes", "soak"])]
    crashes: bool,
    /// The name of the cluster that `hack/kind --chaos` has set up.
    #[arg(long, conflicts_with_all = ["soak", "crashes"])]
    kind: Option<String>,
}

impl Options {
    fn seeds(&self) -> impl Iterator<Item = u64> {
        u64::from(self.seed.unwrap_or_else(|| rand::random_range(0..1_000_000)))..
    }

    fn is_enough(&self, start: Instant, total: &Tally) -> bool {
        start.elapsed() >= Duration::from_secs(60) * self.minutes && total.faults() >= self.faults
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut total = Tally::default();
    let outcome = match &options.kind {
        Some(cluster) => seeds_on_kind(&mut KindStage::start(cluster).await, &options, &mut total).await,
        None => {
            let mut stage = Stage::start(if options.soak { Mode::Soak } else { Mode::Campaign }).await;
            if options.crashes {
                crashes(&stage, &mut total).await
            } else {
                seeds(&mut stage, &options, &mut total).await
            }
        }
    };
    println!("{total}");
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            println!("\n{failure}");
            ExitCode::FAILURE
        }
    }
}

async fn crashes(stage: &Stage, total: &mut Tally) -> Result<(), String> {
    for (finishes, life) in [(true, "finishes"), (false, "is deleted while it runs")] {
        let tally = stage.crash_at_every_write(finishes).await.map_err(|failure| failure.to_string())?;
        println!("a pod that {life}: the same end after a crash at each of {} writes", tally.faults());
        total.merge(&tally);
    }
    Ok(())
}

async fn seeds(stage: &mut Stage, options: &Options, total: &mut Tally) -> Result<(), String> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    for seed in options.seeds() {
        let (tally, summary) = stage.run(seed).await.map_err(|failure| failure.to_string())?;
        total.merge(&tally);
        let sample = stage.sample().await;
        let held = sample.map(|it| format!("; {} KiB, {} tasks, {} sockets", it.kib, it.tasks, it.sockets));
        println!("{:>5} s  seed {seed}: {summary}{}", start.elapsed().as_secs(), held.unwrap_or_default());
        samples.extend(sample);
        if options.is_enough(start, total) {
            break;
        }
    }
    if options.soak {
        println!("{}", growth(&samples).map_err(|figures| format!("the soak is not flat\n{figures}"))?);
    }
    Ok(())
}

async fn seeds_on_kind(stage: &mut KindStage, options: &Options, total: &mut Tally) -> Result<(), String> {
    let start = Instant::now();
    for seed in options.seeds() {
        let (tally, summary) = stage.run(seed).await.map_err(|failure| failure.to_string())?;
        total.merge(&tally);
        println!("{:>5} s  seed {seed}: {summary}", start.elapsed().as_secs());
        if options.is_enough(start, total) {
            break;
        }
    }
    Ok(())
}
