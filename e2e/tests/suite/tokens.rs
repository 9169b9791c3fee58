//! Service-account tokens: the one thing that a pod never goes without.

use e2e::prelude::*;
use e2e::watch::Watch;
use http::Method;
use jiff::Timestamp;

/// Posts to the API server as a stock in-cluster client does, and gives the answer.
pub async fn post_from_pod(ns: &Namespace, pod: &str, path: &str, body: &Value) -> Value {
    let script = format!(
        r#"cd {TOKEN_DIRECTORY} && curl -sS --fail-with-body --max-time 20 --cacert ca.crt --json @- \
        -H "Authorization: Bearer $(cat token)" "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT{path}""#
    );
    // kube-proxy learns of a new Service a moment after it exists.
    let answer = eventually("the pod reaches an API server", async || {
        let exec = ns.super_.kubectl(&["exec", "-i", pod, "--", "sh", "-c", &script]);
        exec.stdin(body.to_string()).try_run().await
    });
    serde_json::from_str(&answer.await).unwrap()
}

async fn user_of(ns: &Namespace, pod: &str) -> String {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = post_from_pod(ns, pod, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await;
    text(&answer["status"]["userInfo"]["username"]).to_owned()
}

async fn accepts(cluster: &Client, token: &str, audiences: &[&str]) -> bool {
    let review = json!({"spec": {"token": token, "audiences": audiences}});
    let answer = cluster.request(Method::POST, "/apis/authentication.k8s.io/v1/tokenreviews", Some(&review)).await;
    answer.unwrap()["status"]["authenticated"] == true
}

fn projected_token(audience: &str, seconds: u32) -> Value {
    let token = json!({"path": "token", "audience": audience, "expirationSeconds": seconds});
    json!({"projected": {"sources": [{"serviceAccountToken": token}]}})
}

fn token_secret(name: &str, account: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": account}});
    json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"})
}

fn mounting_token(name: &str, account: &str, secret: &str) -> Pod {
    pod(name)
        .spec(json!({"serviceAccountName": account}))
        .mount(TOKEN_DIRECTORY, json!({"secret": {"secretName": secret}}))
}

/// The arrivals in one super namespace.
struct Arrivals {
    pods: Watch,
    secrets: Watch,
}

impl Arrivals {
    async fn record(ns: &Namespace) -> Self {
        Self { pods: ns.super_.watch(POD).await, secrets: ns.super_.watch(SECRET).await }
    }

    /// Waits for both copies. The Secret's must be first, with a token in it from its first version on.
    async fn assert_token_first(mut self, secret: &str, pod: &str) {
        let secret = self.secrets.until(|change| name(&change.object) == secret).await.pop().unwrap().object;
        let pod = self.pods.until(|change| name(&change.object) == pod).await.pop().unwrap().object;
        assert!(revision(&secret) < revision(&pod), "the pod came first");
        assert_eq!(secret["type"], "Opaque");
        let mut values = secret["data"].as_object().into_iter().flatten();
        assert!(values.any(|(key, value)| key.starts_with("token") && value != ""), "it came without a token");
    }
}

async fn assert_waits_for(ns: &Namespace, pod: &str, secret: &str) {
    let event = ns.tenant.wait_event(pod, "WaitingForToken").await;
    assert!(text(&event["message"]).contains(secret), "{event}");
    assert_eq!(ns.super_.find(POD, pod).await, None);
}

#[tokio::test]
async fn a_pod_calls_the_tenants_api_as_its_own_account() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("in-cluster").await;
    ns.tenant.create(SERVICE_ACCOUNT, named("robot")).await;
    let client = pod("app").spec(json!({"serviceAccountName": "robot"}));
    let original = ns.run(client.mount("/aws", projected_token("sts.amazonaws.com", 86400))).await;
    assert_eq!(user_of(&ns, "app").await, format!("system:serviceaccount:{}:robot", ns.name));
    assert_eq!(ns.exec("app", &format!("cat {TOKEN_DIRECTORY}/namespace")).await, ns.name);

    let stock = ns.exec("app", &format!("cat {TOKEN_DIRECTORY}/token")).await;
    assert!(accepts(&rig.tenant, &stock, &[]).await && !accepts(&rig.super_, &stock, &[]).await);
    let token = ns.exec("app", "cat /aws/token").await;
    assert!(accepts(&rig.tenant, &token, &["sts.amazonaws.com"]).await);
    let claims = token_claims(&token);
    assert_eq!(claims["aud"], json!(["sts.amazonaws.com"]));
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 86400);
    assert_eq!(claims["kubernetes.io"]["pod"]["uid"], uid(&original));
    assert!(!ns.super_.get(POD, "app").await.to_string().contains(&token));
}

