//! Other tests rely on these parts of the harness to be able to fail.

use e2e::prelude::*;

#[tokio::test]
async fn the_audit_log_shows_what_the_proxy_lets_through() {
    let cluster = Cluster::shared_super().await;
    let (proxy, audit) = (cluster.proxy(), cluster.audit());
    let map = unique("probe");
    let kubectl = |arguments: &[&str]| cluster.kubectl(arguments).env("KUBECONFIG", proxy.kubeconfig());

    let refusal = proxy.inject(Fault::Refuse(403), |request| request.is("create", CONFIG_MAP));
    let error = kubectl(&["create", "configmap", &map]).try_run().await.unwrap_err();
    assert!(error.contains("refused by the test's proxy"), "{error}");
    assert!(audit.writes().is_empty());
    drop(refusal);

    kubectl(&["create", "configmap", &map]).run().await;
    eventually("the write is audited", async || {
        let writes = audit.writes();
        ensure(writes.len() == 1 && writes[0].name == map && writes[0].code == 201, format!("{writes:?}"))
    })
    .await;
    cluster.within("default").delete(CONFIG_MAP, &map).await;
}
