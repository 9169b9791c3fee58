//! What a pod's spec refers to, in the fields that the workload uses.

use serde_json::Value;

use crate::kinds::{CONFIG_MAP, Kind, SECRET};
use crate::objects::{TOKEN_DIRECTORY, items, text};

fn volumes(pod: &Value) -> &[Value] {
    items(&pod["spec"]["volumes"])
}

/// The sources of all projected volumes, in order.
pub fn projections(pod: &Value) -> impl Iterator<Item = &Value> {
    volumes(pod).iter().flat_map(|volume| items(&volume["projected"]["sources"]))
}

pub fn contents(pod: &Value) -> Vec<(Kind, &str)> {
    let containers = items(&pod["spec"]["containers"]).iter();
    let variables = containers.clone().flat_map(|container| items(&container["env"])).map(|entry| &entry["valueFrom"]);
    let imports = containers.flat_map(|container| items(&container["envFrom"]));
    let fields = [
        (SECRET, "/secret/secretName"),
        (SECRET, "/secret/name"),
        (SECRET, "/secretRef/name"),
        (SECRET, "/secretKeyRef/name"),
        (CONFIG_MAP, "/configMap/name"),
        (CONFIG_MAP, "/configMapRef/name"),
        (CONFIG_MAP, "/configMapKeyRef/name"),
    ];
    let sources = volumes(pod).iter().chain(projections(pod)).chain(variables).chain(imports);
    let named = |source| fields.into_iter().filter_map(move |(kind, path)| Some((kind, Value::pointer(source, path)?)));
    sources.flat_map(named).map(|(kind, name)| (kind, text(name))).collect()
}

pub fn claims(pod: &Value) -> impl Iterator<Item = &str> {
    volumes(pod).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// The Secret that is mounted where a client looks for its token.
pub fn at_token_path(pod: &Value) -> Option<&str> {
    let mounts = items(&pod["spec"]["containers"][0]["volumeMounts"]);
    let mount = mounts.iter().find(|mount| mount["mountPath"] == TOKEN_DIRECTORY)?;
    volumes(pod).iter().find(|volume| volume["name"] == mount["name"])?["secret"]["secretName"].as_str()
}

/// For each token that the tenant's pod projects, the Secret and key that its copy reads in that place.
pub fn projected_tokens<'a>(pod: &'a Value, copy: &'a Value) -> impl Iterator<Item = (&'a str, &'a str)> {
    let places = projections(pod).zip(projections(copy).chain(std::iter::repeat(&Value::Null)));
    places
        .filter(|(asked, _)| asked.get("serviceAccountToken").is_some())
        .map(|(_, given)| (text(&given["secret"]["name"]), text(&given["secret"]["items"][0]["key"])))
}

/// Whether this key of a Secret holds a token that is bound to this pod.
pub fn holds_token(secret: &Value, key: &str, pod_uid: &str) -> bool {
    let token = crate::objects::secret_value(secret, key).filter(|token| token.split('.').count() == 3);
    token.is_some_and(|token| crate::objects::token_claims(&token)["kubernetes.io"]["pod"]["uid"] == pod_uid)
}

pub fn is_token_secret(secret: &Value) -> bool {
    secret["type"] == "kubernetes.io/service-account-token"
}

pub fn is_unfilled(secret: &Value) -> bool {
    is_token_secret(secret) && text(&secret["data"]["token"]).is_empty()
}
