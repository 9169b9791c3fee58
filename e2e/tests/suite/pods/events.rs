//! The Events of copies, on the originals.

use e2e::prelude::*;

#[tokio::test]
async fn describe_explains_a_failed_mount_with_a_count_and_the_tenants_names() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("events").await;
    let app = ns.tenant.create(POD, pod("app").mount("/db", json!({"secret": {"secretName": "db"}}))).await;
    let scheduled = ns.tenant.wait_event("app", "Scheduled").await;
    assert!(text(&scheduled["message"]).contains(&format!("assigned {}/app to", ns.name)), "{scheduled}");

    // A busy kubelet reports other mounts too, once.
    let cause = "secret \"db\" not found";
    let first = eventually("the missing Secret is reported", async || {
        let events = ns.tenant.events("app").await;
        events.iter().find(|event| text(&event["message"]).contains(cause)).cloned().ok_or(format!("{events:?}"))
    })
    .await;
    assert_eq!((text(&first["involvedObject"]["uid"]), text(&first["source"]["component"])), (uid(&app), "kubelet"));
    ns.tenant.wait(EVENT, name(&first), |event| event["count"].as_u64() > first["count"].as_u64()).await;
    let description = ns.tenant.kubectl(&["describe", "pod/app"]).run().await;
    let line = description.lines().find(|line| line.contains(cause)).unwrap_or_else(|| panic!("{description}"));
    assert!(line.contains("Warning") && line.contains("(x") && line.contains("FailedMount"), "{line}");

    ns.tenant.create(SECRET, secret("db", &[])).await;
    let started = ns.tenant.wait_event("app", "Started").await;
    assert_eq!(started["involvedObject"]["fieldPath"], "spec.containers{app}");
}

#[tokio::test]
async fn a_crash_loop_is_told_without_the_copys_namespace_or_uid() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("crash").await;
    let app = ns.tenant.create(POD, pod("app").script("exit 1")).await;
    let back_off = ns.tenant.wait_event("app", "BackOff").await;
    let in_tenants_terms = format!("app_{}({})", ns.name, uid(&app));
    assert!(text(&back_off["message"]).contains(&format!(" {in_tenants_terms}")), "{back_off}");

    let waiting = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"].clone();
    let pod = ns.tenant.wait(POD, "app", |pod| waiting(pod)["reason"] == "CrashLoopBackOff").await;
    assert!(text(&waiting(&pod)["message"]).contains(&format!("={in_tenants_terms}")), "{}", pod["status"]);
}
