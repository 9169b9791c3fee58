//! Leader election on a Lease. Times are measured on this replica's own clock, so clocks need not agree.
//!
//! ```text
//! renewal sent ── 5 s: next renewal ── 10 s: the leader's writes stop ── 15 s: a standby may take over
//! ```

mod lease;
mod news;

pub use lease::{Held, name as lease_name};

use crate::api::{self, Cluster, Kind, Object, Write, WriteSwitch};
use crate::engine::{self, Backoff};
use crate::translate::names::TenantName;
use jiff::Timestamp;
use lease::Sighting;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

/// The pause between a live holder's writes of the Lease.
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// The rest of the Lease's duration is for writes that are on their way.
const WRITE_WINDOW: Duration = Duration::from_secs(10);
/// Short enough for a second attempt within the window.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);
/// From the signal, for the last writes and the release together.
const STOP_DEADLINE: Duration = Duration::from_millis(4900);
/// Within this, a new replica is probably the one that a rolling update has started to take over.
const SHORT_WAIT: Duration = Duration::from_secs(10);
/// The last holder's head start after an outage. It has all its watches, and a standby would have to list.
const PRECEDENCE: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// One replica's part in the election.
pub struct Candidate {
    /// Has a switch of its own: the Lease is renewed while all other writes are stopped.
    super_: Cluster,
    switch: Arc<WriteSwitch>,
    namespace: String,
    name: String,
    identity: String,
    sighting: Sighting,
    /// An attempt got no answer while the Lease was another's.
    was_cut_off: bool,
    /// A claim has been sent whose outcome is not known.
    has_open_claim: bool,
    warned: Option<Instant>,
}

