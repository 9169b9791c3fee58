//! A super namespace, and the objects that the syncer keeps in each.

use crate::api::Kind;
use crate::kinds::pod;
use crate::translate::json::{at, fields, fingerprint, object, text};
use crate::translate::marks::{self, IDENTITY, TENANT, label_key};
use crate::translate::pieces::Seams;
use crate::translate::{Rules, names};
use serde_json::{Value, json};

/// A digest of what an object was stamped from. It tells a field that the template has lost from a server's default.
pub const STAMP: &str = "syncer.internal/stamp";

/// The marks, "ready" among them, never arrive without each other and the pod security level.
pub const SEAMS: Seams = Seams {
    needs: |piece, other| piece.is_annotation() && (other.is_annotation() || !other.is_mark()),
    ..Seams::LOOSE
};

pub fn desired(rules: &Rules, original: &Value) -> Value {
    let metadata = &original["metadata"];
    let mut copy = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": rules.tenant.namespace(text(&metadata["name"])),
            "labels": {"pod-security.kubernetes.io/enforce": rules.policy.pod_security.as_str()},
            "annotations": {IDENTITY: rules.identity},
        },
    });
    let labels = fields(&metadata["labels"]).map(|(key, value)| (label_key(key), value.clone()));
    object(at(&mut copy, "metadata/labels")).extend(labels);
    marks::mark(&mut copy, &rules.tenant, Kind::NAMESPACE, original);
    copy
}

/// The syncer's own objects in every super namespace.
pub fn fixtures(rules: &Rules) -> [(Kind, Value); 2] {
    let variables: Value = pod::api_variables(rules).into_iter().collect();
    [
        (
            Kind::SERVICE_ACCOUNT,
            json!({"metadata": {"name": names::POD_ACCOUNT}, "automountServiceAccountToken": false}),
        ),
        (Kind::CONFIG_MAP, json!({"metadata": {"name": names::API_VARIABLES}, "data": variables})),
    ]
}

/// The binding of `role` to the syncer's own user.
pub fn access_binding(role: &str, user: &str) -> Value {
    let group = "rbac.authorization.k8s.io";
    let subject = match user.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':')) {
        Some((namespace, name)) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        None => json!({"apiGroup": group, "kind": "User", "name": user}),
    };
    let role = json!({"apiGroup": group, "kind": "ClusterRole", "name": role});
    json!({"metadata": {"name": names::ACCESS_BINDING}, "roleRef": role, "subjects": [subject]})
}

/// A fixture, or an object of the operator's template, for one super namespace.
pub fn stamp(rules: &Rules, kind: Kind, template: &Value, super_namespace: &str) -> Value {
    let mut stamped = template.clone();
    *at(&mut stamped, "apiVersion") = kind.api_version().into();
    *at(&mut stamped, "kind") = kind.name().into();
    *at(&mut stamped, "metadata/namespace") = super_namespace.into();
    object(at(&mut stamped, "metadata/labels")).insert(TENANT.into(), rules.tenant.as_str().into());
    object(at(&mut stamped, "metadata/annotations")).insert(STAMP.into(), fingerprint(template).into());
    stamped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::marks::PREFIX;

    #[test]
    fn nothing_of_the_tenants_goes_down_under_its_own_key() {
        let lifted = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        let original = json!({"metadata": {"name": "n", "uid": "u", "labels": lifted, "annotations": {"a": "b"}}});
        let metadata = &desired(&Rules::example(), &original)["metadata"];
        let hashed = "syncer.internal/label-da457b57dcfce161b13dad78";
        let labels = json!({"pod-security.kubernetes.io/enforce": "baseline", TENANT: "acme", hashed: "privileged"});
        assert_eq!(metadata["labels"], labels);
        assert!(fields(&metadata["annotations"]).all(|(key, _)| key.starts_with(PREFIX)));
    }
}
