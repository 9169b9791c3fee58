//! What the operator allows a tenant. The default allows nothing beyond a plain workload's needs.

use super::json::{at, object};
use super::marks::PREFIX;
use ipnet::IpNet;
use serde_json::Value;
use std::collections::BTreeMap;

/// A level of the Pod Security Standards.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum PodSecurity {
    Privileged,
    #[default]
    Baseline,
    Restricted,
}

impl PodSecurity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Privileged => "privileged",
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }
}

/// The operator's choices. Each list adds to what is allowed anyway.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub pod_security: PodSecurity,
    pub priority_class: Option<String>,
    pub tolerations: Vec<String>,
    pub volumes: Vec<String>,
    pub endpoint_cidrs: Vec<IpNet>,
    pub annotations: Vec<String>,
    pub node_selector: BTreeMap<String, String>,
    pub ingress_domains: Vec<String>,
}

/// Annotations that tools add unasked. Nobody needs to hear that they stay behind.
const BOOKKEEPING: [&str; 4] = ["kubectl.kubernetes.io/", "meta.helm.sh/", "helm.sh/", "kubernetes.io/change-cause"];

/// Whether `key` is in the list, where a final `*` stands for any ending.
pub fn is_listed(list: &[String], key: &str) -> bool {
    list.iter().any(|entry| entry.strip_suffix('*').map_or(entry == key, |prefix| key.starts_with(prefix)))
}

impl Policy {
    /// Removes the annotations that `is_guarded` names and the operator has not allowed, and says which.
    pub fn screen_annotations(&self, copy: &mut Value, is_guarded: impl Fn(&str) -> bool) -> Option<String> {
        let mut removed = Vec::new();
        object(at(copy, "metadata/annotations")).retain(|key, _| {
            let allowed = key.starts_with(PREFIX) || !is_guarded(key) || is_listed(&self.annotations, key);
            if !allowed && !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)) {
                removed.push(key.clone());
            }
            allowed
        });
        (!removed.is_empty()).then(|| {
            format!(
                "The annotation {} has no effect: the operator has not allowed it (--allow-annotation)",
                removed.join(", ")
            )
        })
    }

    /// Whether the tenant's pods may run on a node with these labels.
    pub fn admits_node(&self, labels: &Value) -> bool {
        self.node_selector.iter().all(|(key, value)| labels[key] == **value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_unexpected_annotations_are_reported() {
        let policy = Policy { annotations: vec!["lb.example/*".into(), "exact".into()], ..Policy::default() };
        let annotations = json!({"lb.example/a": "", "exact": "", "exactly": "", "meta.helm.sh/release-name": ""});
        let mut copy = json!({"metadata": {"annotations": annotations}});
        let note = policy.screen_annotations(&mut copy, |_| true).unwrap();
        assert_eq!(copy["metadata"]["annotations"], json!({"lb.example/a": "", "exact": ""}));
        assert!(note.contains("annotation exactly has"), "{note}");
    }
}