#[tokio::test]
async fn a_pod_that_wants_no_token_gets_none_from_the_super_cluster_either() {
    let ns = Rig::shared().await.namespace("no-token").await;
    ns.tenant.create(POD, pod("app").unschedulable().spec(json!({"automountServiceAccountToken": false}))).await;
    let copy = ns.super_.wait_exists(POD, "app").await;
    assert_eq!(copy["spec"]["automountServiceAccountToken"], false);
    assert_eq!(copy["spec"]["serviceAccountName"], "syncer.internal.pod");
    assert_eq!(copy["spec"]["volumes"], Value::Null);
}

#[tokio::test]
async fn a_pod_waits_for_a_token_secret_that_does_not_exist_yet() {
    let ns = Rig::shared().await.namespace("legacy").await;
    let arrivals = Arrivals::record(&ns).await;
    ns.tenant.create(SERVICE_ACCOUNT, merged(named("robot"), json!({"secrets": [{"name": "robot-token"}]}))).await;
    ns.tenant.create(POD, mounting_token("app", "robot", "robot-token")).await;
    assert_waits_for(&ns, "app", "robot-token").await;

    ns.tenant.create(SECRET, token_secret("robot-token", "robot")).await;
    arrivals.assert_token_first("robot-token", "app").await;
    assert_eq!(ns.super_.get(SECRET, "robot-token").await["data"], ns.tenant.get(SECRET, "robot-token").await["data"]);
    needs!(Need::Kubelet);
    ns.tenant.wait(POD, "app", is_ready).await;
    assert_eq!(user_of(&ns, "app").await, format!("system:serviceaccount:{}:robot", ns.name));
}

#[tokio::test]
async fn tokens_hold_a_pod_whatever_the_timeout() {
    tokens_hold_a_pod(PlaneSpec::default(), true).await;
}

#[tokio::test]
async fn tokens_hold_a_pod_of_a_tenant_that_makes_token_secrets_itself() {
    needs!(Need::Version(TOKEN_SECRET_VERSION));
    tokens_hold_a_pod(PlaneSpec::default().version(TOKEN_SECRET_VERSION), false).await;
}

async fn tokens_hold_a_pod(spec: PlaneSpec, make_secret: bool) {
    let rig = Rig::private(spec).await;
    let (tenant, super_) = (rig.tenant.proxy(), rig.super_.proxy());
    let launch = rig.syncer().tenant_kubeconfig(tenant.kubeconfig()).super_kubeconfig(super_.kubeconfig());
    let _syncer = launch.flag("--dependency-timeout=200ms").start().await;
    let ns = rig.namespace("gate").await;

    // The super cluster does not take the Secret.
    let arrivals = Arrivals::record(&ns).await;
    let failing = super_.inject(Fault::Refuse(500), |request| request.is("create", SECRET));
    ns.tenant.create(SERVICE_ACCOUNT, named("robot")).await;
    let token = if make_secret {
        name(&ns.tenant.create(SECRET, token_secret("robot-token", "robot")).await).to_owned()
    } else {
        let account = ns.tenant.wait(SERVICE_ACCOUNT, "robot", |account| account["secrets"].is_array()).await;
        text(&account["secrets"][0]["name"]).to_owned()
    };
    ns.tenant.create(POD, mounting_token("unwritten", "robot", &token)).await;
    // A later pod with an ordinary Secret shows when the timeout is over.
    ns.tenant.create(SECRET, secret("plain", &[("key", "1")])).await;
    let ordinary = pod("ordinary").unschedulable().spec(json!({"automountServiceAccountToken": false}));
    ns.tenant.create(POD, ordinary.env_from(json!({"secretRef": {"name": "plain"}}))).await;
    ns.super_.wait_exists(POD, "ordinary").await;
    assert_waits_for(&ns, "unwritten", &token).await;
    drop(failing);
    arrivals.assert_token_first(&token, "unwritten").await;

    // The tenant refuses the TokenRequest.
    let arrivals = Arrivals::record(&ns).await;
    let refusal = tenant.inject(Fault::Refuse(403), |request| request.resource == "serviceaccounts/token");
    let refused = ns.tenant.create(POD, pod("refused")).await;
    assert_eq!(ns.tenant.wait_event("refused", "TokenRequestFailed").await["type"], "Warning");
    refusal.wait_hits(3).await;
    assert_eq!(ns.super_.find(POD, "refused").await, None);
    drop(refusal);
    arrivals.assert_token_first(&format!("syncer.internal.token.{}", uid(&refused)), "refused").await;

    // The tenant does not answer it, so nothing fails, and only the length of the wait is worth a word.
    let silence = tenant.inject(Fault::Hold, |request| request.resource == "serviceaccounts/token");
    ns.tenant.create(POD, pod("unanswered").unschedulable()).await;
    assert_waits_for(&ns, "unanswered", "ServiceAccount default").await;
    drop(silence);
    ns.super_.wait_exists(POD, "unanswered").await;

    // The tenant has not filled the Secret in.
    let arrivals = Arrivals::record(&ns).await;
    rig.tenant.stop(Component::Controllers).await;
    ns.tenant.create(SECRET, token_secret("empty-token", "robot")).await;
    ns.tenant.create(POD, mounting_token("unfilled", "robot", "empty-token")).await;
    assert_waits_for(&ns, "unfilled", "empty-token").await;
    rig.tenant.resume(Component::Controllers).await;
    arrivals.assert_token_first("empty-token", "unfilled").await;

    needs!(Need::Kubelet);
    for pod in ["unwritten", "refused", "unfilled"] {
        ns.tenant.wait(POD, pod, is_ready).await;
        let token = ns.exec(pod, &format!("cat {TOKEN_DIRECTORY}/token")).await;
        assert!(accepts(&rig.tenant, &token, &[]).await, "{pod}");
    }
}

