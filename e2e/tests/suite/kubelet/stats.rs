//! `--kubelet-stats`.

use std::process::Stdio;

use e2e::backend::backend;
use e2e::command::Command;
use e2e::prelude::*;
use http::Method;

use super::{call, certificate_of, endpoint, scratch_file};

pub async fn let_get(tenant: &Client, subject: Value, resources: &[&str]) {
    let rule = json!({"apiGroups": [""], "resources": resources, "verbs": ["get"]});
    tenant.create(CLUSTER_ROLE, merged(named("scraper"), json!({"rules": [rule]}))).await;
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "scraper"}, "subjects": [subject]});
    tenant.create(CLUSTER_ROLE_BINDING, merged(named("scraper"), binding)).await;
}

#[tokio::test]
async fn a_mirror_answers_for_its_node_with_the_tenants_pods_alone() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::private(PlaneSpec::default()).await;
    let launch =
        rig.syncer_with_roles_of(json!({"flags": {"kubeletStats": true}})).await.advertised().flag("--kubelet-stats");
    let mut syncer = launch.clone().start().await;
    let ns = rig.namespace("stats").await;
    let app = ns.run(pod("app")).await;
    let (node, copy) = (text(&app["spec"]["nodeName"]), ns.super_.get(POD, "app").await);
    let hidden = json!({"spec": {"ephemeralContainers": [{"name": "hidden-agent", "image": IMAGE}]}});
    ns.super_.patch(POD, "app/ephemeralcontainers", hidden).await;
    let spec = json!({"serviceAccountName": "syncer.internal.pod", "nodeName": node});
    ns.super_.create(POD, pod("not-theirs").spec(spec)).await;

    let proxied = async |cluster: &Client, node: &str, path: &str| {
        let answer = cluster.request(Method::GET, &format!("/api/v1/nodes/{node}/proxy{path}"), None).await?;
        Ok::<_, String>(answer.as_str().map_or_else(|| answer.to_string(), str::to_owned))
    };
    let (base, admin) = (endpoint(&rig, &app).await, certificate_of(rig.tenant.kubeconfig()));
    let secrets = ["hidden-agent", "not-theirs", &ns.super_name, uid(&copy)];
    for path in ["/metrics/resource", "/metrics/cadvisor", "/stats/summary", "/pods"] {
        eventually(format!("the real kubelet's {path} has what must be hidden"), async || {
            let real = proxied(&rig.super_, node, path).await?;
            ensure(secrets[..3].iter().all(|secret| real.contains(secret)), "it has not")
        })
        .await;
        let (status, direct) = call(&admin, &format!("{base}{path}")).await;
        assert_eq!(status, 200, "{direct}");
        for shown in [direct, proxied(&rig.tenant, node, path).await.unwrap()] {
            assert!(shown.contains(&format!("\"{}\"", ns.name)) && shown.contains("\"app\""), "{path}: {shown}");
            assert!(
                secrets.iter().all(|secret| !shown.contains(secret)) && !shown.contains("shared--"),
                "{path}: {shown}"
            );
        }
    }
    assert!(proxied(&rig.tenant, node, "/metrics").await.unwrap().contains("kubernetes_build_info"));

    // A scraper needs only `nodes/metrics`.
    let scraper = certificate_of(&rig.tenant.add_user("scraper", &[]).await);
    assert_eq!(call(&scraper, &format!("{base}/metrics/cadvisor")).await.0, 403);
    let_get(&rig.tenant, json!({"kind": "User", "name": "scraper"}), &["nodes/metrics"]).await;
    eventually("the scraper is let in", async || {
        let (status, body) = call(&scraper, &format!("{base}/metrics/cadvisor")).await;
        ensure(status == 200, body)
    })
    .await;
    for (caller, path, status) in
        [(&scraper, "/stats/summary", 403), (&scraper, "/pods", 403), (&vec![], "/metrics", 401)]
    {
        assert_eq!(call(caller, &format!("{base}{path}")).await.0, status, "{path}");
    }

    // Logs come through the mirror's own port, which it keeps.
    ns.tenant.kubectl(&["logs", "app"]).run().await;
    let audit = rig.tenant.audit_of("syncer");
    syncer.restart().await;
    ns.run(pod("later").spec(json!({"nodeName": node}))).await;
    assert_eq!(endpoint(&rig, &app).await, base);
    assert!(audit.writes().iter().all(|write| !write.resource.starts_with("nodes")), "{:#?}", audit.writes());

    // A kubelet gets no credentials unless its certificate is trusted.
    drop(syncer);
    let authority =
        |cluster: &Cluster| format!("--kubelet-stats-ca={}", scratch_file("ca", cluster.kubeconfig().ca()).display());
    for (flag, status) in
        [(authority(&rig.tenant), 502), (authority(&rig.super_), 200), ("--kubelet-stats-insecure-tls".into(), 200)]
    {
        let _syncer = launch.clone().flag(&flag).start().await;
        assert_eq!(call(&admin, &format!("{base}/metrics")).await.0, status, "{flag}");
    }
}

