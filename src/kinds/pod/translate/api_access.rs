//! Leads a stock in-cluster client to the tenant's API server, by a name that its certificate holds.

use crate::kinds::pod::references::each_container;
use crate::translate::json::{array, at, find, items, put};
use crate::translate::{Rules, names};
use serde_json::{Value, json};

const API_HOST: &str = "kubernetes.default.svc";

/// The variables that a kubelet sets for `default/kubernetes`, with the tenant's values.
pub fn variables(rules: &Rules) -> [(&'static str, String); 8] {
    let (host, port) = rules.api_address.as_ref().map_or((API_HOST, 443), |(host, port)| (host, *port));
    let url = if host.contains(':') { format!("tcp://[{host}]:{port}") } else { format!("tcp://{host}:{port}") };
    [
        ("KUBERNETES_SERVICE_HOST", host.into()),
        ("KUBERNETES_SERVICE_PORT", port.to_string()),
        ("KUBERNETES_SERVICE_PORT_HTTPS", port.to_string()),
        ("KUBERNETES_PORT", url.clone()),
        ("KUBERNETES_PORT_443_TCP", url),
        ("KUBERNETES_PORT_443_TCP_PROTO", "tcp".into()),
        ("KUBERNETES_PORT_443_TCP_PORT", port.to_string()),
        ("KUBERNETES_PORT_443_TCP_ADDR", host.into()),
    ]
}

pub(super) fn apply(rules: &Rules, spec: &mut Value, api_ip: Option<&str>) {
    let variables = variables(rules);
    // A node of 1.30 may not read a ConfigMap that only an ephemeral container names.
    let ephemeral = spec["ephemeralContainers"].clone();
    each_container(spec, |container| {
        // Ours must beat the kubelet's and lose to the tenant's, and `env` beats `envFrom`.
        if items(&container["envFrom"]).is_empty() || find(&ephemeral, "name", &container["name"]).is_some() {
            let own = &container["env"];
            let ours = variables.iter().filter(|(name, _)| find(own, "name", &(*name).into()).is_none());
            let env = ours
                .map(|(name, value)| json!({"name": name, "value": value}))
                .chain(items(own).iter().cloned())
                .collect();
            put(container, "env", env);
        } else {
            array(at(container, "envFrom")).insert(0, json!({"configMapRef": {"name": names::API_VARIABLES}}));
        }
    });
    if let Some(ip) = api_ip {
        let hostnames = json!([API_HOST, format!("{API_HOST}.{}", rules.cluster_domain), "kubernetes.default"]);
        array(at(spec, "hostAliases")).push(json!({"ip": ip, "hostnames": hostnames}));
    }
}
