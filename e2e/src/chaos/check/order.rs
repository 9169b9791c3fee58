//! Invariants 1 and 2: what the super cluster holds at the revision that creates a pod's copy.

use serde_json::Value;

use super::{Findings, Invariant, needs};
use crate::chaos::history::{History, Id, Position, Step, is_deleting, origin};
use crate::kinds::{NAMESPACE, POD, SECRET, SERVICE_ACCOUNT};
use crate::objects::{items, text, uid};

/// The creation of one pod's copy.
struct Birth<'a> {
    history: &'a History,
    copy_id: &'a Id,
    copy: &'a Step,
    pod_id: Id,
    /// The creation of the tenant's pod.
    pod: &'a Step,
    horizon: Position,
    /// Whether the tenant's pod had gone by then.
    orphaned: bool,
}

pub fn check(history: &History, findings: &mut Findings) {
    for (copy_id, copy) in history.births(POD) {
        let (pod_id, horizon) = (history.original_id(copy_id, &copy.object), history.horizon(copy));
        let life = history.original_steps(copy_id, &copy.object, horizon);
        let Some(pod) = life.first() else {
            findings.violate(Invariant::NoHarm, &[copy_id], "it is a copy of a pod that this tenant never had");
            continue;
        };
        findings.count("checked: pods' copies");
        let birth = Birth { history, copy_id, copy, pod_id, pod, horizon, orphaned: life.iter().any(|step| step.gone) };
        birth.check_projected_tokens(findings);
        for (kind, name) in needs::contents(&pod.object) {
            let needed = birth.pod_id.sibling(kind, name);
            if kind == SECRET && birth.is_token(&needed) {
                birth.check_token_secret(&needed, findings);
            } else {
                birth.check_content(&needed, findings);
            }
        }
    }
}

impl Birth<'_> {
    /// The states of a tenant's object from the pod's creation to its copy's.
    fn window(&self, id: &Id) -> Vec<Option<&Value>> {
        self.history.states(id, self.pod.position, self.horizon)
    }

    fn before(&self, id: &Id) -> &[Step] {
        self.history.until(id, self.copy.position)
    }

    /// Whether the copy under this name is `right` now, or was until the meddler came.
    fn holds(&self, id: &Id, findings: &mut Findings, right: impl Fn(Option<&Value>) -> bool) -> bool {
        let is_right =
            |step: Option<&Step>| right(step.and_then(Step::state).filter(|copy| self.history.is_copy(copy)));
        if is_right(self.before(id).last()) {
            return true;
        }
        let spoilt = is_right(self.before(id).iter().rfind(|step| !self.history.is_meddling(step)));
        findings.tally.add("excused: the meddler spoilt a copy that was right", spoilt.into());
        spoilt
    }

    fn check_projected_tokens(&self, findings: &mut Findings) {
        for (name, key) in needs::projected_tokens(&self.pod.object, &self.copy.object) {
            findings.count("checked: projected tokens");
            let id = self.copy_id.sibling(SECRET, name);
            let right = |secret: Option<&Value>| {
                secret.is_some_and(|secret| needs::holds_token(secret, key, uid(&self.pod.object)))
            };
            let withdrawn = self.orphaned && self.before(&id).iter().any(|step| right(step.state()));
            if !withdrawn && !self.holds(&id, findings, right) {
                findings.violate(Invariant::TokensFirst, &[self.copy_id, &id], "it came before its projected token");
            }
        }
    }

    fn is_token(&self, secret: &Id) -> bool {
        let account = self.pod_id.sibling(SERVICE_ACCOUNT, text(&self.pod.object["spec"]["serviceAccountName"]));
        let lists = |account: &Value| items(&account["secrets"]).iter().any(|entry| entry["name"] == secret.name);
        self.window(secret).iter().all(|state| state.is_some_and(needs::is_token_secret))
            || needs::at_token_path(&self.pod.object) == Some(&secret.name)
                && self.window(&account).iter().all(|state| state.is_some_and(lists))
    }

    fn check_token_secret(&self, secret: &Id, findings: &mut Findings) {
        findings.count("checked: token Secrets");
        let (id, window) = (self.history.copy_id(secret), self.window(secret));
        let right_among = |states: &[Option<&Value>], copy: Option<&Value>| {
            states.iter().flatten().any(|state| !needs::is_unfilled(state) && is_copy_of(copy, Some(state)))
        };
        let deleted_since = &window[..window.iter().rposition(Option::is_none).unwrap_or(0)];
        let withdrawn = self.before(&id).iter().any(|step| right_among(deleted_since, step.state()));
        if !withdrawn && !self.holds(&id, findings, |copy| right_among(&window, copy)) {
            findings.violate(
                Invariant::TokensFirst,
                &[self.copy_id, &id],
                format!("it came before the token {secret}"),
            );
        }
    }

    fn check_content(&self, content: &Id, findings: &mut Findings) {
        findings.count("checked: Secrets and ConfigMaps of pods");
        let (id, window) = (self.history.copy_id(content), self.window(content));
        if self.holds(&id, findings, |copy| window.iter().any(|state| is_copy_of(copy, *state))) {
            return;
        }
        let (reasons, named) = (["DependencyTimeout", "DependencyRefused"], format!(" {},", content.name));
        let namespace = self.pod_id.sibling(NAMESPACE, &self.pod_id.namespace);
        if self.history.reported(uid(&self.pod.object), &reasons, &named) {
            findings.count("excused: an Event reports the timeout or refusal");
        } else if self.window(&namespace).iter().any(|state| state.is_none_or(is_deleting)) && self.tried_an_event() {
            findings.count("excused: a namespace that is being deleted refused the Event");
        } else {
            findings.violate(Invariant::NoOvertaking, &[self.copy_id, &id], format!("it overtook {content}"));
        }
    }

    fn tried_an_event(&self) -> bool {
        self.history.writes.iter().any(|write| {
            (write.target.resource == "events" && write.target.namespace == self.pod_id.namespace)
                && matches!(write.code, 403 | 404)
                && (self.pod.at..=self.copy.at).contains(&write.at)
        })
    }
}

fn is_copy_of(copy: Option<&Value>, original: Option<&Value>) -> bool {
    match (copy, original) {
        (Some(copy), Some(original)) => origin(copy) == uid(original) && copy["data"] == original["data"],
        (copy, original) => copy.is_none() && original.is_none(),
    }
}
