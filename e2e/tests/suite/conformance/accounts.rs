//! A pod's tokens, and the discovery of their issuer.

use base64::prelude::*;
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use super::*;

cases!(a_token_passes_review_and_verifies_against_the_discovered_keys);

const TOKEN_REVIEW: Kind = Kind::global("authentication.k8s.io/v1", "TokenReview", "tokenreviews");

async fn a_token_passes_review_and_verifies_against_the_discovered_keys(site: &Site) {
    site.create(SERVICE_ACCOUNT, named("reader")).await;
    let source = json!({"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 3600}});
    let reader = pod("reader").spec(json!({"serviceAccountName": "reader"}));
    let reader = site.run(reader.mount("/vault", json!({"projected": {"sources": [source]}}))).await;
    let read = async |file: &str| site.exec("reader", &format!("cat {TOKEN_DIRECTORY}/{file}")).await;
    assert_eq!(read("namespace").await, site.namespace());
    assert_eq!(read("ca.crt").await, text(&site.get(CONFIG_MAP, "kube-root-ca.crt").await["data"]["ca.crt"]).trim());

    let review = site.create(TOKEN_REVIEW, json!({"spec": {"token": read("token").await}})).await;
    let extra = json!({
        "authentication.kubernetes.io/pod-name": ["reader"], "authentication.kubernetes.io/pod-uid": [uid(&reader)],
        "authentication.kubernetes.io/node-name": [reader["spec"]["nodeName"]],
        "authentication.kubernetes.io/node-uid": [uid(&site.get(NODE, text(&reader["spec"]["nodeName"])).await)],
    });
    let user = json!({"username": format!("system:serviceaccount:{}:reader", site.namespace()), "extra": extra});
    assert_has(&review, status(json!({"authenticated": true, "user": user})));

    let discover = async |path: &str| {
        let script = format!(
            "cd {TOKEN_DIRECTORY}; curl -fsS --max-time 5 --cacert ca.crt -H \"Authorization: Bearer $(cat token)\" \
             https://kubernetes.default.svc.cluster.local{path}"
        );
        let answer = eventually(path, async || site.try_exec("reader", &script).await).await;
        serde_json::from_str::<Value>(&answer).unwrap()
    };
    let token = site.exec("reader", "cat /vault/token").await;
    let issuer = discover("/.well-known/openid-configuration").await["issuer"].take();
    assert_has(&token_claims(&token), json!({"iss": issuer, "aud": ["vault"]}));
    let key = discover("/openid/v1/jwks").await["keys"][0].take();
    let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    let point = [vec![4], decode(text(&key["x"])), decode(text(&key["y"]))].concat();
    let (signed, signature) = token.rsplit_once('.').unwrap();
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).verify(signed.as_bytes(), &decode(signature)).unwrap();
}
