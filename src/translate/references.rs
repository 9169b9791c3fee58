//! The one table of fields that name a Secret or ConfigMap. Ordering and renaming both read it.

use super::json::{each, each_mut, items, put, text};
use super::names::copy_name;
use crate::api::Kind;
use serde_json::Value;

/// The path of an object that names another, the field with the name, and the kind named.
type Row = (&'static str, &'static str, Kind);

const IN_POD_SPEC: [Row; 14] = [
    ("volumes/*/secret", "secretName", Kind::SECRET),
    ("volumes/*/configMap", "name", Kind::CONFIG_MAP),
    ("volumes/*/projected/sources/*/secret", "name", Kind::SECRET),
    ("volumes/*/projected/sources/*/configMap", "name", Kind::CONFIG_MAP),
    ("volumes/*/csi/nodePublishSecretRef", "name", Kind::SECRET),
    ("volumes/*/azureFile", "secretName", Kind::SECRET),
    ("volumes/*/cephfs/secretRef", "name", Kind::SECRET),
    ("volumes/*/cinder/secretRef", "name", Kind::SECRET),
    ("volumes/*/flexVolume/secretRef", "name", Kind::SECRET),
    ("volumes/*/iscsi/secretRef", "name", Kind::SECRET),
    ("volumes/*/rbd/secretRef", "name", Kind::SECRET),
    ("volumes/*/scaleIO/secretRef", "name", Kind::SECRET),
    ("volumes/*/storageos/secretRef", "name", Kind::SECRET),
    ("imagePullSecrets/*", "name", Kind::SECRET),
];

const IN_CONTAINER: [Row; 4] = [
    ("env/*/valueFrom/secretKeyRef", "name", Kind::SECRET),
    ("env/*/valueFrom/configMapKeyRef", "name", Kind::CONFIG_MAP),
    ("envFrom/*/secretRef", "name", Kind::SECRET),
    ("envFrom/*/configMapRef", "name", Kind::CONFIG_MAP),
];

const IN_INGRESS_SPEC: [Row; 1] = [("tls/*", "secretName", Kind::SECRET)];

/// A pod's three lists of containers.
pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

const TOKEN_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A Secret or ConfigMap that an object names.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: Kind,
    pub name: String,
    /// A container requires it at the path where clients look for their token.
    pub at_token_path: bool,
}

/// Every container of a pod's spec.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| items(&spec[list]))
}

/// Edits every container of a pod's spec.
pub fn each_container(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in CONTAINER_LISTS {
        spec.get_mut(list).into_iter().for_each(|list| each_mut(list, "*", &mut edit));
    }
}

/// What an object of this kind names, each once.
pub fn of(kind: Kind, object: &Value) -> Vec<Reference> {
    let (spec, mut found) = (&object["spec"], Vec::new());
    collect(spec, rows(kind), &mut found);
    if kind == Kind::POD {
        containers(spec).for_each(|container| collect(container, &IN_CONTAINER, &mut found));
    }
    let mut references = distinct(found);
    let token_secrets = required_at_token_path(spec);
    for reference in references.iter_mut().filter(|reference| reference.kind == Kind::SECRET) {
        reference.at_token_path = token_secrets.contains(&reference.name.as_str());
    }
    references
}

/// What these containers' variables name, each once.
pub fn of_containers<'a>(containers: impl Iterator<Item = &'a Value>) -> Vec<Reference> {
    let mut found = Vec::new();
    containers.for_each(|container| collect(container, &IN_CONTAINER, &mut found));
    distinct(found)
}

/// Points each reference in `spec` at the copy.
pub fn rename(kind: Kind, spec: &mut Value) {
    rename_rows(spec, rows(kind));
    if kind == Kind::POD {
        each_container(spec, |container| rename_rows(container, &IN_CONTAINER));
    }
}

fn rows(kind: Kind) -> &'static [Row] {
    match kind {
        _ if kind == Kind::POD => &IN_POD_SPEC,
        _ if kind == Kind::INGRESS => &IN_INGRESS_SPEC,
        _ => &[],
    }
}

fn collect<'a>(value: &'a Value, rows: &[Row], found: &mut Vec<(&'a str, Kind)>) {
    for (path, field, kind) in rows {
        each(value, path, &mut |holder| found.push((text(&holder[field]), *kind)));
    }
}

fn distinct(mut found: Vec<(&str, Kind)>) -> Vec<Reference> {
    found.retain(|(name, _)| !name.is_empty());
    found.sort_by_key(|(name, kind)| (*name, kind.name()));
    found.dedup();
    found.into_iter().map(|(name, kind)| Reference { kind, name: name.into(), at_token_path: false }).collect()
}

fn rename_rows(value: &mut Value, rows: &[Row]) {
    for (path, field, kind) in rows {
        each_mut(value, path, &mut |holder| {
            if let std::borrow::Cow::Owned(moved) = copy_name(*kind, text(&holder[field])) {
                put(holder, field, moved.into());
            }
        });
    }
}

fn required_at_token_path(spec: &Value) -> Vec<&str> {
    let mounts = containers(spec).flat_map(|container| items(&container["volumeMounts"]));
    let mounted: Vec<&Value> = mounts
        .filter(|mount| text(&mount["mountPath"]).trim_end_matches('/') == TOKEN_DIRECTORY)
        .map(|mount| &mount["name"])
        .collect();
    let mut names = Vec::new();
    for volume in items(&spec["volumes"]).iter().filter(|volume| mounted.contains(&&volume["name"])) {
        for (path, field) in [("secret", "secretName"), ("projected/sources/*/secret", "name")] {
            each(volume, path, &mut |source| names.extend((source["optional"] != true).then(|| text(&source[field]))));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn nest(path: &str, leaf: Value) -> Value {
        path.rsplit('/').fold(leaf, |inner, step| if step == "*" { json!([inner]) } else { json!({step: inner}) })
    }

    #[test]
    fn every_row_is_both_found_and_renamed() {
        let in_containers =
            CONTAINER_LISTS.iter().flat_map(|list| IN_CONTAINER.map(|row| (format!("{list}/*/{}", row.0), row)));
        for (path, (_, field, kind)) in IN_POD_SPEC.map(|row| (row.0.to_owned(), row)).into_iter().chain(in_containers)
        {
            let mut pod = json!({"spec": nest(&path, json!({field: "syncer.internal.api"}))});
            let expected = Reference { kind, name: "syncer.internal.api".into(), at_token_path: false };
            assert_eq!(of(Kind::POD, &pod), [expected], "{path}");
            rename(Kind::POD, &mut pod["spec"]);
            assert_eq!(of(Kind::POD, &pod)[0].name, "syncer.internal.moved.syncer.internal.api", "{path}");
        }
    }

    #[test]
    fn only_a_required_mount_at_the_token_path_counts_as_one() {
        let at_token_path = |path: &str, optional: bool| {
            let volumes = json!([{"name": "v", "secret": {"secretName": "s", "optional": optional}}]);
            let containers = json!([{"volumeMounts": [{"name": "v", "mountPath": path}]}]);
            of(Kind::POD, &json!({"spec": {"volumes": volumes, "containers": containers}}))[0].at_token_path
        };
        assert!(at_token_path(TOKEN_DIRECTORY, false));
        assert!(!at_token_path(TOKEN_DIRECTORY, true));
        assert!(!at_token_path("/elsewhere", false));
    }
}
