//! A pod's whole life, with the syncer killed after its first write, then its second, and so on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;

use super::history::{History, Id, Side, is_finished};
use super::node::Kubelets;
use super::stage::{Failure, SHORT_QUIET, Stage, during, judge};
use super::tally::Tally;
use super::tenant::Run;
use super::workload::{NAMESPACES, Operation, Use, Verb};
use crate::kinds::{EVENT, Kind, NODE, POD, SECRET};
use crate::objects::{is_ready, text};
use crate::proxy::{ApiRequest, Fault};

const POD_NAME: &str = "mortal";
const SECRET_NAME: &str = "password";
const TICK: Duration = Duration::from_millis(5);

/// What a user can tell of a pod's life afterwards.
#[derive(Debug, PartialEq)]
struct Ending {
    copies: usize,
    was_bound: bool,
    last_phase: String,
    warnings: Vec<String>,
}

impl Stage {
    /// Compares each such run with an undisturbed one. The pod `finishes` by itself, or is deleted while it runs.
    pub async fn crash_at_every_write(&self, finishes: bool) -> Result<Tally, Failure> {
        let tenant = &self.tenants[0];
        tenant.start_syncer(tenant.launch()).await;
        let (expected, mut tally) = self.live(finishes, usize::MAX).await?;
        for last_write in 1.. {
            let within = |failure| Failure(format!("a crash after write {last_write}: {failure}"));
            let (ending, counts) = self.live(finishes, last_write).await.map_err(within)?;
            if ending != expected {
                return Err(within(Failure(format!("it ended as {ending:?}, and not as {expected:?}"))));
            }
            tally.merge(&counts);
            if counts.faults() == 0 {
                break;
            }
        }
        tenant.syncers.lock().clear();
        Ok(tally)
    }

    async fn live(&self, finishes: bool, last_write: usize) -> Result<(Ending, Tally), Failure> {
        let runs = [self.tenants[0].begin().await];
        let [run] = &runs;
        let crash = async {
            crash_after(run, last_write).await;
            std::future::pending().await
        };
        during(&runs, async {
            tokio::select! { biased; () = crash => {}, () = life(run, finishes) => {} }
        })
        .await;
        let tally = judge(&runs)?;
        Ok((ending(&run.recorder.history()), tally))
    }
}

/// Lets this many writes through, and none after them until the process is dead.
async fn crash_after(run: &Run<'_>, last_write: usize) {
    // Mirrors and heartbeats are not part of one pod's life.
    let counts = |resource: &str| resource != "leases" && !resource.starts_with(NODE.plural);
    let passed = Arc::new(AtomicUsize::new(0));
    let _barriers = run.tenant.proxies.each_ref().map(|proxy| {
        let passed = passed.clone();
        proxy.inject(Fault::Refuse(503), move |request: &ApiRequest| {
            request.is_write() && counts(&request.resource) && passed.fetch_add(1, Ordering::Relaxed) >= last_write
        })
    });
    let answered = || run.recorder.history().writes.iter().filter(|write| counts(&write.target.resource)).count();
    while answered() < last_write {
        tokio::time::sleep(TICK).await;
    }
    run.fault("crash after a chosen write");
    run.respawn(&mut run.tenant.syncers.lock()[0]);
}

async fn life(run: &Run<'_>, finishes: bool) {
    let tenant = &run.tenant.rig.tenant;
    let apply = async |verb, kind: Kind, name| {
        let (uses, variant) = (vec![Use::Volume(SECRET, SECRET_NAME)], finishes && kind == POD && verb == Verb::Put);
        let operation = Operation { verb, kind, namespace: NAMESPACES[0], name, uses, variant };
        operation.apply(&run.recorder, Kubelets::Played).await.unwrap_or_else(|error| panic!("{error}"));
    };
    apply(Verb::Put, SECRET, SECRET_NAME).await;
    apply(Verb::Put, POD, POD_NAME).await;
    tenant.within(NAMESPACES[0]).wait(POD, POD_NAME, if finishes { is_finished } else { is_ready }).await;
    apply(Verb::Delete, POD, POD_NAME).await;
    apply(Verb::Delete, SECRET, SECRET_NAME).await;
    run.settle(SHORT_QUIET).await;
    run.until_syncing(0).await;
}

fn ending(history: &History) -> Ending {
    let last = history.steps(&Id::new(Side::Tenant, POD, NAMESPACES[0], POD_NAME)).last();
    let pod = last.map_or(&Value::Null, |step| &step.object);
    let events = history.present(Side::Tenant, EVENT, Duration::MAX).map(|(_, event)| event);
    let warnings =
        events.filter(|event| event["type"] == "Warning" && event["involvedObject"]["uid"] == pod["metadata"]["uid"]);
    Ending {
        copies: history.births(POD).count(),
        was_bound: !pod["spec"]["nodeName"].is_null(),
        last_phase: text(&pod["status"]["phase"]).to_owned(),
        warnings: warnings.map(|event| text(&event["reason"]).to_owned()).collect(),
    }
}
