//! The Service of the tenant's API server.

use crate::api::{Kind, Object};
use crate::engine::Key;
use crate::sync::Context;
use crate::translate::marks::{self, CLUSTER_IP};
use serde::Deserialize;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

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

/// The last answer of [`api_ip`], with the original and the copy that gave it. Each run of a new pod asks.
#[derive(Default)]
struct Known(RefCell<Option<([Rc<Object>; 2], String)>>);

/// The address at which pods reach the tenant's API server, once it is on record and so will never change.
pub fn api_ip(cx: &Context) -> Option<String> {
    let key = api_key();
    let copy = cx.caches.peek_copy(Kind::SERVICE, &key.namespace, &key.name)?;
    let original = cx.caches.originals(Kind::SERVICE).peek(&key.namespace, &key.name)?;
    let known = cx.memory::<Known>();
    if let Some(([of_original, of_copy], ip)) = &*known.0.borrow()
        && Rc::ptr_eq(of_original, &original)
        && Rc::ptr_eq(of_copy, &copy)
    {
        return Some(ip.clone());
    }
    marks::origin(&cx.rules.tenant, Kind::SERVICE, &copy)?;
    let recorded = original.metadata::<Annotated>().annotations.remove(CLUSTER_IP)?;
    let ip = (copy.view::<Addressed>().spec.cluster_ip == recorded).then_some(recorded)?;
    known.0.replace(Some(([original, copy], ip.clone())));
    Some(ip)
}
