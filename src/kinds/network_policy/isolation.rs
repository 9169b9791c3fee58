//! Which pods the tenant's policies isolate. It follows the originals, so a policy without a copy still denies.

use super::opening;
use super::rule::Direction;
use super::selector::Selector;
use super::template::{ISOLATED, isolation};
use crate::api::{Kind, Object};
use crate::engine::{Change, Key};
use crate::sync::{Context, Seen};
use crate::translate::json::{at, put};
use crate::translate::marks;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

/// A policy's pods, and whether it isolates them for ingress and for egress.
type Reach = (Selector, [bool; 2]);

type ByName<T> = HashMap<Arc<str>, T>;

/// By namespace, and then by their own names.
#[derive(Default)]
struct Policies(RefCell<ByName<ByName<Reach>>>);

pub fn policy_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    let policies = cx.memory::<Policies>();
    let mut policies = policies.0.borrow_mut();
    let in_namespace = policies.entry(seen.namespace.clone()).or_default();
    match change.new.and_then(|policy| policy.value().ok()) {
        Some(policy) => in_namespace.insert(seen.object.name.clone(), reach(&policy["spec"])),
        None => in_namespace.remove(&seen.object.name),
    };
    if in_namespace.is_empty() {
        policies.remove(seen.namespace);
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

fn due(cx: &Context, namespace: &str, labels: &Value) -> Option<&'static str> {
    under(cx.memory::<Policies>().0.borrow().get(namespace)?.values(), labels)
}

/// Labels the desired copy of a pod in this namespace.
pub fn label(cx: &Context, namespace: &str, copy: &mut Value) {
    let labels = at(copy, "metadata/labels");
    let due = due(cx, namespace, labels);
    put(labels, ISOLATED, due.into());
    opening::label(cx, namespace, copy);
}

/// For a command, which has no caches: takes the labels of [`label`] as a copy has them.
pub fn keep_labels(copy: &Value, desired: &mut Value) {
    for key in [ISOLATED, opening::EXPOSED] {
        put(at(desired, "metadata/labels"), key, copy["metadata"]["labels"][key].clone());
    }
}

fn is_labelled_rightly(cx: &Context, pod: &Object, copy: &Object) -> bool {
    let labels = marks::unmarked(&pod.metadata::<Value>()["labels"]).into();
    copy.metadata::<Value>()["labels"][ISOLATED].as_str() == due(cx, &pod.namespace, &labels)
        && !opening::lacks_label(cx, pod, copy)
}

/// The pods in a namespace whose copies lack their label, or may come to lack it by a write that is under way.
pub fn mislabelled(cx: &Context, namespace: &Arc<str>) -> Vec<Key> {
    let Some(copies) = cx.caches.copies(Kind::POD, namespace) else { return Vec::new() };
    let is_due = |pod: &Rc<Object>| {
        let is_its_own =
            |copy: &Object| marks::origin(&cx.rules.tenant, Kind::POD, copy).is_some_and(|it| it.uid == *pod.uid);
        let copy = copies.peek(&copies.scope.namespace, &pod.name);
        !copies.knows(&copies.scope.namespace, &pod.name)
            || copy.is_some_and(|copy| is_its_own(&copy) && !is_labelled_rightly(cx, pod, &copy))
    };
    let pods = cx.caches.originals(Kind::POD).in_namespace(namespace).into_iter().filter(is_due);
    pods.map(|pod| Key::down(Kind::POD, namespace.clone(), pod.name.clone())).collect()
}
