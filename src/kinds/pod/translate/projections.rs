//! The tokens that a pod asks for, and the projections of one Secret that its copy has in their place.

use crate::api::Object;
use crate::translate::json::{each, each_mut, object, put, take, text};
use crate::translate::names::{token_secret, token_secret_uid};
use serde_json::{Value, json};

const SOURCES: &str = "volumes/*/projected/sources/*";

/// One distinct `serviceAccountToken` projection.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    audience: String,
    seconds: Option<i64>,
}

impl Request {
    fn of(projection: &Value) -> Self {
        Self { audience: text(&projection["audience"]).into(), seconds: projection["expirationSeconds"].as_i64() }
    }

    /// The TokenRequest that a kubelet would make.
    pub fn body(&self, pod: &Object) -> Value {
        let audiences: Vec<&String> = [&self.audience].into_iter().filter(|audience| !audience.is_empty()).collect();
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": *pod.name, "uid": pod.uid});
        json!({"spec": {"audiences": audiences, "expirationSeconds": self.seconds, "boundObjectRef": bound}})
    }
}

/// The tokens that a pod's spec asks for, each with its key in the Secret.
pub fn requests(spec: &Value) -> Vec<(String, Request)> {
    let mut requests: Vec<(String, Request)> = Vec::new();
    each(spec, SOURCES, &mut |source| {
        let request = source.get("serviceAccountToken").map(Request::of);
        if let Some(request) = request.filter(|request| requests.iter().all(|(_, known)| known != request)) {
            requests.push((format!("token-{}", requests.len()), request));
        }
    });
    requests
}

/// Turns each token projection into a projection of the pod's token Secret.
pub fn replace(spec: &mut Value, pod_uid: &str) {
    let requests = requests(spec);
    each_mut(spec, SOURCES, &mut |source| {
        let mut item = take(source, "serviceAccountToken");
        if let Some((key, _)) = requests.iter().find(|(_, request)| !item.is_null() && *request == Request::of(&item)) {
            object(&mut item).retain(|name, _| name != "audience" && name != "expirationSeconds");
            put(&mut item, "key", key.as_str().into());
            put(source, "secret", json!({"name": token_secret(pod_uid), "items": [item]}));
        }
    });
}

/// The UID in the name of the token Secret that a pod's copy mounts. After `syncer adopt` it is an earlier pod's.
pub fn mounted_uid(copy: &Value) -> Option<&str> {
    let mut uid = None;
    each(&copy["spec"], SOURCES, &mut |source| uid = uid.or(token_secret_uid(text(&source["secret"]["name"]))));
    uid
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_projections_share_a_token_and_other_sources_stay() {
        let token = |path: &str, audience: &str| json!({"serviceAccountToken": {"path": path, "audience": audience}});
        let sources = json!([token("a", ""), {"configMap": {"name": "c"}}, token("b", "sts"), token("c", "")]);
        let mut spec = json!({"volumes": [{"projected": {"sources": sources}}]});
        assert_eq!(requests(&spec).len(), 2);
        replace(&mut spec, "u");
        let item = |path: &str, key: &str| json!({"secret": {"name": token_secret("u"), "items": [{"key": key, "path": path}]}});
        let expected =
            json!([item("a", "token-0"), {"configMap": {"name": "c"}}, item("b", "token-1"), item("c", "token-0")]);
        assert_eq!(spec["volumes"][0]["projected"]["sources"], expected);
    }
}
