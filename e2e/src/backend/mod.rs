//! Where clusters come from. The rest of the harness knows only these two traits.

mod lab;
mod pods;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::kubeconfig::Kubeconfig;

/// The older side of the version-skew tests.
pub const OLDER_VERSION: &str = "1.30.3";
/// The newer side of the version-skew tests.
pub const NEWER_VERSION: &str = "1.34.3";
/// A version that still makes a token Secret for every ServiceAccount.
pub const TOKEN_SECRET_VERSION: &str = "1.23.6";

pub(crate) const SHARED: &str = "shared";

/// The back end that this process runs in: the cluster of `E2E_KUBECONFIG` if that is set, else a lab.
pub fn backend() -> &'static dyn Backend {
    static BACKEND: LazyLock<Box<dyn Backend>> = LazyLock::new(|| match std::env::var_os("E2E_KUBECONFIG") {
        Some(kubeconfig) => Box::new(pods::Pods::new(Path::new(&kubeconfig))),
        None => Box::new(lab::Lab::from_environment()),
    });
    &**BACKEND
}

/// A source of clusters. Methods may block.
pub trait Backend: Send + Sync {
    /// The super cluster that has the node, if there is one.
    fn shared_super(&self) -> Arc<dyn ControlPlane>;
    /// The tenant that most tests share.
    fn shared_tenant(&self) -> Arc<dyn ControlPlane>;
    /// Whether the shared tenant comes with a syncer, as pods. If not, the harness starts one.
    fn deploys_shared_syncer(&self) -> bool;
    /// Starts a control plane without nodes, which ends when it is dropped.
    fn start_plane(&self, name: &str, spec: &PlaneSpec) -> Arc<dyn ControlPlane>;
    /// Whether all servers are processes of this machine. [`crate::skip::Need::Lab`] lists what that allows.
    fn is_lab(&self) -> bool;
    /// Whether the shared super cluster has a real kubelet.
    fn has_kubelet(&self) -> bool;
    /// Whether it has a second one, and both serve host ports.
    fn has_two_nodes(&self) -> bool;
    /// The Kubernetes version of the shared tenant.
    fn tenant_version(&self) -> &str;
    /// The Kubernetes version of the shared super cluster and its kubelet.
    fn super_version(&self) -> &str;
    /// Whether control planes of this Kubernetes version can be started.
    fn has_version(&self, version: &str) -> bool;
    /// An address of this host that pods and API servers reach; `None` when they reach none.
    fn host_address(&self) -> Option<String>;
    /// Like [`Backend::host_address`], but a new one on which every port is free.
    fn new_host_address(&self) -> Option<String>;
    /// Makes an image of busybox and programs of this machine available to every node.
    fn load_image(&self, name: &str, programs: &[&Path]);
    /// A directory for logs and other files, which goes when the clusters do.
    fn directory(&self) -> &Path;
}

/// One cluster's servers. Methods may block.
pub trait ControlPlane: Send + Sync {
    /// The administrator's kubeconfig.
    fn admin(&self) -> Kubeconfig;
    /// Makes a user in these groups, whose requests go to the audit log.
    fn add_user(&self, name: &str, groups: &[String]) -> Kubeconfig;
    /// The API server's audit log.
    fn audit_log(&self) -> PathBuf;
    /// Changes etcd's data, while etcd is stopped.
    fn change_etcd_data(&self, change: EtcdData);
    /// Kills a component.
    fn stop(&self, component: Component);
    /// Starts a component again, and waits until it serves.
    fn start(&self, component: Component);
    /// Starts the API server again, advertising another address of this host.
    fn move_api_server(&self, address: &str);
    /// The host and port of a [`Component::Twin`] that has been started.
    fn twin_address(&self) -> Option<String> {
        None
    }
}

/// A process of a control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// Its own etcd.
    Etcd,
    /// `kube-apiserver`.
    ApiServer,
    /// A second one on the same etcd, which runs once it is asked for.
    Twin,
    /// `kube-controller-manager`.
    Controllers,
    /// `kube-scheduler`, if it has one.
    Scheduler,
}

/// What can happen to the data of a stopped etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EtcdData {
    /// A copy is put aside, in the place of any earlier one.
    Save,
    /// etcd starts empty next time.
    Erase,
    /// The copy takes the data's place, and is used up.
    Restore,
}

/// How a private control plane differs from a stock one without a scheduler.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PlaneSpec {
    version: Option<String>,
    service_cidr: Option<String>,
    scheduler: bool,
    apiserver_flags: Vec<String>,
    controller_flags: Vec<String>,
}

impl PlaneSpec {
    /// Another Kubernetes version than the shared super cluster's.
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.to_owned());
        self
    }

    /// Another service range than 10.96.0.0/16.
    pub fn service_cidr(mut self, cidr: &str) -> Self {
        self.service_cidr = Some(cidr.to_owned());
        self
    }

    /// Adds a scheduler.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Adds a `--flag=value` to the API server's.
    pub fn apiserver_flag(mut self, flag: &str) -> Self {
        self.apiserver_flags.push(flag.to_owned());
        self
    }

    /// Adds a `--flag=value` to the controller manager's.
    pub fn controller_flag(mut self, flag: &str) -> Self {
        self.controller_flags.push(flag.to_owned());
        self
    }
}
