//! Objects and scripts that several topics use.

use std::sync::atomic::{AtomicU16, Ordering};

use e2e::prelude::*;

pub const REPLICA_SET: Kind = Kind::namespaced("apps/v1", "ReplicaSet", "replicasets");
pub const REPLICATION_CONTROLLER: Kind = Kind::namespaced("v1", "ReplicationController", "replicationcontrollers");

pub const NODES: [&str; 2] = ["node-1", "node-2"];
/// The runtime handler that the nodes have.
pub const HANDLER: &str = "runc";
/// [`IMAGE`] with CoreDNS, which serves UDP, and etcd, which serves gRPC. Updates change to it, too.
pub const TOOLS_IMAGE: &str = "tools:e2e";
/// The end of a script that stays until it is told to stop.
pub const IDLE: &str = "trap exit TERM; sleep 9999 & wait";

/// Whether `object` has `fields`. A null stands for a missing field, and each item of a list must match some item.
pub fn has(object: &Value, fields: &Value) -> bool {
    match fields {
        Value::Object(fields) => object.is_object() && fields.iter().all(|(key, field)| has(&object[key], field)),
        Value::Array(wanted) => wanted.iter().all(|wanted| items(object).iter().any(|item| has(item, wanted))),
        _ => object == fields,
    }
}

#[track_caller]
pub fn assert_has(object: &Value, fields: Value) {
    assert!(has(object, &fields), "{fields} is not in {object}");
}

pub fn with_spec(name: &str, spec: Value) -> Value {
    merged(named(name), json!({"spec": spec}))
}

pub fn status(fields: Value) -> Value {
    json!({"status": fields})
}

pub fn phase(phase: &str) -> Value {
    status(json!({"phase": phase}))
}

/// As fields of a pod, or as a patch for a controller's template.
pub fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// A patch that gives a controller's pods the label `version`.
pub fn version(version: &str) -> Value {
    json!({"spec": {"template": labelled("version", version)}})
}

/// As fields of a pod's spec.
pub fn on_node(node: &str) -> Value {
    json!({"nodeSelector": {"kubernetes.io/hostname": node}})
}

/// Whether no node fits a pod, with `cause` among the reasons.
pub fn is_unschedulable(pod: &Value, cause: &str) -> bool {
    let scheduled = condition(pod, "PodScheduled");
    scheduled["reason"] == "Unschedulable" && text(&scheduled["message"]).contains(cause)
}

/// A container that runs a script.
pub fn container(name: &str, script: &str, fields: Value) -> Value {
    merged(json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script]}), fields)
}

/// A pod labelled `app=NAME` that serves its host name and `/tmp` on port 8080. Without `/tmp/index.html` it is unready.
pub fn web_server(name: &str) -> Pod {
    serving(name, "true")
}

/// A [`web_server`] that also answers every DNS query on port 53: TXT with its host name, and A with its address.
pub fn udp_server(name: &str) -> Pod {
    let template = |kind, data| format!("template IN {kind} {{\nanswer \"{{{{ .Name }}}} 0 IN {kind} {data}\"\n}}\n");
    let corefile = format!(".:53 {{\n{}{}}}", template("TXT", "$HOSTNAME"), template("A", "$(hostname -i)"));
    serving(name, &format!("cat >/tmp/Corefile <<END\n{corefile}\nEND\n{{ coredns -conf /tmp/Corefile & }}"))
        .container(json!({"image": TOOLS_IMAGE}))
}

fn serving(name: &str, first: &str) -> Pod {
    let script = format!("{first}; hostname >/tmp/index.html; httpd -p 8080 -h /tmp; {IDLE}");
    let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1});
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    pod(name).label("app", name).script(&script).container(json!({"readinessProbe": probe, "ports": ports}))
}

/// A Service with the port `http`, 80 to 8080, for the pods labelled `app=NAME`.
pub fn service(name: &str, spec: Value) -> Value {
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
    with_spec(name, merged(json!({"selector": {"app": name}, "ports": ports}), spec))
}

/// Prints the page at `HOST[:PORT][/PATH]`.
pub fn fetch(target: &str) -> String {
    format!("curl -sS --max-time 3 http://{target}")
}

/// Prints the host name of the [`udp_server`] behind `ADDRESS[:PORT]`.
pub fn ask_over_udp(target: &str) -> String {
    format!("nslookup -timeout=2 -type=txt who. {target} | sed -n 's/.*text = \"\\(.*\\)\"/\\1/p'")
}

/// A port that is free on every node, below those that the lab's servers take.
pub fn free_host_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(19000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn pod_ip(pod: &Value) -> &str {
    text(&pod["status"]["podIP"])
}

pub fn cluster_ip(service: &Value) -> &str {
    text(&service["spec"]["clusterIP"])
}

pub fn internal_ip(node: &Value) -> &str {
    let addresses = items(&node["status"]["addresses"]);
    text(&addresses.iter().find(|address| address["type"] == "InternalIP").expect("an InternalIP")["address"])
}
