//! Running other programs.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use tokio::io::AsyncWriteExt;

use crate::wait::PATIENCE;

/// A program to run to its end, within [`PATIENCE`] times two.
#[must_use]
pub struct Command {
    inner: tokio::process::Command,
    input: Vec<u8>,
}

/// What a program left.
#[derive(Clone, Debug)]
pub struct Output {
    /// The exit code; `None` after a signal.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Command {
    /// A program on `PATH`, or a path.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut inner = tokio::process::Command::new(program);
        inner.kill_on_drop(true);
        Self { inner, input: Vec::new() }
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(arguments);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    /// Sets its standard input.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// The underlying command, for streams and binary output. Its process is killed on drop.
    pub fn into_inner(self) -> tokio::process::Command {
        self.inner
    }

    /// Runs it, whatever its exit code.
    pub async fn output(mut self) -> Output {
        let name = self.name();
        let child = self.inner.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        let mut stdin = child.stdin.take().expect("a pipe");
        // A program may end without reading its input.
        let feed = async move { stdin.write_all(&self.input).await.ok() };
        let run = tokio::time::timeout(2 * PATIENCE, futures::future::join(feed, child.wait_with_output()));
        let output = run.await.unwrap_or_else(|_| panic!("{name} does not end")).1.expect("its output is readable");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs it, and gives its standard output if it succeeds, else all there is to know.
    pub async fn try_run(self) -> Result<String, String> {
        let name = self.name();
        match self.output().await {
            Output { code: Some(0), stdout, .. } => Ok(stdout),
            Output { code, stdout, stderr } => Err(format!("{name} ended with {code:?}\n{stdout}{stderr}")),
        }
    }

    /// Like [`Command::try_run`], and must succeed.
    pub async fn run(self) -> String {
        self.try_run().await.unwrap_or_else(|error| panic!("{error}"))
    }

    fn name(&self) -> String {
        let command = self.inner.as_std();
        format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>())
    }
}

/// A clean-up command that runs on drop, and also when this process ends without running destructors:
/// a shell waits for the end of a pipe that only this process holds.
pub struct Cleanup(Child);

impl Cleanup {
    /// Arranges for `command` to run.
    pub fn new(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", r#"read -r _; exec "$@""#, "cleanup"]).args(command);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Its own group, or Ctrl-C would end it first.
        Self(shell.process_group(0).spawn().expect("sh starts"))
    }

    /// The command is not needed any more.
    pub fn cancel(mut self) {
        let _ = self.0.kill();
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// Whether to leave namespaces behind for a look at them.
pub(crate) fn keep() -> bool {
    std::env::var_os("E2E_KEEP").is_some()
}
