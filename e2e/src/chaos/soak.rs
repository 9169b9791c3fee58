//! What one long-lived syncer holds between seeds, when the clusters are empty again. Reads Linux's `/proc`.

use std::net::TcpListener;

use super::stage::Stage;
use crate::command::Command;

/// What counts as flat: the last quarter's median, against the second quarter's.
const TOLERANCE: f64 = 1.1;

/// A syncer's resources at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Resident memory.
    pub kib: u64,
    /// Its runtime's live tasks.
    pub tasks: u64,
    /// Its open sockets.
    pub sockets: u64,
}

impl Stage {
    pub(super) async fn start_lasting_syncer(&mut self) {
        let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port");
        let tenant = &self.tenants[0];
        tenant.start_syncer(tenant.launch().flag(format!("--metrics-address={address}"))).await;
        self.metrics_address = Some(address.to_string());
    }

    /// Measures a soak's syncer. A campaign has none that lasts.
    pub async fn sample(&self) -> Option<Sample> {
        let url = format!("http://{}/metrics", self.metrics_address.as_ref()?);
        let process = format!("/proc/{}", self.tenants[0].syncers.lock()[0].pid());
        let status = std::fs::read_to_string(format!("{process}/status")).expect("a soak needs Linux");
        let files = std::fs::read_dir(format!("{process}/fd")).expect("the syncer is our child");
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        let sockets = targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as u64;
        let metrics = Command::new("curl").args(["-fsS", "--noproxy", "*", &url]).run().await;
        Some(Sample { kib: number(&status, "VmRSS:"), tasks: number(&metrics, "syncer_tasks"), sockets })
    }
}

fn number(text: &str, name: &str) -> u64 {
    let line = text.lines().find(|line| line.starts_with(name));
    let number = line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
    number.unwrap_or_else(|| panic!("no {name} in:\n{text}"))
}

/// A line about each resource, or an error if one has grown. The first quarter is for warming up.
pub fn growth(samples: &[Sample]) -> Result<String, String> {
    let quarter = samples.len() / 4;
    if quarter == 0 {
        return Err(format!("{} samples show no trend: run longer", samples.len()));
    }
    let (mut lines, mut flat) = (Vec::new(), true);
    for (index, name) in ["resident KiB", "tasks", "sockets"].into_iter().enumerate() {
        let [early, late] = [&samples[quarter..2 * quarter], &samples[samples.len() - quarter..]].map(|part| {
            let mut values: Vec<u64> = part.iter().map(|it| [it.kib, it.tasks, it.sockets][index]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        flat &= late as f64 <= early as f64 * TOLERANCE;
        lines.push(format!("{name}: median {early} in the second quarter, {late} in the last"));
    }
    if flat { Ok(lines.join("\n")) } else { Err(lines.join("\n")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warming_up_is_flat_and_a_leak_is_not() {
        let run = |tasks: fn(u64) -> u64| -> Vec<Sample> {
            (0..40).map(|seed| Sample { kib: 30_000, tasks: tasks(seed), sockets: 7 }).collect()
        };
        assert!(growth(&run(|seed| 50 + seed.min(9))).is_ok());
        assert!(growth(&run(|seed| 50 + seed)).is_err());
        assert!(growth(&run(|_| 50)[..3]).is_err());
    }
}
