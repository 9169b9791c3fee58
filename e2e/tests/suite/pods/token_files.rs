//! The owner and mode of token files, beside those of the same pod made in the super cluster directly.

use e2e::prelude::*;
use futures::future::join_all;

use super::reports;

const LOOK: &str = "stat -Lc '%a %u:%g' /token/t; cat /token/t >/dev/null 2>&1 && echo reads || echo denied";

#[tokio::test]
async fn a_pod_reads_its_token_wherever_it_would_on_a_plain_cluster() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("modes").await;
    ns.super_.wait_exists(SERVICE_ACCOUNT, "default").await;
    let cases = [
        ("user", json!({"runAsUser": 1000}), "600 1000:0 reads", "644 0:0 reads"),
        ("own-group", json!({"runAsUser": 1000, "runAsGroup": 1000}), "600 1000:0 reads", "644 0:0 reads"),
        ("fs-group", json!({"runAsUser": 1000, "fsGroup": 2000}), "640 1000:2000 reads", "640 0:2000 reads"),
        ("root", json!({"runAsUser": 0}), "600 0:0 reads", "600 0:0 reads"),
        ("nobody-named", json!({}), "400 0:0 reads", "400 0:0 reads"),
    ];
    join_all(cases.map(async |(name, context, on_plain, on_copy)| {
        let source = json!({"projected": {"defaultMode": 0o400, "sources": [{"serviceAccountToken": {"path": "t"}}]}});
        let reader = |name: &str| pod(name).spec(json!({"securityContext": context})).mount("/token", source.clone());
        let plain = format!("plain-{name}");
        ns.super_.create(POD, reader(&plain)).await;
        tokio::join!(ns.run(reader(name)), ns.super_.wait(POD, &plain, is_ready));
        for (pod, expected) in [(plain.as_str(), on_plain), (name, on_copy)] {
            assert_eq!(ns.exec(pod, LOOK).await.trim().replace('\n', " "), expected, "{pod}");
        }
        assert_eq!(reports(&ns, name).await, [""; 0]);
    }))
    .await;
}
