//! StorageClasses and IngressClasses as the tenant sees them: a name to ask for, and nothing of the backend.

use super::claim;
use crate::api::Kind;
use crate::sync::{Declaration, Job, up};
use crate::translate::json::{fields, overlay, text};
use crate::translate::{Rules, marks, sent};
use serde_json::{Value, json};

const STORAGE_FIELDS: [&str; 4] = ["allowVolumeExpansion", "allowedTopologies", "reclaimPolicy", "volumeBindingMode"];

pub fn declare_storage() -> Declaration {
    Declaration::up(Kind::STORAGE_CLASS, async |job: &Job| up::mirror(job, up::has_our_label, storage_class).await)
}

pub fn declare_ingress() -> Declaration {
    Declaration::up(Kind::INGRESS_CLASS, async |job: &Job| up::mirror(job, up::has_our_label, ingress_class).await)
}

fn storage_class(rules: &Rules, class: &Value) -> Value {
    let mut body: Value = STORAGE_FIELDS.iter().filter_map(|name| Some((*name, class.get(name)?.clone()))).collect();
    body["provisioner"] = format!("{}/super-cluster", claim::DRIVER).into();
    mirror(rules, Kind::STORAGE_CLASS, class, &body)
}

fn ingress_class(rules: &Rules, class: &Value) -> Value {
    mirror(rules, Kind::INGRESS_CLASS, class, &json!({"spec": {"controller": "syncer.internal/super-cluster"}}))
}

/// `body` never has the real provisioner or controller: one that runs in the tenant would act on the class too.
fn mirror(rules: &Rules, kind: Kind, class: &Value, body: &Value) -> Value {
    let annotations = fields(&class["metadata"]["annotations"]).filter(|(key, _)| key.ends_with("/is-default-class"));
    let mut mirror = marks::blank(&rules.tenant, kind, "", text(&class["metadata"]["name"]));
    mirror["metadata"]["annotations"] = annotations.map(|(key, value)| (key, value.clone())).collect();
    overlay(&mut mirror, body);
    sent::seal_all(&mut mirror);
    mirror
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_shows_the_default_and_no_backend() {
        let default = "storageclass.kubernetes.io/is-default-class";
        let class = json!({
            "metadata": {"name": "fast", "annotations": {default: "true", "note": "backend"}},
            "provisioner": "backend", "parameters": {"pool": "backend"}, "mountOptions": ["backend"], "allowVolumeExpansion": true,
        });
        let mirror = storage_class(&Rules::example(), &class);
        assert!(!mirror.to_string().contains("backend"));
        assert_eq!(
            (&mirror["metadata"]["annotations"][default], &mirror["allowVolumeExpansion"]),
            (&json!("true"), &json!(true))
        );
    }
}
