//! The same job beside few objects and beside many.

use crate::stage::{Stage, in_parallel, namespace, random_secret, reader};
use crate::{process, rounded};
use e2e::prelude::*;
use tokio::time::sleep;

const PODS: usize = 300;
const SETTLE: Duration = Duration::from_secs(3);

pub async fn measure(stage: &Stage) -> Value {
    let row = |sizes: [usize; 2], [few, many]: [f64; 2]| json!({"sizes": sizes, "cpu_ms_each": [rounded(few), rounded(many)], "ratio": rounded(many / few)});
    let services = row([100, 1000], pod_beside_services(stage, [100, 1000]).await);
    let unreferenced = row([200, 2000], [unreferenced(stage, 200).await, unreferenced(stage, 2000).await]);
    json!({"pod_beside_services": services, "unreferenced_copy_beside_pods": unreferenced})
}

/// The syncer's CPU time for one pod, where each policy of its namespace selects an application of its own.
pub async fn policies(stage: &Stage) -> Value {
    let (rig, mut costs) = (&stage.rig, [0.0; 2]);
    let syncer = rig.syncer().flag("--sync=networkpolicies").start().await;
    let (originals, both) = (namespace(&rig.tenant, "policies").await, rig.existing_namespace("policies"));
    let policy = |index: usize| {
        let app = |index: usize| json!({"matchLabels": {"app": format!("app-{index}")}});
        let spec = json!({"podSelector": app(index), "ingress": [{"from": [{"podSelector": app(index + 1)}]}]});
        json!({"metadata": {"name": format!("p{index}"), "labels": {"made-by": "bench"}}, "spec": spec})
    };
    for ((earlier, count), cost) in [(0, 10), (10, 1000)].into_iter().zip(&mut costs) {
        in_parallel(count - earlier, async |index| originals.create(NETWORK_POLICY, policy(earlier + index)).await)
            .await;
        wait_count(&both.super_, NETWORK_POLICY, "made-by=bench", count).await;
        *cost = cpu_ms_per_pod(stage, &syncer, &originals, &format!("among-{count}")).await;
    }
    let [few, many] = costs;
    json!({"cpu_ms_per_pod": {"among_10": rounded(few), "among_1000": rounded(many)}, "ratio": rounded(many / few)})
}

async fn cpu_ms_per_pod(stage: &Stage, syncer: &Syncer, originals: &Client, prefix: &str) -> f64 {
    sleep(SETTLE).await;
    let cpu = process::cpu(syncer);
    for index in 0..PODS {
        stage.one_pod(originals, &format!("{prefix}-{index}")).await;
    }
    (process::cpu(syncer) - cpu).as_secs_f64() * 1000.0 / PODS as f64
}

async fn wait_count(copies: &Client, kind: Kind, labels: &str, count: usize) {
    eventually_within(Duration::from_secs(600), format!("there are {count} of {kind:?}"), async || {
        let found = copies.try_list(kind, labels).await?.len();
        ensure(found == count, found)
    })
    .await;
}

/// The syncer's CPU time for one pod, in milliseconds.
async fn pod_beside_services(stage: &Stage, sizes: [usize; 2]) -> [f64; 2] {
    let (syncer, mut costs) = (stage.syncer().await, [0.0; 2]);
    for (services, cost) in sizes.into_iter().zip(&mut costs) {
        let name = format!("services-{services}");
        let originals = namespace(&stage.rig.tenant, &name).await;
        let service = |index: usize| merged(named(&format!("s{index}")), json!({"spec": {"ports": [{"port": 80}]}}));
        in_parallel(services, async |index| drop(originals.create(SERVICE, service(index)).await)).await;
        wait_count(&stage.rig.existing_namespace(&name).super_, SERVICE, "", services).await;
        *cost = cpu_ms_per_pod(stage, &syncer, &originals, &name).await;
    }
    costs
}

/// The syncer's CPU time to delete one copy under `--copy=referenced`, in a namespace with as many pods as copies.
async fn unreferenced(stage: &Stage, count: usize) -> f64 {
    let (rig, name) = (&stage.rig, format!("unreferenced-{count}"));
    let (originals, both) = (namespace(&rig.tenant, &name).await, rig.existing_namespace(&name));
    let syncer = rig.syncer().flag("--copy=referenced").start().await;
    let secrets = Vec::from_iter((0..count).map(|index| format!("s{index}")));
    let mut holder = reader(&name, "app", false);
    holder["spec"]["containers"][0]["envFrom"] = secrets.iter().map(|it| json!({"secretRef": {"name": it}})).collect();
    in_parallel(count, async |index| {
        let secret =
            merged(random_secret(&secrets[index], "key", 64), json!({"metadata": {"labels": {"app": "spare"}}}));
        originals.create(SECRET, secret).await;
        stage.one_pod(&originals, &format!("{name}-{index}")).await
    })
    .await;
    stage.one_pod_like(&originals, holder).await;
    wait_count(&both.super_, SECRET, "app=spare", count).await;
    sleep(SETTLE).await;
    let cpu = process::cpu(&syncer);
    originals.delete_within(POD, &name, 0).await;
    wait_count(&both.super_, SECRET, "app=spare", 0).await;
    (process::cpu(&syncer) - cpu).as_secs_f64() * 1000.0 / count as f64
}
