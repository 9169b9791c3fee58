//! Names this process in the Lease, and proves that a holder has ended.
//!
//! Before it claims the Lease, a process locks a file of its own name. The kernel keeps that lock while the process is
//! frozen, and lifts it when the process ends. A holder on another machine has no such file here.

use crate::translate::json::hash;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// It outlasts a container in its pod, and can be written when the root file system cannot.
const SHARED_MEMORY: &str = "/dev/shm";

pub struct Process {
    pub identity: String,
    lock: Option<File>,
}

impl Process {
    pub fn new() -> Self {
        let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "syncer".into());
        let identity = format!("{}_{:016x}_pid{}", machine.trim(), rand::random::<u64>(), std::process::id());
        Self { identity, lock: None }
    }

    /// Lets a successor tell that this process has ended.
    pub fn lock(&mut self) -> std::io::Result<()> {
        if self.lock.is_none() {
            let file = File::create_new(path(&self.identity))?;
            // Without the lock, the file would say that we have ended.
            file.try_lock().inspect_err(|_| drop(fs::remove_file(path(&self.identity))))?;
            self.lock = Some(file);
        }
        Ok(())
    }

    /// For when no Lease names this process any more.
    pub fn unlock(&mut self) {
        let _ = fs::remove_file(path(&self.identity));
        self.lock = None;
    }
}

/// A Lease's text must not choose the path.
fn path(identity: &str) -> PathBuf {
    let directory = if Path::new(SHARED_MEMORY).is_dir() { SHARED_MEMORY.into() } else { std::env::temp_dir() };
    directory.join(format!("syncer-{}.lock", hash(identity.as_bytes(), 16)))
}

/// Whether this holder ran here, and runs no more.
pub fn has_ended(identity: &str) -> bool {
    File::open(path(identity)).is_ok_and(|file| file.try_lock_shared().is_ok())
}

/// Removes what a holder has left, if it has ended.
pub fn forget(identity: &str) {
    if has_ended(identity) {
        let _ = fs::remove_file(path(identity));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_that_was_taken_here_and_has_been_lifted_proves_an_end() {
        let mut process = Process::new();
        let identity = process.identity.clone();
        assert!(!has_ended(&identity));
        process.lock().unwrap();
        forget(&identity);
        assert!(!has_ended(&identity));
        // Another test's child could hold a duplicate of the descriptor for a moment.
        process.lock.take().unwrap().unlock().unwrap();
        assert!(has_ended(&identity));
        forget(&identity);
        assert!(!path(&identity).exists());
    }
}
