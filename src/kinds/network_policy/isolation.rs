//! Which pods the tenant's policies isolate. It goes by the originals, so a policy without a copy still denies.

use super::rule::Direction;
use super::selector::Selector;
use super::template::isolation;
use crate::api::Object;
use crate::engine::Change;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

/// A policy's pods, and whether it isolates them for ingress and for egress.
type Reach = (Selector, [bool; 2]);

type ByName<T> = HashMap<Arc<str>, T>;

/// By namespace, and then by their own names.
#[derive(Default)]
pub struct Isolation(RefCell<ByName<ByName<Reach>>>);

impl Isolation {
    pub fn policy_changed(&self, change: &Change<'_>) {
        let (Object { namespace, name, .. }, mut policies) = (&**change.object, self.0.borrow_mut());
        let in_namespace = policies.entry(namespace.clone()).or_default();
        match change.new.and_then(|policy| policy.value().ok()) {
            Some(policy) => in_namespace.insert(name.clone(), reach(&policy["spec"])),
            None => in_namespace.remove(name),
        };
        if in_namespace.is_empty() {
            policies.remove(namespace);
        }
    }

    pub fn due(&self, namespace: &str, labels: &Value) -> Option<&'static str> {
        under(self.0.borrow().get(namespace)?.values(), labels)
    }
}

pub(super) fn reach(spec: &Value) -> Reach {
    (Selector::of(&spec["podSelector"]), Direction::BOTH.map(|direction| direction.is_in(spec)))
}

pub(super) fn under<'a>(policies: impl Iterator<Item = &'a Reach>, labels: &Value) -> Option<&'static str> {
    let selecting = policies.filter(|(pods, _)| pods.matches(labels));
    let [ingress, egress] = selecting.fold([false; 2], |so_far, (_, ways)| [so_far[0] | ways[0], so_far[1] | ways[1]]);
    isolation(ingress, egress)
}
