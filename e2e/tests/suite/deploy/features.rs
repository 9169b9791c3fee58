//! The components in `manifests/features`, with two replicas behind their Service.

use super::Deployed;
use crate::kubelet::stats::let_get;
use e2e::backend::backend;
use e2e::command::Command;
use e2e::metrics_api::METRICS_API;
use e2e::prelude::*;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests");

/// As the deploy page says, which rolls the syncer.
pub async fn turn_on(deployed: &Deployed) {
    for feature in ["resource-metrics", "reserve-addresses"] {
        deployed.tenant.kubectl(&["apply", "-f", &format!("{MANIFESTS}/features/{feature}/tenant.yaml")]).run().await;
    }
    let copy = backend().directory().join(unique("manifests"));
    Command::new("cp").args(["-R".as_ref(), MANIFESTS.as_ref(), copy.as_os_str()]).run().await;
    let components =
        ["resource-metrics", "reserve-addresses", "kubelet-stats"].map(|it| format!("  - ../features/{it}\n"));
    let deployment = deployed.home.get(DEPLOYMENT, "syncer").await;
    let image = text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"]);
    let file = copy.join("overlay/kustomization.yaml");
    let overlay = std::fs::read_to_string(&file).unwrap().replace("=example", &format!("={}", deployed.name));
    let overlay = overlay.replace("components:\n", &format!("components:\n{}", components.concat()));
    let (image, tag) = image.rsplit_once(':').unwrap();
    std::fs::write(&file, format!("{overlay}images: [{{name: syncer, newName: {image}, newTag: {tag}}}]\n")).unwrap();
    deployed.super_.kubectl(&["apply", "--server-side", "-k", copy.join("overlay").to_str().unwrap()]).run().await;
}

pub async fn work_behind_the_service(deployed: &Deployed, ns: &Namespace) {
    let tenant = &deployed.tenant;
    tenant.wait(API_SERVICE, METRICS_API, |api| condition(api, "Available")["status"] == "True").await;

    // A reservation is there before the tenant's reply, and a mere copy cannot be made of a refused Service.
    eventually("addresses are reserved", async || {
        let name = unique("refused");
        let spec = json!({"ports": [{"port": 80}], "sessionAffinity": "Sometimes"});
        ns.tenant.try_create(SERVICE, merged(named(&name), json!({"spec": spec}))).await.unwrap_err();
        ensure(ns.super_.find(SERVICE, &name).await.is_some(), "they are not")
    })
    .await;

    let node = ns.tenant.get(POD, "web").await["spec"]["nodeName"].take();
    let port = |mirror: &Value| mirror["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"].clone();
    let mirror = tenant.wait(NODE, text(&node), |mirror| port(mirror) != 10550).await;
    let account = json!({"kind": "ServiceAccount", "name": "default", "namespace": ns.name});
    let_get(tenant, account, &["nodes/metrics"]).await;
    let scrape = format!(
        r#"curl -sSkm 20 -H "Authorization: Bearer $(cat {TOKEN_DIRECTORY}/token)" https://{}:{}/metrics/resource |
           grep -c '^pod_cpu_usage_seconds_total{{namespace="{}",pod="web"'"#,
        text(&mirror["status"]["addresses"][0]["address"]),
        port(&mirror),
        ns.name
    );
    ns.wait_output("web", &scrape, "1").await;
}
