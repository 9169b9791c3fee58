//! Finds and renames the fields that name a Secret or ConfigMap. Each kind has the table of its own.
//! Also finds a pod's claims.

use super::json::{each, each_mut, items, put, text};
use super::names::copy_name;
use crate::api::Kind;
use serde_json::Value;

/// The path of an object that names another, the field with the name, and the kind named.
pub type Row = (&'static str, &'static str, Kind);

/// A Secret or ConfigMap that an object names.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: Kind,
    pub name: String,
    /// A container requires it at the path where clients look for their token.
    pub at_token_path: bool,
}

/// What each value names in its rows, each once.
pub fn named_in<'a>(values: impl IntoIterator<Item = (&'a Value, &'static [Row])>) -> Vec<Reference> {
    let mut found: Vec<(&str, Kind)> = Vec::new();
    for (value, rows) in values {
        for (path, field, kind) in rows {
            each(value, path, &mut |holder| found.push((text(&holder[field]), *kind)));
        }
    }
    found.retain(|(name, _)| !name.is_empty());
    found.sort_by_key(|(name, kind)| (*name, kind.name()));
    found.dedup();
    found.into_iter().map(|(name, kind)| Reference { kind, name: name.into(), at_token_path: false }).collect()
}

/// Points each reference at the copy.
pub fn rename(value: &mut Value, rows: &[Row]) {
    for (path, field, kind) in rows {
        each_mut(value, path, &mut |holder| {
            if let std::borrow::Cow::Owned(moved) = copy_name(*kind, text(&holder[field])) {
                put(holder, field, moved.into());
            }
        });
    }
}

/// The claims that a pod mounts, each with whether it is a generic ephemeral volume's.
pub fn claims_of(pod: &Value) -> Vec<(String, bool)> {
    let claim = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(name) => Some((name.to_owned(), false)),
        None => volume.get("ephemeral").map(|_| (ephemeral_claim(text(&pod["metadata"]["name"]), volume), true)),
    };
    items(&pod["spec"]["volumes"]).iter().filter_map(claim).collect()
}

pub fn ephemeral_claim(pod_name: &str, volume: &Value) -> String {
    format!("{pod_name}-{}", text(&volume["name"]))
}
