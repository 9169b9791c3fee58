//! One tenant with its proxies and syncers, and its part in one run.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::check::{LIMIT, disagreements};
use super::faults::{STALENESS, Weather};
use super::history::{Calm, Side};
use super::plan::Act;
use super::record::Recorder;
use super::workload::{self, LABEL, NAMESPACES, TAKEN_NAME};
use super::{node, servers};
use crate::cluster::Cluster;
use crate::kinds::*;
use crate::objects::{named, secret};
use crate::proxy::{Fault, Proxy};
use crate::rig::Rig;
use crate::syncer::{Launch, Syncer};
use crate::wait::{ensure, eventually};

const TICK: Duration = Duration::from_millis(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

pub struct Tenant {
    pub rig: Rig,
    /// To the tenant, and to the super cluster.
    pub proxies: [Proxy; 2],
    pub syncers: Mutex<Vec<Syncer>>,
}

impl Tenant {
    /// Sets up the workload's namespaces, and what the syncer must leave alone.
    pub async fn new(name: &str, tenant: Cluster, super_: &Cluster) -> Self {
        let rig = Rig::new(name, tenant, super_.for_another_syncer().await);
        let this = Self { proxies: [rig.tenant.proxy(), rig.super_.proxy()], rig, syncers: Mutex::default() };
        let syncer = this.launch().start().await;
        for namespace in NAMESPACES {
            workload::create_namespace(&this.rig.tenant, namespace).await;
            let copies = this.rig.existing_namespace(namespace);
            copies.super_.wait_exists(CONFIG_MAP, "syncer.internal.moved.kube-root-ca.crt").await;
        }
        drop(syncer);
        super_.create(NAMESPACE, named(&format!("{name}--stranger"))).await;
        this.rig
            .existing_namespace(NAMESPACES[0])
            .super_
            .create(SECRET, secret(TAKEN_NAME, &[("owner", "operator")]))
            .await;
        this
    }

    pub fn launch(&self) -> Launch {
        let [tenant, super_] = self.proxies.each_ref().map(Proxy::kubeconfig);
        self.rig.syncer().tenant_kubeconfig(tenant).super_kubeconfig(super_)
    }

    pub async fn start_syncer(&self, launch: Launch) {
        self.syncers.lock().clear();
        let syncer = launch.start().await;
        self.syncers.lock().push(syncer);
    }

    /// A leader, and then a standby.
    pub async fn start_replicas(&self, launch: Launch) {
        self.syncers.lock().clear();
        // Or the first would wait out the Lease of an earlier run.
        let _ =
            self.rig.super_.within("default").try_delete(LEASE, &format!("syncer-{}", self.rig.name), json!({})).await;
        let launch = launch.flags(["--leader-elect", "--lease-namespace=default"]);
        self.start_syncer(launch.clone()).await;
        self.syncers.lock().push(launch.spawn());
    }

    pub async fn begin(&self) -> Run<'_> {
        let Self { rig, proxies, .. } = self;
        let recorder = Recorder::start(&rig.name, &rig.tenant, &rig.super_, proxies.each_ref()).await;
        Run { tenant: self, recorder, weather: Mutex::default(), accidents: Mutex::default() }
    }
}

/// A tenant while it is being recorded.
pub struct Run<'a> {
    pub tenant: &'a Tenant,
    pub recorder: Recorder,
    pub weather: Mutex<Weather>,
    /// Ends and panics of the syncer that nobody ordered.
    pub accidents: Mutex<Vec<String>>,
}

