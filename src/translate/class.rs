//! StorageClasses and IngressClasses as the tenant sees them: a name to ask for, and nothing of the backend.

use super::json::{fields, object};
use super::marks::TENANT;
use super::{Rules, claim, sent};
use crate::api::Kind;
use serde_json::{Value, json};

const STORAGE_FIELDS: [&str; 4] = ["allowVolumeExpansion", "allowedTopologies", "reclaimPolicy", "volumeBindingMode"];

pub fn mirror(rules: &Rules, kind: Kind, class: &Value) -> Value {
    let annotations = fields(&class["metadata"]["annotations"]).filter(|(key, _)| key.ends_with("/is-default-class"));
    let annotations: Value = annotations.map(|(key, value)| (key, value.clone())).collect();
    let metadata = json!({"name": class["metadata"]["name"], "labels": {TENANT: rules.tenant.as_str()}, "annotations": annotations});
    let mut mirror = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata});
    let body = object(&mut mirror);
    // Under its real name, a provisioner or controller that runs in the tenant would act on the class too.
    if kind == Kind::STORAGE_CLASS {
        body.insert("provisioner".into(), format!("{}/super-cluster", claim::DRIVER).into());
        body.extend(STORAGE_FIELDS.iter().filter_map(|name| Some(((*name).to_owned(), class.get(name)?.clone()))));
    } else {
        body.insert("spec".into(), json!({"controller": "syncer.internal/super-cluster"}));
    }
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
        let mirror = mirror(&Rules::example(), Kind::STORAGE_CLASS, &class);
        assert!(!mirror.to_string().contains("backend"));
        assert_eq!(
            (&mirror["metadata"]["annotations"][default], &mirror["allowVolumeExpansion"]),
            (&json!("true"), &json!(true))
        );
    }
}
