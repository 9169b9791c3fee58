//! What a process costs, from Linux's `/proc`.

use e2e::syncer::Syncer;
use std::fs;
use std::time::Duration;

fn mebibytes(syncer: &Syncer, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", syncer.pid())).expect("the syncer runs");
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok());
    crate::rounded(kibibytes.expect("the field exists") / 1024.0)
}

pub fn resident_mib(syncer: &Syncer) -> f64 {
    mebibytes(syncer, "VmRSS:")
}

pub fn peak_mib(syncer: &Syncer) -> f64 {
    mebibytes(syncer, "VmHWM:")
}

/// The time that the syncer's present threads have run.
pub fn cpu(syncer: &Syncer) -> Duration {
    cpu_of(syncer.pid())
}

pub fn cpu_of(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the process runs").flatten();
    let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(times.filter_map(|time| time.split(' ').next()?.parse::<u64>().ok()).sum())
}

/// Its established TCP connections.
pub fn connections(syncer: &Syncer) -> usize {
    let files = fs::read_dir(format!("/proc/{}/fd", syncer.pid())).expect("the syncer runs").flatten();
    let open: Vec<String> =
        files.filter_map(|file| Some(fs::read_link(file.path()).ok()?.to_str()?.to_owned())).collect();
    let table = fs::read_to_string(format!("/proc/{}/net/tcp", syncer.pid())).expect("the syncer runs");
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    rows.filter(|row| row[3] == "01" && open.contains(&format!("socket:[{}]", row[9]))).count()
}
