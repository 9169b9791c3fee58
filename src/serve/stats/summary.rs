//! Cuts a kubelet's `/stats/summary` down to one tenant's.

use serde_json::{Value, json};

use crate::serve::view::Names;
use crate::translate::json::{each_mut, fields, find, items, put, retain, text};

/// The machine's totals. Its interfaces and system containers are the operator's business.
const OF_THE_NODE: [&str; 6] = ["nodeName", "startTime", "cpu", "memory", "swap", "fs"];

pub fn filter(summary: &Value, names: &impl Names) -> Value {
    let node = fields(&summary["node"]).filter(|(name, _)| OF_THE_NODE.contains(&name.as_str()));
    let node: Value = node.map(|(name, value)| (name, value.clone())).collect();
    json!({"node": node, "pods": Vec::from_iter(items(&summary["pods"]).iter().filter_map(|pod| own_pod(pod, names)))})
}

fn own_pod(stats: &Value, names: &impl Names) -> Option<Value> {
    let reference = &stats["podRef"];
    let pod = names.pod(text(&reference["namespace"]), text(&reference["name"]));
    let pod = pod.filter(|pod| reference["uid"] == pod.copys_uid)?;
    let (mut stats, metadata) = (stats.clone(), &pod.original["metadata"]);
    put(
        &mut stats,
        "podRef",
        json!({"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]}),
    );
    retain(&mut stats, "containers", |container| pod.has_container(text(&container["name"])));
    retain(&mut stats, "volume", |volume| find(&pod.original["spec"]["volumes"], "name", &volume["name"]).is_some());
    each_mut(&mut stats, "volume/*/pvcRef/namespace", &mut |namespace| *namespace = metadata["namespace"].clone());
    Some(stats)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::view::Example;

    #[test]
    fn only_the_tenants_pods_containers_and_volumes_are_left() {
        let pod = |namespace: &str, uid: &str| {
            json!({
                "podRef": {"namespace": namespace, "name": "web", "uid": uid}, "cpu": 1,
                "containers": [{"name": "app"}, {"name": "mesh"}],
                "volume": [{"name": "data", "pvcRef": {"namespace": namespace}}, {"name": "mesh-certs"}],
            })
        };
        let pods = [pod("other--shop", "copy-1"), pod("acme--shop", "earlier"), pod("acme--shop", "copy-1")];
        let summary = json!({"node": {"nodeName": "n", "systemContainers": [{}], "network": {}}, "pods": pods});
        let own = json!({
            "podRef": {"namespace": "shop", "name": "web", "uid": "own-1"}, "cpu": 1,
            "containers": [{"name": "app"}], "volume": [{"name": "data", "pvcRef": {"namespace": "shop"}}],
        });
        assert_eq!(filter(&summary, &Example), json!({"node": {"nodeName": "n"}, "pods": [own]}));
    }
}
