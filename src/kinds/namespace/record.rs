//! Which kinds a super namespace may hold because of a flag or the template. A kind is recorded when it is turned on,
//! and stays until nothing is left of it, so that a crash in between forgets nothing.

use crate::api::{Cluster, Kind, Offered};
use crate::sync::{Context, Result};
use crate::translate::json::{at, put};
use crate::translate::marks::{EXTRA_KINDS, READY};
use serde_json::Value;
use std::collections::BTreeSet;

/// The kinds of the template.
pub const STAMPED_KINDS: &str = "syncer.internal/stamped-kinds";
/// On the super namespace of [`HOME`]: the kinds that have mirrors in the tenant.
pub const MIRRORED_KINDS: &str = "syncer.internal/mirrored-kinds";
/// No tenant can delete this namespace, so its record also stands for what is in none.
pub const HOME: &str = "default";
/// In a record: an earlier release has set the namespace up, and kept none.
pub const ANY: &str = "*";

pub type Names = BTreeSet<String>;

/// The records that a namespace has.
pub fn keys(namespace: &str) -> &'static [&'static str] {
    if namespace == HOME { &[EXTRA_KINDS, STAMPED_KINDS, MIRRORED_KINDS] } else { &[EXTRA_KINDS, STAMPED_KINDS] }
}

/// The kinds that belong into a record as the syncer runs now.
pub fn current(cx: &Context, key: &str) -> Vec<Kind> {
    let offers = &cx.settings.offers;
    match key {
        EXTRA_KINDS => offers.synced.iter().map(|it| it.kind).collect(),
        STAMPED_KINDS => offers.stamped.clone(),
        _ => {
            let classes = offers.syncs(Kind::INGRESS).then_some(Kind::INGRESS_CLASS);
            offers.mirrored.iter().map(|it| it.kind).chain(offers.gateway_kind).chain(classes).collect()
        }
    }
}

pub fn read(super_namespace: &Value, key: &str) -> Names {
    let annotations = &super_namespace["metadata"]["annotations"];
    let if_missing = if key != EXTRA_KINDS && annotations[READY].is_string() { ANY } else { "" };
    annotations[key].as_str().unwrap_or(if_missing).split_terminator(',').map(str::to_owned).collect()
}

/// Whether the super namespace of [`HOME`] says that the tenant may have mirrors or finalizers of this kind.
pub fn may_be_in_tenant(home: &Value, resource: &str) -> bool {
    [EXTRA_KINDS, MIRRORED_KINDS].iter().flat_map(|key| read(home, key)).any(|name| name == ANY || name == resource)
}

pub fn write(super_namespace: &mut Value, key: &str, names: Names) {
    let names = Some(Vec::from_iter(names).join(",")).filter(|names| key != EXTRA_KINDS || !names.is_empty());
    put(at(super_namespace, "metadata/annotations"), key, names.into());
}

/// What a record has that is off now.
pub fn off(cx: &Context, super_namespace: &Value, key: &str) -> Names {
    &read(super_namespace, key) - &current(cx, key).into_iter().map(Kind::resource).collect()
}

/// Gives `next` the records of `live`, with all that is on now.
pub fn extend(cx: &Context, namespace: &str, live: &Value, next: &mut Value) {
    for key in keys(namespace) {
        write(next, key, read(live, key).into_iter().chain(current(cx, key).into_iter().map(Kind::resource)).collect());
    }
}

/// The kind of a name in a record, or all for [`ANY`]. The objects of one that has been uninstalled went with it.
pub async fn kinds_named(cluster: &Cluster, name: &str) -> Result<Vec<Offered>> {
    Ok(if name == ANY { cluster.deletable_kinds().await? } else { Vec::from_iter(cluster.find_resource(name).await?) })
}