#[tokio::test]
async fn a_set_up_that_fails_holds_new_pods_and_no_renewal() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("set-up").await;
    let app = ns.tenant.create(POD, pod("app").unschedulable()).await;
    ns.super_.wait_exists(POD, "app").await;
    syncer.kill();

    let tokens = format!("syncer.internal.token.{}", uid(&app));
    let overdue = json!({"metadata": {"annotations": {"syncer.internal/tokens": "{}"}}});
    let before = ns.super_.patch(SECRET, &tokens, overdue).await;
    let proxy = rig.super_.proxy();
    let failing = proxy.inject(Fault::Refuse(500), |request| request.is("list", QUOTA));
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).flag("--pod-security=privileged").start().await;
    ns.tenant.create(POD, pod("new").unschedulable()).await;
    ns.super_.wait(SECRET, &tokens, |secret| secret["data"] != before["data"]).await;
    assert_eq!(ns.super_.find(POD, "new").await, None);
    drop(failing);
    ns.super_.wait_exists(POD, "new").await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_ten_minute_token_is_replaced_in_time_across_a_restart() {
    needs!(Need::Kubelet);
    let frequency = std::env::var("KUBELET_SYNC_FREQUENCY");
    assert_eq!(frequency.as_deref(), Ok("1m"), "this needs the kubelet's default, which hack/test --slow sets");
    let rig = Rig::private(PlaneSpec::default()).await;
    let mut syncer = rig.syncer().start().await;
    let ns = rig.namespace("renewal").await;
    ns.run(pod("app").mount("/short", projected_token("short", 600))).await;
    let copy = ns.super_.get(POD, "app").await;
    let first = ns.exec("app", "cat /short/token").await;
    let seconds_left = || token_claims(&first)["exp"].as_i64().unwrap() - Timestamp::now().as_second();

    // Late enough that a schedule which began anew at the restart would miss the end.
    eventually_within(Duration::from_secs(600), "four minutes pass", async || ensure(seconds_left() < 360, "")).await;
    syncer.restart().await;
    let second = eventually_within(Duration::from_secs(600), "the token is replaced", async || {
        // Clients cache the file for a minute.
        assert!(seconds_left() > 60, "the pod still has a token that is about to end");
        let token = ns.try_exec("app", "cat /short/token").await?;
        ensure(token != first, "the first token").map(|()| token)
    })
    .await;
    println!("replaced {} s before its end", seconds_left());
    assert!(accepts(&rig.tenant, &second, &["short"]).await);
    assert!(token_claims(&second)["exp"].as_i64() > token_claims(&first)["exp"].as_i64());
    let now = ns.super_.get(POD, "app").await;
    assert_eq!((uid(&now), &now["status"]["containerStatuses"][0]["restartCount"]), (uid(&copy), &json!(0)));
}
