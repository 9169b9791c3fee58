//! Clusters from `hack/lab`, for a process that `hack/lab run` started.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::{Backend, Component, ControlPlane, EtcdData, PlaneSpec};
use crate::command::Cleanup;
use crate::kubeconfig::Kubeconfig;

#[derive(Clone)]
pub struct Lab {
    directory: String,
    script: String,
    tools: PathBuf,
    mode: String,
    nodes: String,
    host: String,
    tenant_version: String,
    super_version: String,
}

impl Lab {
    pub fn from_environment() -> Self {
        let read = |name| {
            std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run hack/test, or see e2e/README.md"))
        };
        Self {
            directory: read("LAB"),
            script: read("LAB_SCRIPT"),
            tools: read("LAB_TOOLS").into(),
            mode: read("LAB_MODE"),
            nodes: read("LAB_NODES"),
            host: read("LAB_HOST"),
            tenant_version: read("TENANT_VERSION"),
            super_version: read("SUPER_VERSION"),
        }
    }

    fn call(&self, command: &str, arguments: &[&str]) -> String {
        let output = Command::new(&self.script).args([command, &self.directory]).args(arguments).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", self.script));
        assert!(output.status.success(), "lab {command} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    fn plane(&self, name: &str, cleanup: Option<Cleanup>) -> Arc<dyn ControlPlane> {
        Arc::new(Plane { lab: self.clone(), name: name.to_owned(), _cleanup: cleanup })
    }
}

impl Backend for Lab {
    fn shared_super(&self) -> Arc<dyn ControlPlane> {
        self.plane("super", None)
    }

    fn shared_tenant(&self) -> Arc<dyn ControlPlane> {
        self.plane("tenant", None)
    }

    fn deploys_shared_syncer(&self) -> bool {
        false
    }

    fn start_plane(&self, name: &str, spec: &PlaneSpec) -> Arc<dyn ControlPlane> {
        let mut arguments = vec![name.to_owned()];
        arguments.extend(spec.version.iter().map(|version| format!("--version={version}")));
        arguments.extend(spec.service_cidr.iter().map(|cidr| format!("--service-cidr={cidr}")));
        arguments.extend(spec.scheduler.then(|| "--scheduler".to_owned()));
        arguments.extend(spec.apiserver_flags.iter().map(|flag| format!("--apiserver-flag={flag}")));
        arguments.extend(spec.controller_flags.iter().map(|flag| format!("--controller-flag={flag}")));
        let cleanup = Cleanup::new([&self.script, "stop", &self.directory, name]);
        self.call("plane", &arguments.iter().map(String::as_str).collect::<Vec<_>>());
        self.plane(name, Some(cleanup))
    }

    fn is_lab(&self) -> bool {
        true
    }

    fn has_kubelet(&self) -> bool {
        self.mode == "node"
    }

    fn has_two_nodes(&self) -> bool {
        self.nodes == "2"
    }

    fn tenant_version(&self) -> &str {
        &self.tenant_version
    }

    fn super_version(&self) -> &str {
        &self.super_version
    }

    fn has_version(&self, version: &str) -> bool {
        self.tools.join(version).join("bin/kube-apiserver").exists()
    }

    fn host_address(&self) -> Option<String> {
        (self.mode != "loopback").then(|| self.host.clone())
    }

    fn new_host_address(&self) -> Option<String> {
        self.host_address().map(|_| self.call("address", &[]))
    }

    fn load_image(&self, name: &str, programs: &[&Path]) {
        let programs = programs.iter().map(|path| path.to_str().expect("a path in UTF-8"));
        self.call("image", &std::iter::once(name).chain(programs).collect::<Vec<_>>());
    }

    fn directory(&self) -> &Path {
        Path::new(&self.directory)
    }
}

struct Plane {
    lab: Lab,
    name: String,
    _cleanup: Option<Cleanup>,
}

impl Plane {
    fn file(&self, suffix: &str) -> PathBuf {
        self.lab.directory().join(format!("{}{suffix}", self.name))
    }
}

impl ControlPlane for Plane {
    fn admin(&self) -> Kubeconfig {
        Kubeconfig::read(self.file(".kubeconfig"))
    }

    fn add_user(&self, name: &str, groups: &[String]) -> Kubeconfig {
        let mut arguments = vec![&self.name, name, "audited"];
        arguments.extend(groups.iter().map(String::as_str));
        self.lab.call("user", &arguments);
        Kubeconfig::read(self.file(&format!("-{name}.kubeconfig")))
    }

    fn audit_log(&self) -> PathBuf {
        self.file(".audit")
    }

    fn change_etcd_data(&self, change: EtcdData) {
        let script = match change {
            EtcdData::Save => "rm -rf saved && cp -R etcd saved",
            EtcdData::Erase => "rm -r etcd",
            EtcdData::Restore => "rm -rf etcd && mv saved etcd",
        };
        let status = Command::new("sh").args(["-c", script]).current_dir(self.file("")).status();
        assert!(status.is_ok_and(|status| status.success()), "`{script}` failed in {}", self.name);
    }

    fn stop(&self, component: Component) {
        self.lab.call("stop", &[&self.name, component_name(component)]);
    }

    fn start(&self, component: Component) {
        self.lab.call("start", &[&self.name, component_name(component)]);
    }

    fn move_api_server(&self, address: &str) {
        self.lab.call("move", &[&self.name, address]);
    }

    fn twin_address(&self) -> Option<String> {
        Some(std::fs::read_to_string(self.file("/twin.url")).ok()?.trim().strip_prefix("https://")?.to_owned())
    }
}

fn component_name(component: Component) -> &'static str {
    match component {
        Component::Etcd => "etcd",
        Component::ApiServer => "apiserver",
        Component::Twin => "twin",
        Component::Controllers => "controllers",
        Component::Scheduler => "scheduler",
    }
}
