//! What the operator allows: the NetworkPolicies in the namespace template.

use super::rule::{Direction, NAMESPACE_NAME, Rule, list};
use super::selector::Selector;
use crate::api::Kind;
use crate::translate::json::{at, put, text};
use crate::translate::names::OWN_PREFIX;
use serde_json::{Value, json};

/// On a pod's copy: the directions in which the tenant's policies isolate it.
pub const ISOLATED: &str = "syncer.internal/isolated";
/// Each value of [`ISOLATED`], with the direction in which such a pod stays under the operator's rules alone.
const ISOLATIONS: [(&str, Option<Direction>); 3] =
    [("ingress", Some(Direction::Egress)), ("egress", Some(Direction::Ingress)), ("both", None)];

type Template = Vec<(Kind, Value)>;

/// The value of [`ISOLATED`] for a pod.
pub fn isolation(ingress: bool, egress: bool) -> Option<&'static str> {
    (ingress || egress).then(|| ISOLATIONS[usize::from(egress) + usize::from(ingress && egress)].0)
}

/// The template with its policies kept off the pods that have [`ISOLATED`], and one for each value of that label.
/// Those come first, so that no pod is ever under none.
pub fn make_room(mut template: Template) -> Result<Template, String> {
    let mut specs = Vec::new();
    for (_, policy) in template.iter_mut().filter(|(kind, _)| *kind == Kind::NETWORK_POLICY) {
        if !Selector::of(&policy["spec"]["podSelector"]).is_everything() {
            let name = text(&policy["metadata"]["name"]);
            return Err(format!(
                "the NetworkPolicy {name} of --namespace-template selects pods by labels, which the tenant chooses. Give it an empty podSelector"
            ));
        }
        specs.push(policy["spec"].clone());
        put(at(policy, "spec"), "podSelector", Selector::without(ISOLATED).to_value());
    }
    let for_isolated = ISOLATIONS.map(|(value, open): (&str, Option<Direction>)| {
        let mut spec = json!({"podSelector": {"matchLabels": {ISOLATED: value}}});
        let is_limited = |direction: &Direction| Some(*direction) != open || specs.iter().any(|it| direction.is_in(it));
        put(
            &mut spec,
            "policyTypes",
            list(Direction::BOTH.into_iter().filter(is_limited).map(|it| it.words().0.into())),
        );
        if let Some(open) = open {
            put(&mut spec, open.words().1, list(specs.iter().flat_map(|spec| open.rules(spec)).cloned()));
        }
        (Kind::NETWORK_POLICY, json!({"metadata": {"name": format!("{OWN_PREFIX}isolated.{value}")}, "spec": spec}))
    });
    Ok(for_isolated.into_iter().chain(template).collect())
}

/// The operator's rules for one direction in this super namespace. `set_up` has been through [`make_room`].
pub fn rules(set_up: &[(Kind, Value)], direction: Direction, super_namespace: &str) -> Vec<Rule> {
    let is_operators = |(kind, it): &&(Kind, Value)| {
        *kind == Kind::NETWORK_POLICY && !text(&it["metadata"]["name"]).starts_with(OWN_PREFIX)
    };
    let specs =
        Vec::from_iter(set_up.iter().filter(is_operators).map(|(_, it)| &it["spec"]).filter(|it| direction.is_in(it)));
    if specs.is_empty() {
        return vec![Rule::default()];
    }
    let namespaces =
        |selected: Option<Selector>| selected.unwrap_or_else(|| Selector::with(NAMESPACE_NAME, super_namespace));
    specs.iter().flat_map(|spec| direction.rules(spec)).map(|rule| Rule::of(rule, direction, namespaces)).collect()
}
