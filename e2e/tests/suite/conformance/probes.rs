//! Liveness and readiness probes.

use jiff::Timestamp;

use super::*;

cases!(only_failing_liveness_probes_restart_and_readiness_waits);

fn restarts(pod: &Value, container: &str) -> u64 {
    let status = items(&pod["status"]["containerStatuses"]).iter().find(|status| status["name"] == container);
    status.and_then(|status| status["restartCount"].as_u64()).unwrap_or(0)
}

async fn only_failing_liveness_probes_restart_and_readiness_waits(site: &Site) {
    let web = |port| format!("touch /tmp/healthz; httpd -p {port} -h /tmp; {IDLE}");
    let live = |probe, failures: u32| {
        let timing = json!({"periodSeconds": 2, "timeoutSeconds": 10, "failureThreshold": failures});
        json!({"image": TOOLS_IMAGE, "livenessProbe": merged(probe, timing)})
    };
    let exec = |file| json!({"exec": {"command": ["cat", file]}});
    let http = |port, path| json!({"httpGet": {"port": port, "path": path}});
    // A server may need a moment to listen, which its startup probe gives it.
    let sound = |name, script: &str, probe: Value| {
        let startup = merged(probe.clone(), json!({"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 100}));
        container(name, script, merged(live(probe, 1), json!({"startupProbe": startup})))
    };
    let containers = [
        sound("exec", &web(8080), exec("/tmp/healthz")),
        sound("http", &web(8081), http(8081, "/healthz")),
        sound("tcp", &web(8082), json!({"tcpSocket": {"port": 8082}})),
        sound(
            "grpc",
            "exec etcd --data-dir=/tmp/etcd --listen-client-urls=http://0.0.0.0:2379 \
             --advertise-client-urls=http://127.0.0.1:2379",
            json!({"grpc": {"port": 2379}}),
        ),
    ];
    site.run(pod("sound").spec(json!({"containers": containers}))).await;
    let ready =
        |name, probe| pod(name).container(json!({"readinessProbe": merged(probe, json!({"periodSeconds": 1}))}));
    site.create(POD, ready("never", exec("/missing"))).await;
    site.create(POD, ready("delayed", merged(exec("/etc/hosts"), json!({"initialDelaySeconds": 10})))).await;

    let mut history = site.watch(POD).await;
    let containers = [
        container("exec", IDLE, live(exec("/missing"), 2)),
        container("http", &web(8080), live(http(8080, "/missing"), 2)),
        container("grpc", IDLE, live(json!({"grpc": {"port": 2379}}), 2)),
    ];
    site.create(POD, pod("ailing").spec(json!({"containers": containers}))).await;
    let names = ["exec", "http", "grpc"];
    let changes = history.until(|change| names.iter().all(|name| restarts(&change.object, name) >= 3)).await;
    for container in names {
        let ailing = changes.iter().filter(|change| name(&change.object) == "ailing");
        let counts = Vec::from_iter(ailing.map(|change| restarts(&change.object, container)));
        assert!(counts.is_sorted(), "{container}: {counts:?}");
    }

    // The other probes have run at least as often by now.
    let delayed = site.wait(POD, "delayed", is_ready).await;
    for pod in site.list(POD).await.iter().filter(|pod| name(pod) != "ailing") {
        assert!(items(&pod["status"]["containerStatuses"]).iter().all(|it| it["restartCount"] == 0), "{pod}");
    }
    assert_has(&site.get(POD, "never").await, phase("Running"));
    assert!(!changes.iter().any(|change| name(&change.object) == "never" && is_ready(&change.object)));
    let second = |time| text(time).parse::<Timestamp>().unwrap().as_second();
    let started = second(&delayed["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]);
    assert!(second(&condition(&delayed, "Ready")["lastTransitionTime"]) - started >= 10, "{delayed}");
}
