//! The Service of the tenant's API server.

use crate::api::Kind;
use crate::engine::Key;
use crate::sync::Context;
use crate::translate::marks::{self, CLUSTER_IP};
use serde::Deserialize;
use std::collections::HashMap;

pub fn api_key() -> Key {
    Key::down(Kind::SERVICE, "default", "kubernetes")
}

pub fn is_api(key: &Key) -> bool {
    key.kind == Kind::SERVICE && &*key.namespace == "default" && &*key.name == "kubernetes"
}

#[derive(Default, Deserialize)]
struct Annotated {
    annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
struct Addressed {
    spec: Address,
}

#[derive(Default, Deserialize)]
struct Address {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
}

/// The address at which pods reach the tenant's API server, once it is on record and so will never change.
pub fn api_ip(cx: &Context) -> Option<String> {
    let key = api_key();
    let copy = cx.caches.peek_copy(Kind::SERVICE, &key.namespace, &key.name)?;
    marks::origin(&cx.rules.tenant, Kind::SERVICE, &copy)?;
    let original = cx.caches.originals(Kind::SERVICE).peek(&key.namespace, &key.name)?;
    let recorded = original.metadata::<Annotated>().annotations.remove(CLUSTER_IP)?;
    (copy.view::<Addressed>().spec.cluster_ip == recorded).then_some(recorded)
}
