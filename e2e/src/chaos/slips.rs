//! An operator's slips. The wrong syncer goes through the proxies, so the history has whatever it writes.

use super::history::Side;
use super::plan::Slip;
use super::tenant::Run;
use crate::backend::PlaneSpec;
use crate::cluster::Cluster;
use crate::kinds::{LEASE, NAMESPACE};
use crate::rig::TENANT_LABEL;
use crate::syncer::Launch;
use crate::wait::{ensure, eventually};

impl Run<'_> {
    pub async fn slip(&self, slip: Slip) {
        let stranger = self.tenant.stranger.get_or_init(|| Cluster::start(PlaneSpec::default())).await;
        let wrong_file = stranger.syncer_kubeconfig().path();
        self.fault(&format!("slip: {slip:?}"));
        match slip {
            Slip::Name => self.restart_as(self.tenant.launch().tenant_name("slipped")).await,
            Slip::SuperCluster => self.restart_as(self.tenant.launch().super_kubeconfig(wrong_file)).await,
            Slip::Reload => {
                self.until_syncing(0).await;
                let file = self.tenant.proxies[Side::Super as usize].kubeconfig();
                let right = std::fs::read(file).expect("the kubeconfig is readable");
                std::fs::copy(wrong_file, file).expect("the kubeconfig is writable");
                self.until_logged("stopped writing").await;
                std::fs::write(file, right).expect("the kubeconfig is writable");
                self.until_logged("writing again").await;
            }
        }
        let written = [stranger.select(NAMESPACE, TENANT_LABEL).await, stranger.within("default").list(LEASE).await];
        if written.iter().any(|objects| !objects.is_empty()) {
            self.accidents.lock().push(format!("it wrote to the wrong super cluster after {slip:?}"));
        }
    }

    /// Runs `wrong` in the place of the syncer until it ends or begins to sync.
    async fn restart_as(&self, wrong: Launch) {
        let mut right = self.tenant.syncers.lock().pop().expect("a syncer runs");
        right.kill();
        let mut wrong = wrong.spawn();
        eventually("the wrong syncer decides", async || {
            ensure(wrong.exit_status().is_some() || wrong.log().contains("syncing"), "it is starting")
        })
        .await;
        if !wrong.log().contains("syncer move") {
            self.accidents.lock().push(format!("it did not refuse a slip: {}", wrong.log()));
        }
        self.respawn(&mut right);
        self.tenant.syncers.lock().push(right);
    }

    async fn until_logged(&self, words: &str) {
        let is_logged = || self.tenant.syncers.lock()[0].log().contains(words);
        eventually(format!("the syncer logs {words:?}"), async || ensure(is_logged(), "not yet")).await;
    }
}
