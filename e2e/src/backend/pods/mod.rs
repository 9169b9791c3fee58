//! Clusters from a kubeconfig. Its cluster is the shared super cluster, and all other control planes are pods in it.

mod manifest;
mod plane;
mod tunnel;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::Value;

use self::plane::Plane;
use super::{Backend, Component, ControlPlane, EtcdData, PlaneSpec};
use crate::kubeconfig::Kubeconfig;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const NEEDS_THE_LAB: &str = "only the lab can do this: the test lacks needs!(Need::Lab)";

#[derive(Clone)]
pub struct Pods {
    admin: Kubeconfig,
    directory: PathBuf,
    super_version: String,
    tenant_version: String,
}

impl Pods {
    /// The kubeconfig's current context must have a client certificate with every right.
    pub fn new(kubeconfig: &Path) -> Self {
        assert!(kubeconfig.is_file(), "E2E_KUBECONFIG names {}, which is no file", kubeconfig.display());
        let directory = std::env::var_os("E2E_DIRECTORY").map(PathBuf::from);
        let directory = directory.expect("E2E_DIRECTORY must name a directory for logs and credentials");
        let view = ["config", "view", "--flatten", "--minify", "--output=json", "--kubeconfig"];
        let path = directory.join("cluster.kubeconfig");
        let written = std::fs::write(&path, run(Command::new("kubectl").args(view).arg(kubeconfig), ""));
        written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        let admin = Kubeconfig::read(path);
        let mut this = Self { admin, directory, super_version: String::new(), tenant_version: chart_version() };
        let version = parse(&run(this.command("kubectl").args(["get", "--raw", "/version"]), ""));
        this.super_version = crate::objects::text(&version["gitVersion"]).trim_start_matches('v').to_owned();
        this
    }

    /// A program that sees this cluster and no other.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.admin.path()).env("KUBECACHEDIR", self.directory.join("cache"));
        command
    }
}

impl Backend for Pods {
    fn shared_super(&self) -> Arc<dyn ControlPlane> {
        Arc::new(Host(self.admin.clone()))
    }

    fn shared_tenant(&self) -> Arc<dyn ControlPlane> {
        Arc::new(Plane::deployed(self, super::SHARED))
    }

    fn deploys_shared_syncer(&self) -> bool {
        true
    }

    fn start_plane(&self, name: &str, spec: &PlaneSpec) -> Arc<dyn ControlPlane> {
        assert!(!spec.scheduler && spec.version.as_ref().is_none_or(|it| self.has_version(it)), "{NEEDS_THE_LAB}");
        Arc::new(Plane::create(self, name, spec))
    }

    fn is_lab(&self) -> bool {
        false
    }

    fn has_kubelet(&self) -> bool {
        true
    }

    fn has_two_nodes(&self) -> bool {
        false
    }

    fn tenant_version(&self) -> &str {
        &self.tenant_version
    }

    fn super_version(&self) -> &str {
        &self.super_version
    }

    fn has_version(&self, version: &str) -> bool {
        version == self.tenant_version
    }

    fn host_address(&self) -> Option<String> {
        None
    }

    fn new_host_address(&self) -> Option<String> {
        None
    }

    fn load_image(&self, _: &str, _: &[&Path]) {
        panic!("{NEEDS_THE_LAB}")
    }

    fn directory(&self) -> &Path {
        &self.directory
    }
}

/// The cluster that holds the pods. Its CA and its servers are out of reach.
struct Host(Kubeconfig);

impl ControlPlane for Host {
    fn admin(&self) -> Kubeconfig {
        self.0.clone()
    }

    /// With no audit log, nothing tells one administrator from another.
    fn add_user(&self, _: &str, groups: &[String]) -> Kubeconfig {
        assert!(groups == ["system:masters"], "{NEEDS_THE_LAB}");
        self.admin()
    }

    fn audit_log(&self) -> PathBuf {
        panic!("{NEEDS_THE_LAB}")
    }

    fn change_etcd_data(&self, _: EtcdData) {
        panic!("{NEEDS_THE_LAB}")
    }

    fn stop(&self, _: Component) {
        panic!("{NEEDS_THE_LAB}")
    }

    fn start(&self, _: Component) {
        panic!("{NEEDS_THE_LAB}")
    }

    fn move_api_server(&self, _: &str) {
        panic!("{NEEDS_THE_LAB}")
    }
}

fn chart_version() -> String {
    let defaults = std::fs::read(format!("{}/generated/defaults.json", crate::chart::CHART));
    let defaults: Value = serde_json::from_slice(&defaults.expect("the chart is readable")).expect("JSON");
    crate::objects::text(&defaults["controlPlane"]["version"]).trim_start_matches('v').to_owned()
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("kubectl printed no JSON: {error}"))
}

/// Runs a program that must succeed, and gives its standard output.
fn run(command: &mut Command, input: &str) -> String {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    // If it ends without reading, its own words below say why.
    let _ = child.stdin.take().expect("a pipe").write_all(input.as_bytes());
    let output = child.wait_with_output().expect("its output is readable");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
