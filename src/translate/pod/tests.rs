use super::*;
use serde_json::json;

fn pod(spec: Value) -> Value {
    json!({"metadata": {"name": "p", "namespace": "shop", "uid": "u1"}, "spec": spec})
}

fn translated(pod: &Value) -> Wish {
    wish(&Rules::example(), pod, Surroundings { api_ip: Some("10.0.0.9"), super_namespace_uid: "ns1" })
}

#[test]
fn a_copy_never_gets_the_super_clusters_credentials() {
    let volumes = json!([{"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}]);
    let spec = json!({"serviceAccountName": "admin", "serviceAccount": "admin", "automountServiceAccountToken": true, "volumes": volumes});
    let copy = translated(&pod(spec)).copy;
    assert_eq!(copy["spec"]["automountServiceAccountToken"], false);
    assert_eq!(copy["spec"]["serviceAccountName"], names::POD_ACCOUNT);
    assert!(!copy.to_string().contains("admin") && !copy.to_string().contains("\"serviceAccountToken\""));
}
