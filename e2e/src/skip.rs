//! Skipping a test, visibly, where the machine lacks what it needs.

use std::fs::OpenOptions;
use std::io::Write;

use crate::backend::backend;
use crate::syncer::release_directory;

/// Something that not every machine has.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A real kubelet in the shared super cluster.
    Kubelet,
    /// Two of them, with host ports: a lab started with `--two-nodes`.
    TwoNodes,
    /// A network beyond loopback: host addresses, port 53, endpoints for the API servers.
    Network,
    /// Servers on this machine: audit logs, users of the shared super cluster, schedulers, images and host paths.
    Lab,
    /// This version of Kubernetes.
    Version(&'static str),
    /// This program on `PATH`.
    Program(&'static str),
    /// A build of the release of this commit.
    Release(&'static str),
}

impl Need {
    /// Whether it is there. If not, reports the calling test as skipped, or panics if `E2E_NO_SKIP` is set.
    pub fn is_met(self) -> bool {
        let (met, what) = match self {
            Self::Kubelet => (backend().has_kubelet(), "a kubelet".to_owned()),
            Self::TwoNodes => (backend().has_two_nodes(), "a lab with two nodes".to_owned()),
            Self::Network => (backend().host_address().is_some(), "a private network".to_owned()),
            Self::Lab => (backend().is_lab(), "the lab".to_owned()),
            Self::Version(version) => (backend().has_version(version), format!("Kubernetes {version}")),
            Self::Program(program) => (is_on_path(program), program.to_owned()),
            Self::Release(commit) => {
                (release_directory(commit).join("syncer").exists(), format!("{commit} in the git history"))
            }
        };
        if !met {
            let line = format!("{} needs {what}\n", std::thread::current().name().unwrap_or("a test"));
            assert!(std::env::var_os("E2E_NO_SKIP").is_none(), "E2E_NO_SKIP is set, and {line}");
            // Not `eprintln!`, whose output the test runner hides when a test passes.
            let _ = std::io::stderr().write_all(format!("SKIPPED: {line}").as_bytes());
            let list = OpenOptions::new().create(true).append(true).open(backend().directory().join("skipped"));
            list.and_then(|mut list| list.write_all(line.as_bytes())).expect("the skip can be recorded");
        }
        met
    }
}

fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|entry| entry.join(program).is_file())
}

/// Returns from the test, as skipped, unless every [`Need`] is met.
#[macro_export]
macro_rules! needs {
    ($($need:expr),+) => {
        if !($($crate::skip::Need::is_met($need))&&+) {
            return;
        }
    };
}
