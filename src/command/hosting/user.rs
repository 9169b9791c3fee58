//! A user of `syncer connect` is a ServiceAccount in the tenant, so that its tokens end when it is deleted.

use crate::api::{Cluster, Kind, Write};
use crate::command::Error;
use crate::translate::json::text;
use serde_json::{Value, json};
use std::time::Duration;

/// Apart from `kube-system`, where more people may request tokens.
const ACCOUNTS: &str = "syncer-users";
/// On a user's bindings: its name.
const LABEL: &str = "syncer.internal/user";

/// A ClusterRole, in one namespace or in all.
pub struct Grant<'a> {
    pub role: &'a str,
    pub namespace: Option<&'a str>,
}

async fn create(tenant: &Cluster, kind: Kind, namespace: &str, object: Value) -> Result<(), Error> {
    match tenant.write(kind, namespace, text(&object["metadata"]["name"]), Write::Create(&object)).await {
        Err(error) if !error.is_conflict() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Adds the grant to the user's, and returns a new token and the time at which it ends.
pub async fn admit(
    tenant: &Cluster,
    user: &str,
    grant: Grant<'_>,
    lifetime: Duration,
) -> Result<(String, String), Error> {
    let Grant { role, namespace } = grant;
    for (kind, name) in [(Kind::CLUSTER_ROLE, role)].into_iter().chain(namespace.map(|it| (Kind::NAMESPACE, it))) {
        if tenant.get(kind, "", name).await?.is_none() {
            return Err(Error::Refused(format!("the tenant has no {kind} {name}")));
        }
    }
    create(tenant, Kind::NAMESPACE, "", json!({"metadata": {"name": ACCOUNTS}})).await?;
    create(tenant, Kind::SERVICE_ACCOUNT, ACCOUNTS, json!({"metadata": {"name": user}})).await?;
    let binding = json!({
        "metadata": {"name": format!("syncer-user:{user}:{role}"), "labels": {LABEL: user}},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": ACCOUNTS, "name": user}],
    });
    let kind = if namespace.is_some() { Kind::ROLE_BINDING } else { Kind::CLUSTER_ROLE_BINDING };
    create(tenant, kind, namespace.unwrap_or_default(), binding).await?;
    let request = json!({"spec": {"expirationSeconds": lifetime.as_secs()}});
    let issued = &tenant.post(Kind::SERVICE_ACCOUNT, ACCOUNTS, user, "token", &request).await?["status"];
    Ok((text(&issued["token"]).into(), text(&issued["expirationTimestamp"]).into()))
}

/// Returns whether there was such a user. The bindings go first: an API server remembers a token for some seconds.
pub async fn revoke(tenant: &Cluster, user: &str) -> Result<bool, Error> {
    for kind in [Kind::CLUSTER_ROLE_BINDING, Kind::ROLE_BINDING] {
        for binding in tenant.list(kind, "", &[("labelSelector", &format!("{LABEL}={user}"))]).await? {
            tenant.delete(kind, &binding, None).await?;
        }
    }
    let Some(account) = tenant.get(Kind::SERVICE_ACCOUNT, ACCOUNTS, user).await? else { return Ok(false) };
    Ok(tenant.delete(Kind::SERVICE_ACCOUNT, &account, None).await.map(|()| true)?)
}
