//! The syncer as a process.

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};

use serde_json::Value;

use crate::backend::backend;
use crate::chart::render;
use crate::command::{Cleanup, Command};
use crate::objects::{items, name, text, unique};
use crate::wait::{ensure, eventually};

/// The binary under test: `E2E_SYNCER`, or the one that Cargo built along with this program.
pub fn binary() -> PathBuf {
    std::env::var_os("E2E_SYNCER").map(PathBuf::from).unwrap_or_else(|| {
        let this = std::env::current_exe().and_then(std::fs::canonicalize).expect("this program has a path");
        let mut candidates = this.ancestors().skip(1).take(2).map(|directory| directory.join("syncer"));
        candidates.find(|path| path.is_file()).expect("no syncer binary: run hack/build, or set E2E_SYNCER")
    })
}

/// Where `hack/build` has put an earlier release: its source tree, and its binary `syncer`.
pub fn release_directory(commit: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/releases").join(commit)
}

/// The namespace template and the budget that these values give, as a syncer's flags.
pub async fn limits(tenant: &str, values: &Value) -> Vec<String> {
    let objects = render(tenant, values).await;
    let object = |kind: &str, wanted: &str| objects.iter().find(|it| it["kind"] == kind && name(it) == wanted).unwrap();
    let file = backend().directory().join(unique("template"));
    std::fs::write(&file, text(&object("ConfigMap", "namespace-template")["data"]["namespace-template.yaml"])).unwrap();
    let variables = items(&object("Deployment", "syncer")["spec"]["template"]["spec"]["containers"][0]["env"]);
    let budget = variables.iter().filter(|it| it["name"] == "SYNCER_TENANT_QUOTA");
    let budget = budget.map(|it| format!("--tenant-quota={}", text(&it["value"])));
    budget.chain([format!("--namespace-template={}", file.display())]).collect()
}

/// How to start a syncer. [`crate::rig::Rig::syncer`] gives one with the connection flags set.
#[derive(Clone, Default)]
#[must_use]
pub struct Launch {
    binary: Option<PathBuf>,
    tenant_name: Option<String>,
    tenant_kubeconfig: Option<PathBuf>,
    super_kubeconfig: Option<PathBuf>,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    log: Option<PathBuf>,
}

impl Launch {
    /// Runs the release of this commit, and not the binary under test.
    pub fn release(mut self, commit: &str) -> Self {
        self.binary = Some(release_directory(commit).join("syncer"));
        self
    }

    /// Leaves `--tenant-name` out.
    pub fn unnamed(mut self) -> Self {
        self.tenant_name = None;
        self
    }

    /// Sets `--tenant-name`.
    pub fn tenant_name(mut self, name: &str) -> Self {
        self.tenant_name = Some(name.to_owned());
        self
    }

    /// Sets `--tenant-kubeconfig`, for example to a proxy's.
    pub fn tenant_kubeconfig(mut self, path: &Path) -> Self {
        self.tenant_kubeconfig = Some(path.to_owned());
        self
    }

    /// Sets `--super-kubeconfig`, for example to a proxy's.
    pub fn super_kubeconfig(mut self, path: &Path) -> Self {
        self.super_kubeconfig = Some(path.to_owned());
        self
    }

    /// Adds one `--flag=value`.
    pub fn flag(self, flag: impl Into<String>) -> Self {
        self.flags([flag])
    }

    /// Adds several arguments.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Turns DNS and the kubelet API on, at an address of their own. Does nothing where there is only loopback.
    pub fn advertised(self) -> Self {
        self.flags(backend().new_host_address().map(|address| format!("--advertise-address={address}")))
    }

