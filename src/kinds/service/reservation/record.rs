//! How a reservation is named and marked.

use crate::api::Object;
use crate::sync::Context;
use crate::translate::json::hash;
use crate::translate::marks::{Marks, TENANT};
use serde_json::{Value, json};

/// The name of the tenant's Service that it is for.
pub const HOLDER: &str = "syncer.internal/reserved-for";

/// Its name where the Service's own is in use: by the copy that an update will change, or by an earlier one.
pub fn spare_name(holder: &str) -> String {
    format!("syncer-reserved-{}", hash(holder.as_bytes(), 10))
}

pub fn new(cx: &Context, name: &str, holder: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name, "labels": {TENANT: cx.rules.tenant.as_str()}, "annotations": {HOLDER: holder}});
    json!({"metadata": metadata, "spec": spec})
}

/// The Service that this object is a reservation for, if it is one.
pub fn holder(cx: &Context, object: &Object) -> Option<String> {
    let metadata: Value = object.metadata();
    let holder = metadata["annotations"][HOLDER].as_str()?;
    let is_named_so = *object.name == *holder || *object.name == spare_name(holder);
    (is_named_so && Marks::of(object).belong_to(&cx.rules.tenant)).then(|| holder.into())
}
