//! How containers start and end, and whom they run as.

use super::*;

cases!(
    exits_restart_by_policy_and_leave_their_messages,
    init_containers_run_in_order_and_a_failed_one_holds_the_rest,
    hooks_run_after_the_start_and_before_the_stop,
    security_contexts_and_sysctls_take_effect,
    ephemeral_containers_join_a_running_pod,
);

fn ended(name: &str, fields: Value) -> Value {
    json!({"name": name, "state": {"terminated": fields}})
}

async fn exits_restart_by_policy_and_leave_their_messages(site: &Site) {
    // Fails, succeeds, and then stays.
    let script = format!("echo >>/runs/count; case $(wc -l </runs/count) in 1) exit 1;; 2) exit 0;; esac; {IDLE}");
    let policies = [("Always", "Running", 2), ("OnFailure", "Succeeded", 1), ("Never", "Failed", 0)];
    for (policy, ..) in policies {
        let pod = pod(&policy.to_lowercase()).script(&script).mount("/runs", json!({"emptyDir": {}}));
        site.create(POD, pod.spec(json!({"restartPolicy": policy}))).await;
    }
    let fallback = json!({"terminationMessagePolicy": "FallbackToLogsOnError"});
    let elsewhere = json!({"terminationMessagePath": "/dev/last-words", "securityContext": {"runAsUser": 10000}});
    let containers = [
        container("quiet", "printf log", fallback.clone()),
        container("file", "printf log; printf file >/dev/termination-log", fallback.clone()),
        container("log", "printf log; exit 3", fallback),
        container("elsewhere", "printf moved >/dev/last-words", elsewhere),
    ];
    site.create(POD, pod("messages").spec(json!({"restartPolicy": "Never", "containers": containers}))).await;
    site.create(POD, pod("crashing").script("exit 1")).await;

    let statuses = [
        ended("quiet", json!({"reason": "Completed", "message": null})),
        ended("file", json!({"exitCode": 0, "message": "file"})),
        ended("log", json!({"reason": "Error", "exitCode": 3, "message": "log"})),
        ended("elsewhere", json!({"message": "moved"})),
    ];
    site.reach(POD, "messages", status(json!({"phase": "Failed", "containerStatuses": statuses}))).await;
    assert_eq!(site.kubectl(&["logs", "messages", "-c", "log"]).run().await, "log");
    for (policy, phase, restarts) in policies {
        let statuses = json!([{"restartCount": restarts, "ready": phase == "Running"}]);
        site.reach(POD, &policy.to_lowercase(), status(json!({"phase": phase, "containerStatuses": statuses}))).await;
    }
    let crashed = json!([{"lastState": {"terminated": {"reason": "Error"}}}]);
    site.reach(POD, "crashing", status(json!({"containerStatuses": crashed}))).await;
    site.delete(POD, "crashing").await;
    site.wait_gone(POD, "crashing").await;
}

async fn init_containers_run_in_order_and_a_failed_one_holds_the_rest(site: &Site) {
    for (name, policy, second) in
        [("always", "Always", 0), ("never", "Never", 0), ("retried", "Always", 1), ("failed", "Never", 1)]
    {
        let mount = json!({"volumeMounts": [{"name": "volume-0", "mountPath": "/log"}]});
        let step = |name, code| container(name, &format!("echo {name} >>/log/order; exit {code}"), mount.clone());
        let script = if policy == "Always" { IDLE } else { "xargs </log/order" };
        let spec = json!({"restartPolicy": policy, "initContainers": [step("a", 0), step("b", second), step("c", 0)]});
        site.create(POD, pod(name).script(script).mount("/log", json!({"emptyDir": {}})).spec(spec)).await;
    }
    let done = ["a", "b", "c"].map(|name| merged(ended(name, json!({"exitCode": 0})), json!({"ready": true})));
    let initialized = json!({"initContainerStatuses": done, "conditions": [{"type": "Initialized", "status": "True"}]});
    site.reach(POD, "always", merged(phase("Running"), status(initialized.clone()))).await;
    site.expect("always", &[("xargs </log/order", "a b c")]).await;
    site.reach(POD, "never", merged(phase("Succeeded"), status(initialized))).await;
    assert_eq!(site.kubectl(&["logs", "never"]).run().await.trim(), "a b c");

    let waits = |name| json!({"name": name, "state": {"waiting": {"reason": "PodInitializing"}}});
    let message = "containers with incomplete status: [b c]";
    let held = status(json!({
        "initContainerStatuses": [waits("c")], "containerStatuses": [waits("app")],
        "conditions": [{"type": "Initialized", "reason": "ContainersNotInitialized", "message": message}],
    }));
    assert_has(&site.reach(POD, "failed", phase("Failed")).await, held.clone());
    let again = |pod: &Value| pod["status"]["initContainerStatuses"][1]["restartCount"].as_u64() >= Some(2);
    assert_has(&site.wait(POD, "retried", again).await, merged(held, phase("Pending")));
}

