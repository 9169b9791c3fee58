//! `--namespace-role`: the binding through which the syncer enters each super namespace.

use super::Error;
use super::connect::patiently;
use crate::api::Cluster;
use crate::kinds::namespace::access_binding;
use serde_json::Value;

/// The binding of `role` to whoever the super cluster takes the syncer for.
pub async fn binding(super_: &Cluster, role: Option<&str>) -> Result<Option<Value>, Error> {
    let Some(role) = role else { return Ok(None) };
    let user = patiently(super_, || super_.own_user()).await?.ok_or_else(|| Error::Flag {
        flag: format!("--namespace-role {role}"),
        problem: "the super cluster does not say who the syncer is. It needs Kubernetes 1.28 or later".into(),
    })?;
    Ok(Some(access_binding(role, &user)))
}
