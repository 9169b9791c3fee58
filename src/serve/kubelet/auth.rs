//! Asks the tenant who a caller is and what it may do, as a kubelet in webhook mode does.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, StatusCode, header};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{client::Client, client_ca::ClientCa, refusal::Refusal};

/// Any pod can send tokens, and their reviews share the rate limit with syncing.
const TOKEN_REVIEWS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub(super) username: String,
    pub(super) groups: Vec<String>,
    uid: String,
    extra: Value,
}

pub(super) struct Auth {
    tenant: Client,
    client_ca: ClientCa,
    token_reviews: DefaultDirectRateLimiter,
}

impl Auth {
    pub(super) fn new(tenant: Client) -> Self {
        let token_reviews = RateLimiter::direct(Quota::per_second(TOKEN_REVIEWS_PER_SECOND));
        Self { tenant, client_ca: ClientCa::default(), token_reviews }
    }

    /// By client certificate, else by bearer token. Nobody is anonymous.
    pub(super) async fn authenticate(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<User, Refusal> {
        if let Some(user) = self.client_ca.user(&self.tenant, chain).await? {
            return Ok(user);
        }
        let unauthorized = || Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized");
        let token = bearer_token(headers).ok_or_else(unauthorized)?;
        self.token_reviews
            .check()
            .map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many tokens to review"))?;
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let status = self.tenant.review("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
        User::deserialize(&status["user"]).ok().filter(|_| status["authenticated"] == true).ok_or_else(unauthorized)
    }

    /// Requires `verb` on `nodes/proxy` of `node`, or of all nodes if that is empty.
    pub(super) async fn authorize(&self, user: &User, verb: &str, node: &str) -> Result<(), Refusal> {
        let User { username, groups, uid, extra } = user;
        let attributes =
            json!({"verb": verb, "version": "v1", "resource": "nodes", "subresource": "proxy", "name": node});
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": username, "groups": groups, "uid": uid, "extra": extra, "resourceAttributes": attributes},
        });
        if self.tenant.review("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?["allowed"] == true {
            return Ok(());
        }
        let message = format!("Forbidden (user={username}, verb={verb}, resource=nodes, subresource=proxy)");
        Err(Refusal::new(StatusCode::FORBIDDEN, message))
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_ascii_whitespace();
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer")).and(words.next())
}
