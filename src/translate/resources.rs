//! What a whole pod takes, from what its containers ask for.

use super::json::{find, items};
use super::quantity::{Amounts, amounts, combine};
use serde_json::Value;

/// What a scheduler sets aside for a pod.
pub fn requests(pod: &Value) -> Amounts {
    let mut total = total(pod, "requests");
    total.insert("pods".into(), 1000);
    total
}

/// A pod's `requests` or `limits` at its busiest moment. Until a resize is done, the larger size counts.
pub fn total(pod: &Value, bound: &str) -> Amounts {
    let (spec, add) = (&pod["spec"], i128::saturating_add);
    let of = |container: &Value| {
        let mut asked = amounts(&container["resources"][bound]);
        let statuses = ["containerStatuses", "initContainerStatuses"].map(|list| &pod["status"][list]);
        let status = statuses.into_iter().find_map(|list| find(list, "name", &container["name"]));
        combine(&mut asked, &status.map(|it| amounts(&it["resources"][bound])).unwrap_or_default(), i128::max);
        asked
    };
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in items(&spec["initContainers"]) {
        let mut beside = of(container);
        combine(&mut beside, &running, add);
        combine(&mut peak, &beside, i128::max);
        if container["restartPolicy"] == "Always" {
            running = beside;
        }
    }
    items(&spec["containers"]).iter().for_each(|container| combine(&mut running, &of(container), add));
    combine(&mut peak, &running, i128::max);
    peak.extend(amounts(&spec["resources"][bound]));
    let mut overhead = amounts(&spec["overhead"]);
    // No limit is no limit, whatever the overhead.
    overhead.retain(|name, _| bound == "requests" || peak.contains_key(name));
    combine(&mut peak, &overhead, add);
    peak
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_pod_takes_its_busiest_moment_and_its_overhead() {
        let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let mut sidecar = asks("1");
        sidecar["restartPolicy"] = "Always".into();
        for (spec, cpu) in [
            (json!({"containers": [asks("1"), asks("2")]}), 3000),
            (json!({"initContainers": [asks("4")], "containers": [asks("1")]}), 4000),
            (json!({"initContainers": [sidecar, asks("4")], "containers": [asks("1")]}), 5000),
            (json!({"initContainers": [asks("4"), sidecar], "containers": [asks("1")]}), 4000),
            (json!({"initContainers": [sidecar], "containers": [asks("1")], "overhead": {"cpu": "250m"}}), 2250),
            (json!({"containers": [asks("1")], "resources": {"requests": {"cpu": "3"}}}), 3000),
        ] {
            let expected = Amounts::from([("cpu".into(), cpu), ("pods".into(), 1000)]);
            assert_eq!(requests(&json!({"spec": spec})), expected, "{spec}");
        }
    }
}
