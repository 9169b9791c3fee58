//! A super namespace, and the objects that the syncer keeps in each.

use crate::api::Kind;
use crate::kinds::pod;
use crate::translate::json::{at, fields, object, text};
use crate::translate::marks::{self, IDENTITY, label_key};
use crate::translate::pieces::Splitting;
use crate::translate::{Rules, names};
use serde_json::{Value, json};

/// The marks, "ready" among them, never arrive without each other and the pod security level.
pub const SPLITTING: Splitting = Splitting {
    needs: |piece, other| piece.is_annotation() && (other.is_annotation() || !other.is_mark()),
    ..Splitting::LOOSE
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::marks::{PREFIX, TENANT};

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
