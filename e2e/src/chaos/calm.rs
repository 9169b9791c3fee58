//! The end of a run: no faults, agreement, and then an empty tenant.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::check::disagreements;
use super::history::{Calm, Side, origin};
use super::record::Recorder;
use super::workload::{self, LABEL};
use crate::kinds::CLAIM;
use crate::objects::uid;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// By then, all that was heard is in the history.
const LAG: Duration = Duration::from_millis(40);

/// Waits for agreement and `quiet` without a write, or until that is overdue. The checker judges which it was.
/// Gives the time that it took, the quiet aside.
pub async fn settle(recorder: &Recorder, quiet: Duration, limit: Duration) -> Option<Duration> {
    recorder.note("calm");
    let (from, mut last_unrest) = (recorder.now(), recorder.now());
    loop {
        sleep(LOOK_INTERVAL).await;
        let (until, mut history) = (recorder.now() - LAG, recorder.history());
        let last_write = history.writes.iter().rfind(|write| !write.is_heartbeat());
        last_unrest = last_unrest.max(last_write.map(|write| write.at).unwrap_or_default());
        if !disagreements(&history, until).is_empty() {
            last_unrest = until;
        }
        let settled = until > last_unrest + quiet;
        if settled || until > from + limit + quiet {
            history.calms.push(Calm { from, until, quiet, limit });
            return settled.then(|| last_unrest - from);
        }
    }
}

/// Has the user delete everything, and the operator the claims that a restore has left.
pub async fn clear(recorder: &Recorder) {
    let vanished = |copy: &Value| {
        let history = recorder.history();
        !history.present(Side::Tenant, CLAIM, recorder.now()).any(|(_, claim)| uid(claim) == origin(copy))
    };
    for copy in workload::copies(recorder, CLAIM).into_iter().filter(vanished) {
        let _ = workload::delete_copy(recorder.client(Side::Super), recorder, CLAIM, &copy).await;
    }
    recorder.note(format!("the user deletes all that has the label {LABEL}"));
    workload::clear(recorder.client(Side::Tenant)).await;
}
