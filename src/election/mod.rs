//! Leader election on a Lease. Times are measured on this replica's own clock, so clocks need not agree.
//!
//! ```text
//! renewal sent ── 2 s: next renewal ── 10 s: the leader's writes stop ── 15 s: a standby may take over
//! ```

mod lease;

pub use lease::{Held, name as lease_name};

use crate::api::{self, Cluster, Gate, Kind, Object, Write};
use crate::engine::Backoff;
use crate::translate::names::TenantName;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube_runtime::watcher::{self, Event};
use lease::Sighting;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

/// How often a live holder writes the Lease.
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// The rest of the Lease's duration is for writes that are on their way.
const WRITE_WINDOW: Duration = Duration::from_secs(10);
/// Short enough for a second attempt within the window.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);
const RELEASE_DEADLINE: Duration = Duration::from_millis(900);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// One replica's part in the election.
pub struct Candidate {
    /// Has a gate of its own: the Lease is renewed while all other writes are stopped.
    host: Cluster,
    gate: Arc<Gate>,
    namespace: String,
    name: String,
    identity: String,
    sighting: Sighting,
    warned: Option<Instant>,
}

impl Candidate {
    /// Closes `gate`, which from now on is open only while this replica holds the Lease.
    pub fn new(host: &Cluster, gate: Arc<Gate>, namespace: String, tenant: &TenantName) -> Self {
        gate.open_until(Instant::now());
        let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "syncer".into());
        Self {
            host: Cluster::new(host.side, host.transport.clone(), Arc::default()),
            gate,
            namespace,
            name: lease::name(tenant),
            identity: format!("{}_{:016x}", machine.trim(), rand::random::<u64>()),
            sighting: Sighting::default(),
            warned: None,
        }
    }

    /// Runs `lead` for each term that this replica wins, until `stop`. The token that it gets ends the term.
    pub async fn run(mut self, stop: &CancellationToken, lead: impl AsyncFn(&CancellationToken)) {
        while let Some(deadline) = stop.run_until_cancelled(self.campaign()).await {
            tracing::info!(lease = %self.name, identity = %self.identity, "leading");
            let term = stop.child_token();
            let mut leading = pin!(lead(&term));
            let lost = tokio::select! {
                () = &mut leading => None,
                why = self.hold(deadline) => Some(why),
            };
            self.gate.open_until(Instant::now());
            if let Some(why) = lost {
                tracing::warn!(lease = %self.name, "stopped leading: {why}");
                term.cancel();
                leading.await;
            }
        }
        if self.sighting.is_held_by(&self.identity) {
            match timeout(RELEASE_DEADLINE, self.release()).await {
                Ok(Ok(())) => tracing::info!(lease = %self.name, "released the Lease"),
                _ => tracing::warn!(lease = %self.name, "could not release the Lease; it will run out by itself"),
            }
        }
    }

    /// Waits for the Lease and takes it. Returns when writes must stop unless it is renewed.
    async fn campaign(&mut self) -> Instant {
        let mut changes = pin!(self.changes());
        let mut backoff = Backoff::starting_at(FIRST_RETRY);
        loop {
            if let Some(deadline) = self.attempt().await {
                return deadline;
            }
            let Some(holder) = self.sighting.rival(&self.identity) else {
                sleep(backoff.next(RENEWAL_INTERVAL)).await;
                continue;
            };
            tracing::info!(lease = %self.name, leader = ?holder, "standing by");
            while self.sighting.rival(&self.identity).is_some() {
                if let Ok(Some(lease)) = timeout_at(self.sighting.free_at(), changes.next()).await {
                    self.sighting.update(Some(lease));
                }
            }
        }
    }

    /// Renews until the Lease is lost, and says how that came about.
    async fn hold(&mut self, mut deadline: Instant) -> &'static str {
        let mut next = deadline - WRITE_WINDOW + RENEWAL_INTERVAL;
        loop {
            sleep_until(next.min(deadline)).await;
            next = Instant::now() + RENEWAL_INTERVAL;
            match timeout_at(deadline, self.attempt()).await {
                Ok(Some(extended)) => deadline = extended,
                _ if self.sighting.rival(&self.identity).is_some() => return "another replica holds the Lease",
                Ok(None) => {}
                Err(_) => return "the Lease could not be renewed in time",
            }
        }
    }

    /// Takes or renews the Lease, unless it is another's. Returns until when the gate is then open.
    async fn attempt(&mut self) -> Option<Instant> {
        let deadline = Instant::now() + WRITE_WINDOW;
        let problem = match timeout(ATTEMPT_DEADLINE, self.claim()).await {
            Ok(Ok(true)) => {
                self.gate.open_until(deadline);
                return Some(deadline);
            }
            Ok(Ok(false)) => return None,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };
        if self.warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            let lease = format!("{}/{}", self.namespace, self.name);
            tracing::warn!(lease, error = ?problem, "cannot write the Lease; retrying");
        }
        None
    }

    /// Compare-and-swap. A conflict can be with our own write whose answer was lost, so it gets a second look.
    async fn claim(&mut self) -> Result<bool, api::Error> {
        if self.sighting.lease().is_none() {
            self.look().await?;
        }
        for _ in 0..2 {
            if self.sighting.rival(&self.identity).is_some() {
                break;
            }
            let body = lease::claimed(self.sighting.lease(), &self.name, &self.identity, Timestamp::now());
            match self.swap(&body).await {
                Err(error) if error.code() == Some(409) || error.is_not_found(&self.name) => self.look().await?,
                other => return other.map(|()| true),
            }
        }
        Ok(false)
    }

    async fn release(&mut self) -> Result<(), api::Error> {
        while let Some(held) = self.sighting.lease().filter(|_| self.sighting.is_held_by(&self.identity)) {
            match self.swap(&lease::released(held)).await {
                Err(error) if error.is_stale() => self.look().await?,
                other => return other,
            }
        }
        Ok(())
    }

    async fn swap(&mut self, body: &serde_json::Value) -> Result<(), api::Error> {
        let write = if self.sighting.lease().is_some() { Write::Replace(body) } else { Write::Create(body) };
        let stored = self.host.write(Kind::LEASE, &self.namespace, &self.name, write).await?;
        self.sighting.update(Some(stored.view()));
        Ok(())
    }

    async fn look(&mut self) -> Result<(), api::Error> {
        let live = self.host.get(Kind::LEASE, &self.namespace, &self.name).await?;
        self.sighting.update(live.as_ref().map(Object::view));
        Ok(())
    }

    /// Each new version of the Lease. If the watch fails, the attempt at the Lease's end finds out the rest.
    fn changes(&self) -> impl Stream<Item = Lease> + use<> {
        let api = kube::Api::<Lease>::namespaced(self.host.transport.watch_client(), &self.namespace);
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        watcher::watcher(api, config).filter_map(|event| async move {
            match event {
                Ok(Event::Apply(lease) | Event::InitApply(lease)) => return Some(lease),
                Ok(_) => {}
                Err(_) => sleep(RENEWAL_INTERVAL / 2).await,
            }
            None
        })
    }
}
