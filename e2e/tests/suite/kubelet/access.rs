//! Who may call, what they can reach, and the serving certificate.

use e2e::backend::backend;
use e2e::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{arg, call, certificate_of, endpoint, scratch_file};

#[tokio::test]
async fn callers_are_authenticated_and_authorised_in_the_tenant() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("callers").await;
    let app = ns.run(pod("app").script("echo hello; sleep 9999")).await;
    let base = endpoint(rig, &app).await;
    let (logs, exec) =
        (format!("{base}/containerLogs/{}/app/app", ns.name), format!("{base}/exec/{}/app/app", ns.name));
    let bearer = |token: String| vec!["-H".to_owned(), format!("Authorization: Bearer {}", token.trim())];
    let token_in = async |cluster: &Client| bearer(cluster.kubectl(&["create", "token", "default"]).run().await);

    let strangers =
        [vec![], bearer("nonsense".into()), token_in(&ns.super_).await, certificate_of(rig.super_.kubeconfig())];
    for stranger in strangers {
        for url in [&logs, &exec, &format!("{base}/healthz"), &format!("{base}/pods")] {
            assert_eq!(call(&stranger, url).await, (401, "Unauthorized".into()), "{url}");
        }
    }

    let group = unique("readers");
    let user = certificate_of(&rig.tenant.add_user(&unique("reader"), &["other", &group]).await);
    let callers = [user, token_in(&ns.tenant).await];
    let all_get = async |url: &str, status: u16| {
        for caller in &callers {
            eventually(format!("{url} answers {status}"), async || {
                let (seen, body) = call(caller, url).await;
                ensure(seen == status, format!("{seen} {body}"))
            })
            .await;
        }
    };
    all_get(&logs, 403).await;
    all_get(&logs.replace("/app/", "/missing/"), 403).await;

    let rule = |node: &Value| json!({"rules": [{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"], "resourceNames": [node]}]});
    rig.tenant.create(CLUSTER_ROLE, merged(named(&group), rule(&app["spec"]["nodeName"]))).await;
    let subjects =
        json!([{"kind": "Group", "name": group}, {"kind": "ServiceAccount", "name": "default", "namespace": ns.name}]);
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": group}, "subjects": subjects});
    rig.tenant.create(CLUSTER_ROLE_BINDING, merged(named(&group), binding)).await;
    all_get(&logs, 200).await;
    all_get(&exec, 403).await;
    let posing = [&callers[1][..], &["-H".to_owned(), "Impersonate-User: nobody".to_owned()]].concat();
    assert_eq!(call(&posing, &logs).await, (200, "hello\n".into()), "its headers must not reach the super cluster");

    rig.tenant.patch(CLUSTER_ROLE, &group, rule(&json!("another-node"))).await;
    all_get(&logs, 403).await;
    rig.tenant.delete(CLUSTER_ROLE_BINDING, &group).await;
    rig.tenant.delete(CLUSTER_ROLE, &group).await;
}

#[tokio::test]
async fn no_path_leads_to_what_is_not_the_tenants() {
    needs!(Need::Kubelet);
    let rig = Rig::shared().await;
    let ns = rig.namespace("paths").await;
    let base = endpoint(rig, &ns.run(pod("app")).await).await;
    let admin = certificate_of(rig.tenant.kubeconfig());
    let logs = async |path: &str| call(&admin, &format!("{base}/containerLogs/{path}")).await;
    let own = &ns.name;
    assert_eq!(logs(&format!("{own}/app/app")).await.0, 200);

    // The super cluster has an empty log for a pod without a node, so reaching one of these would give a 2xx.
    let foreign = unique("foreign");
    let operator = rig.super_.within("default");
    operator.create(POD, pod(&foreign).unschedulable()).await;
    let way_out = format!("../../default/pods/{foreign}");
    for path in [
        format!("default/{foreign}/app"),
        format!("{}/app/app", ns.super_name),
        format!("{own}/{way_out}/app"),
        format!("{own}/{}/app", way_out.replace('/', "%2F")),
        format!("{own}/{}/app", way_out.replace('/', "%252F").replace('.', "%252E")),
        format!("{own}/{}/app", way_out.replace('/', "%5C")),
        format!("{own}%2F..%2Fdefault/{foreign}/app"),
        format!("/default/{foreign}/app"),
        format!("{own}/app%2Flog%3F/app"),
    ] {
        assert_eq!(logs(&path).await.0, 404, "{path}");
    }
    operator.delete(POD, &foreign).await;
    for path in ["pods", "metrics", "stats/summary", "logs/", "configz", "api/v1/pods"] {
        assert_eq!(call(&admin, &format!("{base}/{path}")).await.0, 404, "{path}");
    }

    // The operator's pod, in the way of one of the tenant's.
    ns.super_
        .create(POD, pod("taken").unschedulable().spec(json!({"serviceAccountName": "syncer.internal.pod"})))
        .await;
    ns.tenant.create(POD, pod("taken").unschedulable()).await;
    assert_eq!(logs(&format!("{own}/taken/app")).await, (404, r#"pod "taken" does not exist"#.into()));

    // The copy of an earlier pod of the same name.
    ns.tenant.create(POD, pod("again").unschedulable()).await;
    ns.super_.wait_exists(POD, "again").await;
    assert_eq!(logs(&format!("{own}/again/app")).await.0 / 100, 2);
    ns.super_.patch(POD, "again", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    ns.tenant.delete_within(POD, "again", 0).await;
    ns.tenant.wait_gone(POD, "again").await;
    ns.tenant.create(POD, pod("again").unschedulable()).await;
    let stale = logs(&format!("{own}/again/app")).await;
    ns.super_.patch(POD, "again", json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(stale, (404, r#"pod "again" does not exist"#.into()));

    // A container that the super cluster added to a true copy.
    let agent = json!([{"name": "agent", "image": IMAGE, "command": ["echo", "private"]}]);
    ns.super_.patch(POD, "app/ephemeralcontainers", json!({"spec": {"ephemeralContainers": agent}})).await;
    eventually("the agent has a log", async || {
        let log = ns.super_.kubectl(&["logs", "app", "-c", "agent"]).try_run().await?;
        ensure(log == "private\n", log)
    })
    .await;
    assert_eq!(logs(&format!("{own}/app/agent")).await.0, 404);
    assert_eq!(logs(&format!("{own}/app/app?container=agent")).await, (200, String::new()));
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn the_serving_certificate_and_the_client_authority_rotate() {
    needs!(Need::Kubelet);
    let (trusted, untrusted) = (authority("trusted"), authority("untrusted"));
    let verify = format!("--kubelet-certificate-authority={}", arg(&scratch_file("kubelet-ca", trusted.pem())));
    let rig = Rig::private(PlaneSpec::default().apiserver_flag(&verify)).await;
    let address = backend().new_host_address().unwrap();
    let key = KeyPair::generate().unwrap();
    let issue = |issuer| CertificateParams::new([address.clone()]).unwrap().signed_by(&key, issuer).unwrap().pem();
    let (certificate, key_file) = (scratch_file("serving", issue(&untrusted)), scratch_file("key", "no key"));
    let flags = ["--advertise-address", &address, "--kubelet-port=10999", "--kubelet-cert", arg(&certificate)];
    let launch = rig.syncer().flags(flags).flags(["--kubelet-key", arg(&key_file)]);

    let refused = launch.command(&[]).output().await;
    assert!(refused.code != Some(0) && refused.stderr.contains("is not an unencrypted PEM key"), "{refused:?}");
    std::fs::write(&key_file, key.serialize_pem()).unwrap();
    let _syncer = launch.start().await;
    let ns = rig.namespace("rotate").await;
    let health = endpoint(&rig, &ns.run(pod("app").script("echo hello; sleep 9999")).await).await + "/healthz";
    assert_eq!(health, format!("https://{address}:10999/healthz"));

    let logs = async || ns.tenant.kubectl(&["logs", "app"]).try_run().await;
    assert!(logs().await.unwrap_err().contains("unknown authority"));
    std::fs::write(&certificate, issue(&trusted)).unwrap();
    assert_eq!(eventually("the new certificate is served", logs).await, "hello\n");

    let newcomer = certificate_of(rig.super_.kubeconfig());
    let (own, other) = (rig.tenant.kubeconfig().ca(), rig.super_.kubeconfig().ca());
    for (bundle, status) in [([&own[..], &other].concat(), 200), (own, 401)] {
        let name = "extension-apiserver-authentication";
        let patch = config_map(name, &[("client-ca-file", &String::from_utf8(bundle).unwrap())]);
        rig.tenant.within("kube-system").patch(CONFIG_MAP, name, patch).await;
        eventually(format!("the other authority's user gets {status}"), async || {
            let (seen, body) = call(&newcomer, &health).await;
            ensure(seen == status, body)
        })
        .await;
    }
}
