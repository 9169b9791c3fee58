//! Asks the tenant who a caller is and what it may do, as a kubelet in webhook mode does.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, StatusCode, header};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{client_ca::ClientCa, denial::Denial, user::User};
use crate::api::{Cluster, Kind, Resource, Write};

const TOKEN_REVIEW: Kind =
    Kind(&Resource { group: "authentication.k8s.io", version: "v1", plural: "tokenreviews", name: "TokenReview" });
const ACCESS_REVIEW: Kind = Kind(&Resource {
    group: "authorization.k8s.io",
    version: "v1",
    plural: "subjectaccessreviews",
    name: "SubjectAccessReview",
});
/// Any pod can send tokens, and their reviews share the rate limit with syncing.
const TOKEN_REVIEWS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

/// What a request takes. An empty namespace or name means all.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Permission<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Permission<'a> {
    pub fn on_node(verb: &'a str, subresource: &'a str, name: &'a str) -> Self {
        Self { verb, version: "v1", resource: "nodes", subresource, name, ..Self::default() }
    }
}

pub struct Auth {
    /// Without the write switch: a review is a write to it, and a standby serves too.
    tenant: Cluster,
    client_ca: ClientCa,
    token_reviews: DefaultDirectRateLimiter,
}

impl Auth {
    pub fn new(tenant: &Cluster) -> Self {
        let token_reviews = RateLimiter::direct(Quota::per_second(TOKEN_REVIEWS_PER_SECOND));
        Self { tenant: tenant.without_switch(), client_ca: ClientCa::default(), token_reviews }
    }

    /// By client certificate, else by bearer token. Nobody is anonymous.
    pub async fn authenticate(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap) -> Result<User, Denial> {
        if let Some(user) = self.client_ca.user(&self.tenant, chain).await? {
            return Ok(user);
        }
        let unauthorized = || Denial::new(StatusCode::UNAUTHORIZED, "Unauthorized");
        let token = bearer_token(headers).ok_or_else(unauthorized)?;
        self.token_reviews
            .check()
            .map_err(|_| Denial::new(StatusCode::TOO_MANY_REQUESTS, "too many tokens to review"))?;
        let status = self.review(TOKEN_REVIEW, json!({"token": token})).await?;
        User::deserialize(&status["user"]).ok().filter(|_| status["authenticated"] == true).ok_or_else(unauthorized)
    }

    /// As [`Self::authenticate`], for an API that the tenant's API server passes its users' requests on to.
    pub async fn authenticate_forwarded(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<User, Denial> {
        match self.client_ca.forwarded_user(&self.tenant, chain, headers).await? {
            Some(user) => Ok(user),
            None => self.authenticate(chain, headers).await,
        }
    }

    pub async fn authorize(&self, user: &User, permission: Permission<'_>) -> Result<(), Denial> {
        let User { username, groups, uid, extra } = user;
        let spec =
            json!({"user": username, "groups": groups, "uid": uid, "extra": extra, "resourceAttributes": permission});
        if self.review(ACCESS_REVIEW, spec).await?["allowed"] == true {
            return Ok(());
        }
        let Permission { verb, group, resource, subresource, .. } = permission;
        let part = if subresource.is_empty() { format!("group={group}") } else { format!("subresource={subresource}") };
        let message = format!("Forbidden (user={username}, verb={verb}, resource={resource}, {part})");
        Err(Denial::new(StatusCode::FORBIDDEN, message))
    }

    /// The review's status.
    async fn review(&self, kind: Kind, spec: Value) -> Result<Value, Denial> {
        let answer = self.tenant.write(kind, "", "review", Write::Create(&json!({"spec": spec}))).await?;
        Ok(answer.value().unwrap_or_default()["status"].clone())
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_ascii_whitespace();
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer")).and(words.next())
}
