//! What `kubectl` does with running pods.

use super::*;

cases!(an_application_is_exposed_described_edited_and_scaled);

async fn an_application_is_exposed_described_edited_and_scaled(site: &Site) {
    let kubectl = async |line: &str| site.kubectl(&Vec::from_iter(line.split(' '))).run().await;
    let store = json!({"replicas": 1, "template": web_server("store").template()});
    site.create(REPLICATION_CONTROLLER, with_spec("store", store)).await;
    let store = site.ready_pods("app=store", 1, json!({})).await.remove(0);
    let (store, address, node) = (name(&store), pod_ip(&store), text(&store["spec"]["nodeName"]));
    kubectl("expose rc store --port=80 --target-port=8080").await;
    kubectl("expose service store --name=again --port=81 --target-port=8080").await;
    kubectl(&format!("run front --image={IMAGE}")).await;
    site.wait(POD, "front", is_ready).await;
    site.expect("front/front", &[(fetch("store"), store), (fetch("again:81"), store)]).await;

    let (placed, endpoint) =
        (format!("{node}/{}", internal_ip(&site.get(NODE, node).await)), format!("{address}:8080"));
    for (object, facts) in [
        (format!("pod/{store}"), vec![&placed, address, "Running", "ReplicationController/store", IMAGE]),
        ("rc/store".to_owned(), vec!["1 current / 1 desired", "1 Running", "SuccessfulCreate"]),
        ("service/store".to_owned(), vec!["app=store", &endpoint]),
        (format!("node/{node}"), vec!["Capacity:", "Kernel Version:", "Kubelet Version:", "containerd://", store]),
    ] {
        let description = kubectl(&format!("describe {object}")).await;
        assert!(facts.iter().all(|fact| description.contains(fact)), "{facts:?} in {description}");
    }

    kubectl("label pod front colour=red").await;
    kubectl(r#"patch pod front --patch={"metadata":{"annotations":{"x":"y"}}}"#).await;
    eventually("the pod is replaced without a conflict", async || {
        let manifest = kubectl("get pod front --output=json").await.replace(IMAGE, TOOLS_IMAGE);
        site.kubectl(&["replace", "--filename=-"]).stdin(manifest).try_run().await
    })
    .await;
    site.expect("front/front", &[("ls /bin/coredns", "/bin/coredns")]).await;
    let edits = json!({"metadata": {"labels": {"colour": "red"}, "annotations": {"x": "y"}}});
    assert_has(&site.get(POD, "front").await, edits);

    for replicas in [2, 1] {
        kubectl(&format!("scale rc store --replicas={replicas}")).await;
        site.ready_pods("app=store", replicas, json!({})).await;
    }
    kubectl("delete rc/store pod/front --grace-period=0 --force").await;
    site.ready_pods("", 0, json!({})).await;
}
