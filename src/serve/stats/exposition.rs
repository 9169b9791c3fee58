//! Cuts a kubelet's metrics down to one tenant's. It goes line by line, since the parsers among the crates read a
//! value as a number and would not write it back as it came.

use std::collections::HashMap;

use crate::serve::view::{Names, OwnPod};
use crate::translate::json::text;

/// The series without a namespace that may be shown: totals of the machine, which name nobody.
const OF_THE_NODE: [&str; 5] =
    ["machine_", "node_", "kubelet_node_name", "kubernetes_build_info", "cadvisor_version_info"];
const SCRAPE_ERROR: &str = "scrape_error";
/// A mirror hides these too.
const MACHINE_IDS: [&str; 3] = ["boot_id", "machine_id", "system_uuid"];
/// The `container` of a pod's totals, and of its sandbox.
const WHOLE_POD: [&str; 2] = ["", "POD"];

/// Its label values are still escaped.
struct Sample<'a> {
    name: &'a str,
    labels: Vec<(&'a str, &'a str)>,
    /// The value and the time, with the space before them.
    rest: &'a str,
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
        let mut labels = Vec::new();
        if let Some(mut inside) = rest.strip_prefix('{') {
            while !inside.starts_with('}') {
                let (label, quoted) = inside.split_once("=\"")?;
                let mut is_escaped = false;
                let end = quoted.find(|c: char| {
                    let is_end = c == '"' && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    is_end
                })?;
                labels.push((label, &quoted[..end]));
                inside = quoted[end + 1..].trim_start_matches(',');
            }
            rest = &inside[1..];
        }
        Some(Self { name, labels, rest })
    }

    fn label(&self, name: &str) -> &'a str {
        self.labels.iter().find(|(label, _)| *label == name).map_or("", |(_, value)| value)
    }

    fn written(&self, namespace: &str, pod: Option<&OwnPod>) -> String {
        let label = |&(label, value): &(&str, &str)| match pod {
            _ if label == "namespace" => format!("{label}=\"{namespace}\""),
            Some(pod) => format!("{label}=\"{}\"", with_own_uid(value, pod)),
            None => format!("{label}=\"{value}\""),
        };
        let labels = Vec::from_iter(self.labels.iter().filter(|(label, _)| !MACHINE_IDS.contains(label)).map(label));
        match labels.is_empty() {
            true => format!("{}{}\n", self.name, self.rest),
            false => format!("{}{{{}}}{}\n", self.name, labels.join(","), self.rest),
        }
    }
}

/// systemd has the UID in a cgroup's name with underscores.
fn with_own_uid(value: &str, pod: &OwnPod) -> String {
    let (copys, own) = (&pod.copys_uid, text(&pod.original["metadata"]["uid"]));
    value.replace(copys, own).replace(&copys.replace('-', "_"), &own.replace('-', "_"))
}

/// Whatever it cannot read, or does not know to be the tenant's, is left out.
pub fn filter(exposition: &str, names: &impl Names) -> String {
    let (mut shown, mut comments) = (String::new(), String::new());
    let (mut namespaces, mut pods) = (HashMap::new(), HashMap::new());
    for line in exposition.lines() {
        if line.starts_with('#') {
            if line.starts_with("# HELP") || comments.contains("# TYPE") {
                comments.clear();
            }
            comments.extend([line, "\n"]);
            continue;
        }
        let Some(sample) = Sample::parse(line) else { continue };
        let (super_namespace, pod) = (sample.label("namespace"), sample.label("pod"));
        let written = match namespaces.entry(super_namespace).or_insert_with(|| names.namespace(super_namespace)) {
            Some(namespace) if !pod.is_empty() => {
                let own = pods.entry((super_namespace, pod)).or_insert_with(|| names.pod(super_namespace, pod));
                let container = sample.label("container");
                let own = own.as_ref().filter(|own| WHOLE_POD.contains(&container) || own.has_container(container));
                own.map(|own| sample.written(namespace, Some(own)))
            }
            Some(namespace) => {
                (!sample.label("persistentvolumeclaim").is_empty()).then(|| sample.written(namespace, None))
            }
            None => {
                let is_total =
                    OF_THE_NODE.iter().any(|it| sample.name.starts_with(it)) || sample.name.ends_with(SCRAPE_ERROR);
                (is_total && super_namespace.is_empty() && pod.is_empty()).then(|| sample.written("", None))
            }
        };
        if let Some(written) = written {
            shown.extend([std::mem::take(&mut comments), written]);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::serve::view::Example;

    #[test]
    fn only_the_tenants_series_and_the_machines_totals_are_left() {
        let exposition = r#"# HELP cpu Seconds.
# TYPE cpu counter
cpu{container="",id="/",namespace="",pod=""} 9 1
cpu{container="app",id="/podcopy_1/x",image="a\"}\\",namespace="acme--shop",pod="web"} 1.50 1
cpu{container="mesh",namespace="acme--shop",pod="web"} 2 1
cpu{container="app",namespace="acme--shop",pod="operators"} 3 1
cpu{container="app",image="\",namespace=\"acme--shop",namespace="other--shop",pod="web"} 4 1
# HELP kubelet_running_pods All tenants'.
# TYPE kubelet_running_pods gauge
kubelet_running_pods 7
# TYPE used gauge
used{namespace="acme--shop",persistentvolumeclaim="data"} 5
used{namespace="other--shop",persistentvolumeclaim="data"} 6
machine_cpu_cores{boot_id="b",machine_id="m"} 2
scrape_error 0
"#;
        let expected = r#"# HELP cpu Seconds.
# TYPE cpu counter
cpu{container="app",id="/podown_1/x",image="a\"}\\",namespace="shop",pod="web"} 1.50 1
# TYPE used gauge
used{namespace="shop",persistentvolumeclaim="data"} 5
machine_cpu_cores 2
scrape_error 0
"#;
        assert_eq!(filter(exposition, &Example), expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn nothing_in_a_neighbours_labels_gets_its_series_shown(image in r#"([a"{}=,\\é ]|namespace|acme--shop|pod|web){0,12}"#) {
            let image = image.replace('\\', "\\\\").replace('"', "\\\"");
            let line = format!(r#"node_cpu{{image="{image}",namespace="other--shop",pod="web"}} 1"#);
            prop_assert_eq!(filter(&line, &Example), "");
        }

        #[test]
        fn no_line_is_a_reason_to_panic(line in r#"[a"{}=,\\é #]{0,16}"#) {
            prop_assert_eq!(filter(&line, &Example), "");
        }
    }
}
