//! Jobs, whose controller counts on exit codes, conditions and finalizers.

use super::*;

cases!(
    indexes_fail_and_succeed_as_the_policies_say,
    a_failure_is_retried_in_place_or_ends_the_job,
    an_eviction_is_not_counted_and_orphans_are_adopted,
);

fn outcome(kind: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": "True", "reason": reason}]})
}

fn on_exit_code(action: &str) -> Value {
    json!({"podFailurePolicy": {"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [42]}}]}})
}

async fn indexes_fail_and_succeed_as_the_policies_say(site: &Site) {
    let (odd_fails, odd_stays) =
        ("exit $((JOB_COMPLETION_INDEX * 42))", &*format!("[ $JOB_COMPLETION_INDEX = 0 ] && exit; {IDLE}"));
    let success = |rule| json!({"successPolicy": {"rules": [rule]}});
    let (all, by_policy) = (outcome("Complete", "CompletionsReached"), outcome("Complete", "SuccessPolicy"));
    let one_failed = merged(outcome("Failed", "FailedIndexes"), json!({"failedIndexes": "1"}));
    let too_many = merged(outcome("Failed", "MaxFailedIndexesExceeded"), json!({"failedIndexes": "1"}));
    let fail_index = merged(on_exit_code("FailIndex"), json!({"backoffLimitPerIndex": 5}));
    let limited = json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 0, "parallelism": 1});
    let table = [
        ("named", "[ $(hostname) = named-$JOB_COMPLETION_INDEX ]", json!({"backoffLimit": 0}), all, "0,1"),
        (
            "retried",
            odd_fails,
            json!({"backoffLimitPerIndex": 1}),
            merged(one_failed.clone(), json!({"failed": 2})),
            "0",
        ),
        ("fail-index", odd_fails, fail_index, merged(one_failed, json!({"failed": 1})), "0"),
        ("limited", odd_fails, limited, too_many, "0"),
        ("all", "true", success(json!({"succeededCount": 2})), by_policy.clone(), "0,1"),
        ("count", odd_stays, success(json!({"succeededCount": 1})), by_policy.clone(), "0"),
        ("indexes", odd_stays, success(json!({"succeededIndexes": "0"})), by_policy, "0"),
    ];
    for (name, script, spec, ..) in &table {
        let spec = merged(json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2}), spec.clone());
        site.create(JOB, merged(job(pod(name).script(script)), json!({"spec": spec}))).await;
    }
    for (name, _, _, fields, completed) in table {
        let rest = json!({"completedIndexes": completed, "active": null, "ready": 0, "terminating": 0});
        site.reach(JOB, name, status(merged(fields, rest))).await;
    }
}

async fn a_failure_is_retried_in_place_or_ends_the_job(site: &Site) {
    let flaky = pod("flaky").script("[ -e /state/ran ] || ! touch /state/ran").mount("/state", json!({"emptyDir": {}}));
    let in_place = json!({"completions": 2, "parallelism": 2, "template": {"spec": {"restartPolicy": "OnFailure"}}});
    site.create(JOB, merged(job(flaky), json!({"spec": in_place}))).await;
    site.create(JOB, merged(job(pod("fatal").script("exit 42")), json!({"spec": on_exit_code("FailJob")}))).await;

    site.reach(JOB, "fatal", status(merged(outcome("Failed", "PodFailurePolicy"), json!({"failed": 1})))).await;
    site.reach(JOB, "flaky", status(merged(outcome("Complete", "CompletionsReached"), json!({"failed": null})))).await;
    let pods = site.select(POD, "job-name=flaky").await;
    assert_eq!(Vec::from_iter(pods.iter().map(|pod| &pod["status"]["containerStatuses"][0]["restartCount"])), [1, 1]);
}

async fn an_eviction_is_not_counted_and_orphans_are_adopted(site: &Site) {
    let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let spec = json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}});
    let work = job(pod("work").script("trap 'exit 1' TERM; sleep 9999 & wait"));
    let work = site.create(JOB, merged(work, json!({"spec": spec}))).await;
    let running = async || name(&site.ready_pods("job-name=work", 1, json!({})).await[0]).to_owned();
    let evicted = running().await;
    let eviction = merged(named(&evicted), json!({"apiVersion": "policy/v1", "kind": "Eviction"}));
    site.try_post(POD, &format!("{evicted}/eviction"), eviction).await.unwrap();
    site.wait_gone(POD, &evicted).await;
    let second = running().await;
    site.reach(JOB, "work", status(json!({"ready": 1, "failed": null}))).await;

    site.patch(POD, &second, json!({"metadata": {"ownerReferences": null}})).await;
    site.reach(POD, &second, json!({"metadata": {"ownerReferences": [{"uid": uid(&work)}]}})).await;
    site.patch(POD, &second, json!({"metadata": {"labels": null}})).await;
    site.reach(POD, &second, json!({"metadata": {"ownerReferences": null}})).await;
    let third = running().await;

    let note = status(json!({"conditions": [{"type": "Noted", "status": "True"}]}));
    assert_has(&site.patch(JOB, "work/status", note.clone()).await, note);
    site.delete(JOB, "work").await;
    site.wait_gone(POD, &third).await;
    assert!(is_ready(&site.get(POD, &second).await));
}
