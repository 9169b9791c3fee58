//! The runner behind `hack/chaos`. It needs a lab.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use e2e::chaos::{Mode, Stage, Tally, growth};

/// The options are described in `hack/chaos`.
#[derive(Parser)]
struct Options {
    #[arg(long)]
    seed: Option<u32>,
    #[arg(long, default_value_t = 0)]
    minutes: u32,
    #[arg(long, requires = "minutes")]
    soak: bool,
    #[arg(long, conflicts_with_all = ["seed", "minutes", "soak"])]
    crashes: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut stage = Stage::start(if options.soak { Mode::Soak } else { Mode::Campaign }).await;
    let mut total = Tally::default();
    let outcome = match options.crashes {
        true => crashes(&stage, &mut total).await,
        false => seeds(&mut stage, &options, &mut total).await,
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
    for seed in u64::from(options.seed.unwrap_or_else(|| rand::random_range(0..1_000_000))).. {
        let (tally, summary) = stage.run(seed).await.map_err(|failure| failure.to_string())?;
        total.merge(&tally);
        let sample = stage.sample().await;
        let held = sample.map(|it| format!("; {} KiB, {} tasks, {} sockets", it.kib, it.tasks, it.sockets));
        println!("{:>5} s  seed {seed}: {summary}{}", start.elapsed().as_secs(), held.unwrap_or_default());
        samples.extend(sample);
        if start.elapsed() >= Duration::from_secs(60) * options.minutes {
            break;
        }
    }
    if options.soak {
        println!("{}", growth(&samples).map_err(|figures| format!("the soak is not flat\n{figures}"))?);
    }
    Ok(())
}