impl Candidate {
    /// Closes `switch`, which from now on is open only while this replica holds the Lease.
    pub fn new(super_: &Cluster, switch: Arc<WriteSwitch>, namespace: String, tenant: &TenantName) -> Self {
        switch.open_until(Instant::now());
        let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "syncer".into());
        Self {
            super_: super_.without_switch(),
            switch,
            namespace,
            name: lease::name(tenant),
            identity: format!("{}_{:016x}", machine.trim(), rand::random::<u64>()),
            sighting: Sighting::default(),
            was_cut_off: false,
            has_open_claim: false,
            warned: None,
        }
    }

    /// Runs `lead` for each term that this replica wins, until `stop`. The token that it gets ends the term.
    /// `stand_by` is called whenever another replica proves to be staying.
    pub async fn run(mut self, stop: &CancellationToken, lead: impl AsyncFn(&CancellationToken), stand_by: impl Fn()) {
        let out_of_time = async {
            stop.cancelled().await;
            sleep(STOP_DEADLINE).await;
        };
        let lead_and_release = async {
            self.serve_terms(stop, lead, stand_by).await;
            self.release().await
        };
        let problem = tokio::select! {
            released = lead_and_release => released.err().map(|error| error.to_string()),
            () = out_of_time => Some("no answer".into()),
        };
        self.switch.open_until(Instant::now());
        if let Some(error) = problem {
            tracing::warn!(lease = %self.name, error, "could not release the Lease; it will run out by itself");
        }
    }

    async fn serve_terms(
        &mut self,
        stop: &CancellationToken,
        lead: impl AsyncFn(&CancellationToken),
        stand_by: impl Fn(),
    ) {
        while let Some(deadline) = stop.run_until_cancelled(self.campaign(&stand_by)).await {
            tracing::info!(lease = %self.name, identity = %self.identity, "leading");
            let term = stop.child_token();
            let mut leading = pin!(lead(&term));
            let lost = tokio::select! {
                () = &mut leading => None,
                why = self.hold(deadline) => Some(why),
            };
            self.switch.open_until(Instant::now());
            if let Some(why) = lost {
                tracing::warn!(lease = %self.name, "stopped leading: {why}");
                term.cancel();
                leading.await;
            }
        }
    }

    /// Waits for the Lease and takes it. Returns when writes must stop unless it is renewed.
    async fn campaign(&mut self, stand_by: impl Fn()) -> Instant {
        let began = Instant::now();
        let (cache, mut news) = news::of(&self.super_, &self.namespace, &self.name);
        // It starts with the first rival. If it fails, the attempt at the Lease's end finds out the rest.
        let mut watch = pin!(engine::inform(&cache, || async {}));
        let mut backoff = Backoff::starting_at(FIRST_RETRY);
        loop {
            if let Some(deadline) = self.attempt().await {
                return deadline;
            }
            let Some(holder) = self.sighting.rival(&self.identity) else {
                sleep(backoff.next(2 * LONGEST_RETRY)).await;
                continue;
            };
            tracing::info!(lease = %self.name, leader = holder, "standing by");
            while self.sighting.rival(&self.identity).is_some() {
                tokio::select! {
                    () = &mut watch => {}
                    Some(lease) = news.recv() => {
                        self.sighting.update(Some(lease));
                        if began.elapsed() > SHORT_WAIT && self.sighting.rival(&self.identity).is_some() {
                            stand_by();
                        }
                    }
                    () = sleep_until(self.sighting.free_at()) => {}
                }
            }
        }
    }

    /// Renews until the Lease is lost, and says how that came about.
    async fn hold(&mut self, mut deadline: Instant) -> &'static str {
        let due = |deadline: Instant| deadline - WRITE_WINDOW + RENEWAL_INTERVAL;
        let (mut next, mut backoff) = (due(deadline), Backoff::starting_at(FIRST_RETRY));
        loop {
            sleep_until(next.min(deadline)).await;
            match timeout_at(deadline, self.attempt()).await {
                Ok(Some(extended)) => {
                    (deadline, next, backoff) = (extended, due(extended), Backoff::starting_at(FIRST_RETRY));
                }
                _ if self.sighting.rival(&self.identity).is_some() => return "another replica holds the Lease",
                Ok(None) => next = Instant::now() + backoff.next(LONGEST_RETRY),
                Err(_) => return "the Lease could not be renewed in time",
            }
        }
    }

    /// Takes or renews the Lease, unless it is another's. Returns until when the switch is then open.
    async fn attempt(&mut self) -> Option<Instant> {
        let deadline = Instant::now() + WRITE_WINDOW;
        let problem = match timeout(ATTEMPT_DEADLINE, self.claim()).await {
            Ok(Ok(true)) => {
                self.switch.open_until(deadline);
                return Some(deadline);
            }
            Ok(Ok(false)) => return None,
            Ok(Err(error)) => Some(error),
            Err(_) => None,
        };
        let is_unanswered = problem.as_ref().is_none_or(|error| error.answer().is_none());
        self.was_cut_off |= is_unanswered && !self.sighting.is_held_by(&self.identity);
        let problem = problem.map_or_else(|| "no answer".into(), |error| error.to_string());
        if self.warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            let lease = format!("{}/{}", self.namespace, self.name);
            tracing::warn!(lease, error = problem, "cannot write the Lease; retrying");
        }
        None
    }

    /// Compare-and-swap. A conflict can be with our own write whose answer was lost, so it gets a second look.
    async fn claim(&mut self) -> Result<bool, api::Error> {
        if self.sighting.lease().is_none() || self.was_cut_off {
            self.look().await?;
        }
        if std::mem::take(&mut self.was_cut_off) {
            self.sighting.prolong(PRECEDENCE);
        }
        for _ in 0..2 {
            if self.sighting.rival(&self.identity).is_some() {
                break;
            }
            let body = lease::claimed(self.sighting.lease(), &self.name, &self.identity, Timestamp::now());
            let was_open = std::mem::replace(&mut self.has_open_claim, true);
            match self.swap(&body).await {
                Ok(()) => {
                    self.has_open_claim = false;
                    return Ok(true);
                }
                Err(error) if error.is_conflict() || error.is_not_found(&self.name) => {
                    self.look().await?;
                    self.has_open_claim = false;
                }
                Err(error) => {
                    self.has_open_claim = was_open || !error.changed_nothing();
                    return Err(error);
                }
            }
        }
        Ok(false)
    }

    async fn release(&mut self) -> Result<(), api::Error> {
        // An open claim could land after a mere look. Of two on one version, only one can.
        if self.has_open_claim && self.sighting.lease_of(&self.identity).is_none() {
            self.claim().await?;
        }
        while let Some(held) = self.sighting.lease_of(&self.identity) {
            match self.swap(&lease::released(held)).await {
                Err(error) if error.is_stale() => self.look().await?,
                other => return other.inspect(|()| tracing::info!(lease = %self.name, "released the Lease")),
            }
        }
        Ok(())
    }

    async fn swap(&mut self, body: &serde_json::Value) -> Result<(), api::Error> {
        let write = if self.sighting.lease().is_some() { Write::Replace(body) } else { Write::Create(body) };
        let stored = self.super_.write(Kind::LEASE, &self.namespace, &self.name, write).await?;
        match write {
            Write::Replace(_) => self.super_.landmarks.extend(&stored),
            _ => self.super_.landmarks.sight(&stored),
        }
        self.sighting.update(Some(stored.view()));
        Ok(())
    }

    async fn look(&mut self) -> Result<(), api::Error> {
        let live = self.super_.get(Kind::LEASE, &self.namespace, &self.name).await?;
        live.iter().for_each(|live| self.super_.landmarks.sight(live));
        self.sighting.update(live.as_ref().map(Object::view));
        Ok(())
    }
}