#[tokio::test]
async fn a_standby_that_watches_no_pods_still_answers_for_them() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::private(PlaneSpec::default()).await;
    let launch = rig
        .syncer()
        .flags(["--kubelet-stats", "--leader-elect"])
        .env("RUST_LOG", "info,syncer::sync::watch::standby=debug");
    let _leader = launch.clone().advertised().start().await;
    let address = backend().new_host_address().unwrap();
    let mut standby = launch.flag(format!("--advertise-address={address}")).spawn();
    let ns = rig.namespace("standby").await;
    let base = endpoint(&rig, &ns.run(pod("app")).await).await;
    let (port, admin) = (base.rsplit(':').next().unwrap(), certificate_of(rig.tenant.kubeconfig()));
    let has_the_pod = async |base: &str| {
        let (_, shown) = call(&admin, &format!("{base}/stats/summary")).await;
        ensure(shown.contains(&format!("\"{}\"", ns.name)), shown)
    };
    eventually("the kubelet has stats of the pod", async || has_the_pod(&base).await).await;
    standby.wait_log("stands_by=true").await;
    has_the_pod(&format!("https://{address}:{port}")).await.unwrap();
}

#[tokio::test]
async fn each_mirror_has_a_port_of_its_own_and_a_forged_one_shows_nothing() {
    needs!(Need::Kubelet, Need::Lab);
    let rig = Rig::isolated(PlaneSpec::default(), PlaneSpec::default()).await;
    let flags = ["--kubelet-stats", "--mirror-nodes=all", "--node-selector=pool=ours"];
    let address = backend().new_host_address().unwrap();
    let _squatter = std::net::TcpListener::bind((address.as_str(), 10551)).unwrap();
    let _syncer = rig.syncer().flag(format!("--advertise-address={address}")).flags(flags).start().await;
    let (ns, admin) = (rig.namespace("ports").await, certificate_of(rig.tenant.kubeconfig()));
    for (name, pool) in [("a", "ours"), ("b", "ours"), ("c", "theirs")] {
        rig.super_.create(NODE, json!({"metadata": {"name": name, "labels": {"pool": pool}}})).await;
    }
    for node in ["a", "b"] {
        rig.tenant.wait_exists(NODE, node).await;
        ns.tenant.create(POD, pod(&format!("on-{node}")).spec(json!({"nodeName": node}))).await;
    }
    for node in ["a", "b"] {
        let url = format!("{}/pods", endpoint(&rig, &json!({"spec": {"nodeName": node}})).await);
        eventually(format!("{url} has the one pod on {node}"), async || {
            let (_, body) = call(&admin, &url).await;
            let pods: Value = serde_json::from_str(&body).unwrap_or_default();
            ensure(items(&pods["items"]).iter().map(name).eq([format!("on-{node}")]), body)
        })
        .await;
    }
    let model = rig.tenant.get(NODE, "a").await;
    rig.tenant
        .create(
            NODE,
            json!({"metadata": {"name": "c", "labels": model["metadata"]["labels"]}, "status": model["status"]}),
        )
        .await;
    let asked =
        async |node: &str| rig.tenant.request(Method::GET, &format!("/api/v1/nodes/{node}/proxy/pods"), None).await;
    assert_eq!(asked("c").await.unwrap_err().code, 404);
    assert_eq!(name(&asked("a").await.unwrap()["items"][0]), "on-a");
}

