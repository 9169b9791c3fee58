//! Building objects, and reading them.

use base64::prelude::*;
use serde_json::{Map, Value, json};

/// The image that every node has: busybox and `curl`. By default it sleeps, and ends on SIGTERM.
pub const IMAGE: &str = "busybox:1";

/// Where a pod finds its ServiceAccount's files.
pub const TOKEN_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// `prefix` and a random suffix.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:06x}", rand::random::<u32>() >> 8)
}

/// An object with nothing but a name.
pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// `base` with `patch` merged in: objects key by key, and anything else replaced.
pub fn merged(base: impl Into<Value>, patch: Value) -> Value {
    match (base.into(), patch) {
        (Value::Object(mut base), Value::Object(patch)) => {
            for (key, value) in patch {
                let old = base.remove(&key).unwrap_or_default();
                base.insert(key, merged(old, value));
            }
            Value::Object(base)
        }
        (_, patch) => patch,
    }
}

/// An `Opaque` Secret. It also serves as a patch that sets these keys.
pub fn secret(name: &str, data: &[(&str, &str)]) -> Value {
    merged(named(name), json!({"stringData": map(data)}))
}

/// A ConfigMap. It also serves as a patch that sets these keys.
pub fn config_map(name: &str, data: &[(&str, &str)]) -> Value {
    merged(named(name), json!({"data": map(data)}))
}

fn map(pairs: &[(&str, &str)]) -> Map<String, Value> {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), json!(value))).collect()
}

/// A pod with one sleeping container, `app`, and a grace period of one second.
pub fn pod(name: &str) -> Pod {
    let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "app", "image": IMAGE}]});
    Pod(merged(named(name), json!({"spec": spec})))
}

/// A Deployment of `pod`, named after it and selecting by the label `app`.
pub fn deployment(pod: Pod, replicas: u32) -> Value {
    let name = name(&pod.0).to_owned();
    let template = pod.label("app", &name).template();
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    merged(named(&name), json!({"spec": spec}))
}

/// A Job that runs `pod` once, named after it.
pub fn job(pod: Pod) -> Value {
    let object = named(name(&pod.0));
    merged(object, json!({"spec": {"template": pod.spec(json!({"restartPolicy": "Never"})).template()}}))
}

/// A pod being built.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pod(Value);

impl Pod {
    /// Runs a shell script instead of sleeping.
    pub fn script(self, script: &str) -> Self {
        self.container(json!({"command": ["sh", "-c", script]}))
    }

    /// Adds a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.metadata(json!({"labels": {key: value}}))
    }

    /// Merges fields into `metadata`.
    pub fn metadata(self, fields: Value) -> Self {
        Self(merged(self.0, json!({"metadata": fields})))
    }

    /// Merges fields into `spec`.
    pub fn spec(self, fields: Value) -> Self {
        Self(merged(self.0, json!({"spec": fields})))
    }

    /// Merges fields into the first container.
    pub fn container(mut self, fields: Value) -> Self {
        let container = &mut self.0["spec"]["containers"][0];
        *container = merged(container.take(), fields);
        self
    }

    /// Mounts a volume, such as `{"secret": {"secretName": "s"}}`, at `path`.
    pub fn mount(mut self, path: &str, source: Value) -> Self {
        let name = format!("volume-{}", self.0["spec"]["volumes"].as_array().map_or(0, Vec::len));
        push(&mut self.0["spec"]["volumes"], merged(source, json!({"name": name})));
        push(&mut self.0["spec"]["containers"][0]["volumeMounts"], json!({"name": name, "mountPath": path}));
        self
    }

    /// Adds a variable from a source such as `{"secretKeyRef": {"name": "s", "key": "k"}}`.
    pub fn variable(mut self, name: &str, source: Value) -> Self {
        push(&mut self.0["spec"]["containers"][0]["env"], json!({"name": name, "valueFrom": source}));
        self
    }

    /// Adds an `envFrom` source such as `{"secretRef": {"name": "s"}}`.
    pub fn env_from(mut self, source: Value) -> Self {
        push(&mut self.0["spec"]["containers"][0]["envFrom"], source);
        self
    }

    /// Keeps its copy off the node: it is synced, and never runs.
    pub fn unschedulable(self) -> Self {
        self.spec(json!({"schedulerName": "nobody"}))
    }

    /// As a controller's pod template.
    pub fn template(mut self) -> Value {
        self.0["metadata"].as_object_mut().expect("metadata").remove("name");
        self.0
    }
}

impl From<Pod> for Value {
    fn from(pod: Pod) -> Self {
        pod.0
    }
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// A string's content; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An object's name.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("an object has a name")
}

/// A stored object's UID.
pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().expect("a stored object has a UID")
}

/// One of an object's annotations.
pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// The etcd revision of an object's last write. One etcd holds all kinds here, so it orders a cluster's writes.
pub fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().expect("a stored object has a resource version")
}

/// The decoded value of a Secret's key.
pub fn secret_value(secret: &Value, key: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str()?).expect("Secret data is base64");
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The claims of a JSON web token, unverified.
pub fn token_claims(token: &str) -> Value {
    let payload = token.trim().split('.').nth(1).expect("a token has three parts");
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).expect("base64")).expect("claims are JSON")
}

/// One of an object's `status.conditions`, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|entry| entry["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether a pod or Node is Ready.
pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}