    /// Sets a variable, such as `RUST_LOG`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn log_to(mut self, path: PathBuf) -> Self {
        self.log = Some(path);
        self
    }

    /// Starts it, and waits until its first lists are done.
    pub async fn start(self) -> Syncer {
        let mut syncer = self.spawn();
        syncer.wait_syncing().await;
        syncer
    }

    /// Starts it, and does not wait.
    pub fn spawn(self) -> Syncer {
        let log = self.log.clone().unwrap_or_else(|| backend().directory().join(unique("syncer") + ".log"));
        let file = OpenOptions::new().create(true).append(true).open(&log).expect("the log can be opened");
        let log_start = file.metadata().expect("the log has a size").len();
        let mut command = std::process::Command::new(self.binary.clone().unwrap_or_else(binary));
        command.args(self.connection_flags()).args(&self.flags).envs(self.environment()).stdin(Stdio::null());
        let child = command.stdout(file.try_clone().expect("a descriptor")).stderr(file).spawn().expect("it starts");
        let cleanup = Some(Cleanup::new(["sh", "-c", &format!("kill -KILL {}", child.id())]));
        Syncer { launch: self.log_to(log.clone()), child, cleanup, log, log_start }
    }

    /// A run that ends by itself: a subcommand such as `["status", "-o", "json"]`, or `[]` for a refused start.
    /// Subcommands get the connection flags only.
    pub fn command(&self, subcommand: &[&str]) -> Command {
        let flags = if subcommand.is_empty() { &self.flags[..] } else { &[] };
        let command = Command::new(self.binary.clone().unwrap_or_else(binary))
            .args(subcommand)
            .args(self.connection_flags())
            .args(flags);
        self.environment().fold(command, |command, (name, value)| command.env(name, value))
    }

    fn connection_flags(&self) -> impl Iterator<Item = String> {
        let path = |flag, path: &Option<PathBuf>| path.as_ref().map(|path| format!("--{flag}={}", path.display()));
        let name = self.tenant_name.as_ref().map(|name| format!("--tenant-name={name}"));
        [name, path("tenant-kubeconfig", &self.tenant_kubeconfig), path("super-kubeconfig", &self.super_kubeconfig)]
            .into_iter()
            .flatten()
    }

    fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        // Whatever flags a test leaves out, the syncer must not fall back on the developer's own cluster or resolvers.
        let guards = [
            ("KUBECONFIG", "/dev/null"),
            ("KUBERNETES_SERVICE_HOST", ""),
            ("SYNCER_DNS_UPSTREAM", "127.0.0.1:1"),
            ("NO_COLOR", "1"),
        ];
        guards.into_iter().chain(self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }
}

/// A syncer process. On drop it is killed, and if the test is failing, the end of its log is shown.
pub struct Syncer {
    launch: Launch,
    child: Child,
    cleanup: Option<Cleanup>,
    log: PathBuf,
    log_start: u64,
}

impl Syncer {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed since its last start.
    pub fn log(&self) -> String {
        let bytes = std::fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(self.log_start as usize..).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`, and gives it. Fails at once if the process ends without one.
    pub async fn wait_log(&mut self, text: &str) -> String {
        eventually(format!("the syncer logs {text:?}"), async || {
            let status = self.exit_status();
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(line.is_some() || status.is_none(), "the syncer ended with {status:?} before it logged {text:?}");
            line.ok_or_else(|| "no such line".to_owned())
        })
        .await
    }

    /// Waits until its first lists are done.
    pub async fn wait_syncing(&mut self) {
        self.wait_log("syncing").await;
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("it is our child");
        // Its id is free for another process now.
        if let Some(cleanup) = self.cleanup.take_if(|_| status.is_some()) {
            cleanup.cancel();
        }
        status
    }

    /// Waits until it ends.
    pub async fn wait_exit(&mut self) -> ExitStatus {
        eventually("the syncer ends", async || ensure(self.exit_status().is_some(), "it runs")).await;
        self.exit_status().expect("it has ended")
    }

    /// Sends a signal such as `"STOP"` or `"CONT"`.
    pub fn signal(&mut self, name: &str) {
        assert_eq!(self.exit_status(), None, "the syncer has ended already");
        let kill = std::process::Command::new("sh").args(["-c", &format!("kill -{name} {}", self.pid())]).status();
        assert!(kill.is_ok_and(|status| status.success()), "cannot send SIG{name}");
    }

    /// Sends SIGTERM, and waits until it ends.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait_exit().await
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(cleanup) = self.cleanup.take() {
            cleanup.cancel();
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it if it runs, starts it with the same flags, and waits until its first lists are done.
    pub async fn restart(&mut self) {
        self.respawn();
        self.wait_syncing().await;
    }

    /// Like [`Syncer::restart`], and does not wait.
    pub fn respawn(&mut self) {
        self.kill();
        *self = self.launch.clone().spawn();
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the end of {}\n{}", self.log.display(), tail(self.log().lines()));
        }
    }
}

/// The last lines of a log.
pub(crate) fn tail<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines: Vec<_> = lines.collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}