/// With the node jobs of Prometheus' own chart: today's dial each Node's address, and earlier ones the API server.
#[tokio::test]
#[ignore = "slow"]
async fn prometheus_has_its_node_and_cadvisor_targets_up() {
    needs!(Need::Kubelet, Need::Lab, Need::Program("prometheus"));
    let rig = Rig::private(PlaneSpec::default()).await;
    let launch = rig.syncer_with_roles_of(json!({"flags": {"kubeletStats": true}})).await.advertised();
    let _syncer = launch.flags(["--kubelet-stats", "--mirror-nodes=all"]).start().await;
    let (ns, nodes) = (rig.namespace("scraped").await, rig.super_.list(NODE).await);
    for node in &nodes {
        ns.run(pod(&format!("on-{}", name(node))).spec(json!({"nodeName": name(node)}))).await;
    }
    let account = json!({"kind": "ServiceAccount", "name": "default", "namespace": ns.name});
    let_get(&rig.tenant, account, &["nodes/metrics", "nodes/proxy"]).await;
    let token = ns.tenant.kubectl(&["create", "token", "default"]).run().await;

    let job = |(path, is_proxied): (&str, bool)| {
        let proxied = json!([
            {"target_label": "__address__", "replacement": rig.tenant.kubeconfig().address()},
            {"source_labels": ["__meta_kubernetes_node_name"], "target_label": "__metrics_path__", "replacement": format!("/api/v1/nodes/$1/proxy{path}")},
        ]);
        json!({
            "job_name": format!("{path} {is_proxied}"), "scheme": "https", "metrics_path": path,
            "tls_config": {"insecure_skip_verify": true}, "authorization": {"credentials": token.trim()},
            "kubernetes_sd_configs": [{"role": "node", "kubeconfig_file": rig.tenant.kubeconfig().path()}],
            "relabel_configs": if is_proxied { proxied } else { json!([]) },
        })
    };
    let jobs =
        [("/metrics", false), ("/metrics", true), ("/metrics/cadvisor", false), ("/metrics/cadvisor", true)].map(job);
    let config =
        scratch_file("prometheus", json!({"global": {"scrape_interval": "5s"}, "scrape_configs": jobs}).to_string());
    let address = format!("{}:9090", backend().new_host_address().unwrap());
    let flags = [
        format!("--config.file={}", config.display()),
        format!("--storage.tsdb.path={}.data", config.display()),
        format!("--web.listen-address={address}"),
    ];
    let _prometheus = Command::new("prometheus").args(flags).into_inner().stderr(Stdio::null()).spawn().unwrap();

    let wait_count = async |query: &str, expected: usize| {
        eventually(format!("{query} has {expected} series"), async || {
            let curl =
                Command::new("curl").args(["-sS", "--noproxy", "*", "--data-urlencode", &format!("query={query}")]);
            let answer = curl.args([format!("http://{address}/api/v1/query")]).try_run().await?;
            ensure(
                items(&serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"]["result"]).len() == expected,
                answer,
            )
        })
        .await;
    };
    wait_count("up == 1", 4 * nodes.len()).await;
    for node in nodes.iter().map(name) {
        let series = format!(r#"container_memory_working_set_bytes{{instance="{node}",container="app""#);
        wait_count(&format!(r#"{series},namespace="{}",pod="on-{node}"}}"#, ns.name), 2).await;
        wait_count(&format!("{series}}}"), 2).await;
    }
}
