//! One cluster, as a test sees it.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::audit::Audit;
use crate::backend::{Component, ControlPlane, EtcdData, PlaneSpec, backend};
use crate::balancer::Balancer;
use crate::client::Client;
use crate::kubeconfig::Kubeconfig;
use crate::objects::unique;
use crate::proxy::Proxy;
use crate::runtime::unblock;

/// An administrator's [`Client`], and control over the servers. A private cluster ends with its last clone.
#[derive(Clone)]
pub struct Cluster {
    admin: Client,
    plane: Arc<dyn ControlPlane>,
    private: bool,
    syncer_user: String,
    syncer_kubeconfig: Kubeconfig,
}

impl Cluster {
    /// Starts a private control plane. It has no node.
    pub async fn start(spec: PlaneSpec) -> Self {
        // A start wants a whole core. Many at once starve each other, and the tests that are running.
        static STARTS: Semaphore = Semaphore::const_new(2);
        let _turn = STARTS.acquire().await;
        unblock(move || Self::new(backend().start_plane(&unique("plane"), &spec), true)).await
    }

    /// The super cluster that has the node.
    pub async fn shared_super() -> Self {
        unblock(|| Self::new(backend().shared_super(), false)).await
    }

    pub(crate) async fn shared_tenant() -> Self {
        unblock(|| Self::new(backend().shared_tenant(), false)).await
    }

    /// The same cluster, for a further syncer whose requests the audit log tells apart.
    pub async fn for_another_syncer(&self) -> Self {
        let (plane, private) = (self.plane.clone(), self.private);
        unblock(move || Self::new(plane, private)).await
    }

    fn new(plane: Arc<dyn ControlPlane>, private: bool) -> Self {
        let syncer_user = unique("syncer");
        let syncer_kubeconfig = plane.add_user(&syncer_user, &["system:masters".to_owned()]);
        Self { admin: Client::new(plane.admin()), plane, private, syncer_user, syncer_kubeconfig }
    }

    pub(crate) fn is_private(&self) -> bool {
        self.private
    }

    /// What a syncer uses to reach this cluster, with every right.
    pub fn syncer_kubeconfig(&self) -> &Kubeconfig {
        &self.syncer_kubeconfig
    }

    /// Makes a user with no rights but those of its groups.
    pub async fn add_user(&self, name: &str, groups: &[&str]) -> Kubeconfig {
        let (plane, name) = (self.plane.clone(), name.to_owned());
        let groups: Vec<_> = groups.iter().map(ToString::to_string).collect();
        unblock(move || plane.add_user(&name, &groups)).await
    }

    /// The requests made with [`Cluster::syncer_kubeconfig`] from now on, also through a proxy.
    pub fn audit(&self) -> Audit {
        self.audit_of(&self.syncer_user)
    }

    /// The requests of a user from [`Cluster::add_user`], from now on.
    pub fn audit_of(&self, user: &str) -> Audit {
        Audit::from_now(self.plane.audit_log(), user)
    }

    /// A proxy for a syncer to reach this cluster through.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.syncer_kubeconfig)
    }

    /// Starts a second API server, and a balancer that sends a syncer to that one first.
    pub async fn balancer(&self) -> Balancer {
        self.resume(Component::Twin).await;
        Balancer::start(&self.syncer_kubeconfig, self.plane.twin_address().expect("a twin runs"))
    }

    /// Kills a component of a private cluster.
    pub async fn stop(&self, component: Component) {
        assert!(self.private, "other tests use this cluster");
        let plane = self.plane.clone();
        unblock(move || plane.stop(component)).await;
    }

    /// Starts a stopped component, and waits until it serves.
    pub async fn resume(&self, component: Component) {
        let plane = self.plane.clone();
        unblock(move || plane.start(component)).await;
    }

    /// Restarts a private cluster's API server, which then advertises another address of this host.
    pub async fn move_api_server(&self, address: &str) {
        assert!(self.private, "other tests use this cluster");
        let (plane, address) = (self.plane.clone(), address.to_owned());
        unblock(move || plane.move_api_server(&address)).await;
    }

    /// Saves a private cluster's etcd, and restarts all that uses it.
    pub async fn save_etcd(&self) {
        self.restart_around(EtcdData::Save).await;
    }

    /// Takes a private cluster back to its last [`Cluster::save_etcd`].
    pub async fn restore_etcd(&self) {
        self.restart_around(EtcdData::Restore).await;
    }

    async fn restart_around(&self, change: EtcdData) {
        let components = [Component::Etcd, Component::ApiServer, Component::Controllers];
        for component in components.into_iter().rev() {
            self.stop(component).await;
        }
        self.change_etcd_data(change).await;
        for component in components {
            self.resume(component).await;
        }
    }

    /// Changes the data of a private cluster's etcd, which must be stopped.
    pub async fn change_etcd_data(&self, change: EtcdData) {
        assert!(self.private, "other tests use this cluster");
        let plane = self.plane.clone();
        unblock(move || plane.change_etcd_data(change)).await;
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.admin
    }
}
