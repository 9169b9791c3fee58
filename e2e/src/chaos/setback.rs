//! A restore of one cluster under the tenants that use it, after which some lists come late.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::history::Side;
use super::plan::{Act, Setback};
use super::tenant::{Run, restore};
use crate::kinds::{NETWORK_POLICY, POD};
use crate::proxy::{Fault, Injection};

/// Long enough for new pods to meet caches from before the restore.
const LATENESS: Duration = Duration::from_millis(1500);
/// About the syncer's longest pause between two attempts to reach a server.
const RETURN_TIME: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(20);

/// Each run has its own script. The first one's says which cluster is restored, and only its tenant can be.
pub async fn play(runs: &[Run<'_>], scripts: &[&Setback]) {
    let play = async |part: fn(&Setback) -> &[Act]| {
        join_all(runs.iter().zip(scripts).map(|(run, script)| run.play(part(script)))).await;
    };
    let side = scripts[0].side;
    let hit = if side == Side::Super { runs } else { &runs[..1] };
    play(|script| &script.before).await;
    runs[0].play(&[Act::Snapshot(side)]).await;
    play(|script| &script.lost).await;

    restore(hit, side).await;
    let late = Vec::from_iter(hit.iter().zip(scripts).map(|(run, script)| delay_lists(run, side, script.late)));
    // Faults that come before the syncer is back meet no request.
    let is_back = async {
        while late[0].hits() == 0 {
            sleep(TICK).await;
        }
    };
    let _ = timeout(RETURN_TIME, is_back).await;
    play(|script| &script.after).await;
    hit.iter()
        .zip(&late)
        .filter(|(_, late)| late.hits() > 0)
        .for_each(|(run, _)| run.fault("late list after a restore"));
}

fn delay_lists(run: &Run<'_>, side: Side, namespace: &str) -> Injection {
    let place = format!("{}--{namespace}", run.tenant.rig.name);
    run.tenant.proxies[side as usize].inject(Fault::Delay(LATENESS), move |request| match side {
        Side::Tenant => request.is("list", NETWORK_POLICY) && super::faults::fills_a_cache(request),
        Side::Super => (request.is("list", NETWORK_POLICY) || request.is("list", POD)) && request.namespace == place,
    })
}