impl Run<'_> {
    /// All that goes on by itself.
    pub async fn background(&self) -> Infallible {
        let clock = async {
            loop {
                self.weather.lock().lift(Some(Instant::now()));
                self.supervise();
                sleep(TICK).await;
            }
        };
        tokio::select! {
            never = clock => never,
            never = self.recorder.run() => never,
            never = node::run(&self.tenant.rig.super_, &self.recorder) => never,
        }
    }

    /// Restarts a syncer that has ended, as a kubelet would. Only one that can lose a Lease has a reason to end.
    fn supervise(&self) {
        let mut syncers = self.tenant.syncers.lock();
        let elected = syncers.len() > 1;
        for syncer in syncers.iter_mut() {
            let Some(status) = syncer.exit_status() else { continue };
            self.recorder.note(format!("a syncer ends with {status}"));
            if !elected {
                let log = syncer.log();
                self.accidents
                    .lock()
                    .push(format!("it ended with {status}: {}", log.lines().last().unwrap_or_default()));
            }
            self.respawn(syncer);
        }
    }

    pub fn respawn(&self, syncer: &mut Syncer) {
        self.look_for_panics(syncer);
        syncer.respawn();
    }

    pub fn look_for_panics(&self, syncer: &Syncer) {
        self.accidents.lock().extend(syncer.log().lines().find(|line| line.contains("panicked")).map(str::to_owned));
    }

    pub fn count(&self, what: &str, happened: bool) {
        self.weather.lock().tally.add(what, happened.into());
    }

    pub fn fault(&self, name: &str) {
        self.recorder.note(format!("FAULT: {name}"));
        self.weather.lock().tally.add_fault(name);
    }

    pub async fn play(&self, script: &[Act]) {
        for act in script {
            self.act(act).await;
        }
        self.weather.lock().lift(None);
    }

    async fn act(&self, act: &Act) {
        let (Tenant { rig, proxies, syncers }, recorder) = (self.tenant, &self.recorder);
        match *act {
            Act::Pause(pause) => sleep(pause).await,
            Act::User(ref operation) => self.count("the user's writes", operation.apply(&rig.tenant).await.is_ok()),
            Act::Meddle { kind, pick, delete } => {
                let copies = workload::copies(recorder, kind);
                let outcome = match copies.get(pick % copies.len().max(1)) {
                    Some(copy) if delete => workload::delete_copy(&rig.super_, recorder, kind, copy).await,
                    Some(copy) => workload::edit_copy(&rig.super_, kind, copy).await,
                    None => return,
                };
                self.count("the meddler's writes", outcome.is_ok());
            }
            Act::Strike(strike) => {
                let past = || recorder.past_revision(strike.side, STALENESS);
                self.weather.lock().strike(&proxies[strike.side as usize], strike, past);
            }
            Act::Kill => {
                self.fault("kill -9");
                self.respawn(&mut syncers.lock()[0]);
            }
            Act::Restart(Side::Tenant) => {
                self.fault("restart of the tenant's API server");
                servers::restart(&rig.tenant).await;
            }
            Act::Restart(Side::Super) => {
                self.fault("restart of the super API server");
                servers::restart(&rig.super_).await;
            }
            Act::EmptyEtcd => {
                // A syncer that starts on the wrong tenant refuses to, and rightly.
                self.until_syncing(0).await;
                self.fault("empty etcd");
                servers::impersonate(&rig.tenant, recorder).await;
                recorder.note("the old etcd is back");
            }
            Act::Snapshot => {
                recorder.note("a snapshot is taken");
                servers::snapshot(&rig.tenant).await;
            }
            Act::Restore => {
                self.fault("older snapshot");
                // The recorder must see the restored state before the syncer changes it.
                self.weather.lock().lift(None);
                let _kept_out = proxies[Side::Tenant as usize].inject(Fault::Refuse(503), |_| true);
                servers::restore(&rig.tenant, recorder).await;
            }
            Act::Freeze => {
                self.fault("frozen leader");
                syncers.lock()[0].signal("STOP");
            }
            Act::AwaitTakeover => self.until_syncing(1).await,
            Act::Thaw => {
                recorder.note("the old leader is thawed");
                syncers.lock()[0].signal("CONT");
            }
            Act::DeleteNamespace => rig.tenant.delete(NAMESPACE, NAMESPACES[1]).await,
            Act::RecreateNamespace => {
                rig.tenant.wait_gone(NAMESPACE, NAMESPACES[1]).await;
                workload::create_namespace(&rig.tenant, NAMESPACES[1]).await;
                self.count("namespaces recreated", true);
            }
        }
    }

    pub async fn until_syncing(&self, replica: usize) {
        let is_syncing = || self.tenant.syncers.lock()[replica].log().contains("syncing");
        eventually("a syncer is syncing", async || ensure(is_syncing(), "not yet")).await;
    }

    /// Waits for agreement and `quiet` without a write, or until that is overdue. The checker judges which it was.
    /// Gives the time that it took, the quiet aside.
    pub async fn settle(&self, quiet: Duration) -> Option<Duration> {
        self.recorder.note("calm");
        let (from, mut last_unrest) = (self.recorder.now(), self.recorder.now());
        loop {
            sleep(LOOK_INTERVAL).await;
            // A little behind, so that all that was heard by then is in the history.
            let (until, mut history) = (self.recorder.now() - 2 * TICK, self.recorder.history());
            let last_write = history.writes.iter().rfind(|write| !write.is_heartbeat());
            last_unrest = last_unrest.max(last_write.map(|write| write.at).unwrap_or_default());
            if !disagreements(&history, until).is_empty() {
                last_unrest = until;
            }
            let settled = until > last_unrest + quiet;
            if settled || until > from + LIMIT + quiet {
                history.calms.push(Calm { from, until, quiet });
                return settled.then(|| last_unrest - from);
            }
        }
    }

    /// Has the user delete everything, and the operator the claims that a restore has left.
    pub async fn clear(&self) {
        let rig = &self.tenant.rig;
        let vanished = |copy: &serde_json::Value| {
            let history = self.recorder.history();
            let mut claims = history.present(Side::Tenant, CLAIM, self.recorder.now());
            !claims.any(|(_, claim)| crate::objects::uid(claim) == super::history::origin(copy))
        };
        for copy in workload::copies(&self.recorder, CLAIM).into_iter().filter(vanished) {
            let _ = workload::delete_copy(&rig.super_, &self.recorder, CLAIM, &copy).await;
        }
        self.recorder.note(format!("the user deletes all that has the label {LABEL}"));
        workload::clear(&rig.tenant).await;
    }
}
