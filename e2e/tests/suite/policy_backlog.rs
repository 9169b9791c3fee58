//! A pod waits for the policies from before it. Neither later ones nor another namespace's trouble hold it.

use std::convert::Infallible;

use e2e::prelude::*;
use e2e::watch::{Action, Change};
use tokio::time::sleep;

const POLICIES: &str = "--sync=networkpolicies";
/// The way to the super cluster and back.
const DISTANCE: Duration = Duration::from_millis(60);

fn policy(name: &str, port: usize) -> Value {
    merged(named(name), json!({"spec": {"podSelector": {}, "ingress": [{"ports": [{"port": 1 + port % 60_000}]}]}}))
}

async fn add_pod(ns: &Namespace, name: &str) {
    ns.tenant.create(POD, pod(name).unschedulable()).await;
    ns.super_.wait_exists(POD, name).await;
}

#[tokio::test]
async fn a_policys_copy_that_cannot_be_deleted_holds_only_the_pods_of_its_namespace() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let _syncer = rig.syncer().flag(POLICIES).start().await;
    let (ns, other) = tokio::join!(rig.namespace("stuck"), rig.namespace("other"));
    let copy = "syncer.internal.moved.lingering";
    ns.tenant.create(NETWORK_POLICY, policy("lingering", 80)).await;
    ns.super_.wait_exists(NETWORK_POLICY, copy).await;
    let ban = Ban::new(&ns.super_, "DELETE", NETWORK_POLICY, &format!("oldObject.metadata.name == '{copy}'")).await;
    let (mut policies, mut births) = (ns.super_.watch(NETWORK_POLICY).await, ns.super_.watch(POD).await);

    ns.tenant.delete(NETWORK_POLICY, "lingering").await;
    ns.tenant.create(POD, pod("held").unschedulable()).await;
    add_pod(&other, "free").await;
    ns.tenant.wait_told("held", "WaitingForDependency", "the deletion of NetworkPolicy lingering").await;
    assert!(ns.super_.find(NETWORK_POLICY, copy).await.is_some());

    drop(ban);
    let is_removal = |it: &Change| it.action == Action::Deleted && name(&it.object) == copy;
    let removal = policies.until(is_removal).await.pop().unwrap().object;
    let held = births.next().await.object;
    assert!(revision(&removal) < revision(&held), "{removal}\n{held}");
}

#[tokio::test]
async fn a_pod_that_cannot_be_labelled_holds_only_the_new_pods_of_its_namespace() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let _syncer = rig.syncer().flag(POLICIES).start().await;
    let (ns, other) = tokio::join!(rig.namespace("frozen"), rig.namespace("other"));
    add_pod(&ns, "old").await;
    let ban = Ban::new(&ns.super_, "UPDATE", POD, "oldObject.metadata.name == 'old'").await;

    ns.tenant.create(NETWORK_POLICY, policy("deny", 80)).await;
    ns.tenant.create(POD, pod("held").unschedulable()).await;
    add_pod(&other, "free").await;
    ns.tenant.wait_told("held", "WaitingForDependency", "until pod old has the label").await;
    assert_eq!(ns.super_.find(POD, "held").await, None);

    drop(ban);
    ns.super_.wait_exists(POD, "held").await;
    assert_eq!(ns.super_.get(POD, "old").await["metadata"]["labels"]["syncer.internal/isolated"], "ingress");
}

/// Calls `change` again and again. Each write to the namespace's copies is held until a change has outdated it, so that
/// no stall of this machine lets the syncer catch up.
async fn churn(proxy: &Proxy, ns: &Namespace, interval: Duration, change: impl AsyncFn(usize)) -> Infallible {
    let hold = || {
        let place = ns.super_name.clone();
        proxy.inject(Fault::Hold, move |request| request.is_write() && request.namespace == place)
    };
    let (mut held, mut number) = (hold(), 0);
    let place = ns.super_name.clone();
    let _far = proxy.inject(Fault::Delay(DISTANCE), move |request| !request.is_write() || request.namespace != place);
    loop {
        let is_holding = held.hits() > 0;
        tokio::join!(change(number), sleep(interval));
        number += 1;
        if is_holding {
            held = hold();
        }
    }
}

/// New pods of `busy` and of another namespace arrive while `change` goes on over this many pods.
async fn assert_pods_pass(pods: usize, interval: Duration, change: impl AsyncFn(&Client, usize)) {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag(POLICIES).start().await;
    let (busy, other) = tokio::join!(rig.namespace("busy"), rig.namespace("other"));
    busy.tenant.create(NETWORK_POLICY, policy("churn", 0)).await;
    let tokenless = json!({"automountServiceAccountToken": false});
    for index in 0..pods {
        busy.tenant.create(POD, pod(&format!("old-{index}")).spec(tokenless.clone()).unschedulable()).await;
    }
    eventually("the old pods have copies", async || {
        let copies = busy.super_.try_list(POD, "").await?.len();
        ensure(copies == pods, copies)
    })
    .await;

    // Each pod's label takes its own time, so that they are never all right at once.
    let slow_down = |index: usize| {
        let (delay, old) = (DISTANCE + Duration::from_millis(7) * index as u32, format!("old-{index}"));
        proxy.inject(Fault::Delay(delay), move |request| request.is("update", POD) && request.name == old)
    };
    let _slow = Vec::from_iter((0..pods).map(slow_down));
    let mut copies = busy.super_.watch(NETWORK_POLICY).await;
    copies.drain();
    let new_pods = async {
        // The churn has reached the super cluster.
        copies.next().await;
        for name in ["first", "second", "third"] {
            tokio::join!(add_pod(&other, name), add_pod(&busy, name));
        }
    };
    tokio::select! {
        never = churn(&proxy, &busy, interval, async |number| change(&busy.tenant, number).await) => match never {},
        () = new_pods => {}
    }
}

#[tokio::test]
async fn twenty_policy_edits_a_second_let_pods_through() {
    assert_pods_pass(1, Duration::from_millis(50), async |tenant, number| {
        tenant.patch(NETWORK_POLICY, "churn", policy("churn", number + 1)).await;
    })
    .await;
}

#[tokio::test]
async fn a_policy_that_comes_and_goes_five_times_a_second_over_many_pods_lets_pods_through() {
    assert_pods_pass(40, Duration::from_millis(100), async |tenant, number| match number % 2 {
        0 => tenant.delete(NETWORK_POLICY, "churn").await,
        _ => drop(tenant.create(NETWORK_POLICY, policy("churn", number)).await),
    })
    .await;
}