async fn hooks_run_after_the_start_and_before_the_stop(site: &Site) {
    let listener = site.run(pod("listener").script("exec httpd -f -vv -p 8080 -h /tmp 2>/tmp/log")).await;
    site.expect("listener", &[("curl -so /dev/null localhost:8080/up; grep -m1 -o url:/up /tmp/log", "url:/up")]).await;
    let by_exec = |path| json!({"exec": {"command": ["curl", "-s", format!("{}:8080{path}", pod_ip(&listener))]}});
    let by_http = |path| json!({"httpGet": {"host": pod_ip(&listener), "port": 8080, "path": path}});
    for (name, node, lifecycle) in [
        ("exec", NODES[0], json!({"postStart": by_exec("/start-exec"), "preStop": by_exec("/stop-exec")})),
        ("http", NODES[1], json!({"postStart": by_http("/start-http"), "preStop": by_http("/stop-http")})),
    ] {
        let spec = merged(on_node(node), json!({"terminationGracePeriodSeconds": 15}));
        site.run(pod(name).container(json!({"lifecycle": lifecycle})).spec(spec)).await;
    }
    let calls = "grep -o 'url:/st.*' /tmp/log | cut -d/ -f2 | sort | xargs";
    site.expect("listener", &[(calls, "start-exec start-http")]).await;
    for name in ["exec", "http"] {
        site.delete(POD, name).await;
        site.wait_gone(POD, name).await;
    }
    assert_eq!(site.exec("listener", calls).await, "start-exec start-http stop-exec stop-http");
}

async fn security_contexts_and_sysctls_take_effect(site: &Site) {
    let (ids, write) = ("echo $(id -u):$(id -g)", "touch /file 2>/dev/null && echo written || echo refused");
    let link = "ip link add extra type bridge 2>/dev/null && echo added || echo refused";
    let escalation = "awk '/NoNewPrivs/ {print $2}' /proc/self/status";
    let table = [
        ("inherits", json!({}), ids, "1001:2002"),
        ("overrides", json!({"runAsUser": 65534, "runAsGroup": 3003}), ids, "65534:3003"),
        ("read-only", json!({"runAsUser": 0, "readOnlyRootFilesystem": true}), write, "refused"),
        ("writable", json!({"runAsUser": 0, "readOnlyRootFilesystem": false}), write, "written"),
        ("unprivileged", json!({"runAsUser": 0, "privileged": false}), link, "refused"),
        ("capable", json!({"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN"]}}), link, "added"),
        ("confined", json!({"allowPrivilegeEscalation": false}), escalation, "1"),
        ("tuned", json!({}), "cat /proc/sys/kernel/shm_rmid_forced", "1"),
    ];
    let containers =
        table.each_ref().map(|(name, context, script, _)| container(name, script, json!({"securityContext": context})));
    let sysctls = json!([{"name": "kernel.shm_rmid_forced", "value": "1"}]);
    let context = json!({"runAsUser": 1001, "runAsGroup": 2002, "sysctls": sysctls});
    site.output_of(pod("app").spec(json!({"securityContext": context, "containers": containers}))).await;
    for (name, _, _, expected) in table {
        assert_eq!(site.kubectl(&["logs", "app", "-c", name]).run().await.trim(), expected, "{name}");
    }
}

async fn ephemeral_containers_join_a_running_pod(site: &Site) {
    site.run(pod("app")).await;
    let mut containers = Vec::new();
    for name in ["first", "second"] {
        containers.push(container(name, &format!("echo {name}; {IDLE}"), json!({"stdin": true, "tty": true})));
        site.patch(POD, "app/ephemeralcontainers", json!({"spec": {"ephemeralContainers": containers}})).await;
        let running = json!([{"name": name, "state": {"running": {}}}]);
        site.reach(POD, "app", status(json!({"ephemeralContainerStatuses": running}))).await;
        assert_eq!(site.exec(&format!("app/{name}"), "hostname").await, "app");
        assert_eq!(site.kubectl(&["logs", "app", "-c", name]).run().await.trim(), name);
    }
}
