//! `cleanup` and a syncer never work at the same time.

use e2e::command::Command;
use e2e::prelude::*;

#[tokio::test]
async fn no_syncer_starts_during_a_cleanup_and_a_second_cleanup_waits() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("going").await;
    ns.super_.wait_exists(CONFIG_MAP, "syncer.internal.api").await;
    syncer.terminate().await;

    // No chart has installed it, so its name leads to no tenant. The default kubeconfig must not stand in for one.
    let by_name = |verb: &str| {
        Command::new(e2e::syncer::binary())
            .args([verb, &rig.name])
            .env("KUBERNETES_SERVICE_HOST", "")
            .env("KUBECONFIG", rig.super_.kubeconfig().path())
    };
    let (plan, moved) = (by_name("cleanup").run().await, by_name("move").output().await);
    assert!(plan.contains("no other way to the tenant") && plan.contains(&ns.super_name), "{plan}");
    assert!(moved.code == Some(1) && moved.stderr.contains("no other way to the tenant"), "{moved:?}");

    let hold = async |finalizers: Value| {
        rig.super_.patch(NAMESPACE, &ns.super_name, json!({"metadata": {"finalizers": finalizers}})).await;
    };
    hold(json!(["test.example/hold"])).await;
    let cleanup = async || rig.syncer().command(&["cleanup", "--yes"]).run().await;
    let meanwhile = async {
        rig.super_.wait(NAMESPACE, &ns.super_name, |it| it["metadata"]["deletionTimestamp"].is_string()).await;
        let start = async {
            let mut late = rig.syncer().spawn();
            late.wait_log("holds the Lease").await;
            assert!(late.log().contains("cleanup:") && !late.log().contains("leading"), "{}", late.log());
            late.kill();
            hold(Value::Null).await;
        };
        tokio::join!(start, cleanup());
    };
    tokio::join!(cleanup(), meanwhile);
    assert_eq!(rig.super_.select(NAMESPACE, &rig.selector()).await, [Value::Null; 0]);
    assert_eq!(rig.super_.within("default").find(LEASE, &format!("syncer-{}", rig.name)).await, None);
}
