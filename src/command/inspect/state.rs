//! Whether one object is synced, waiting or refused.

use super::Inspector;
use crate::api::{Kind, Object};
use crate::translate::event::{Reason, Standing};
use crate::translate::sent::Sent;
use crate::translate::{self, Refusal, Rules, claim, content, ingress, marks, pod, service};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Synced,
    Waiting,
    Refused,
    /// It needs no copy.
    Skipped,
    /// Named by another object, and not in the tenant.
    Missing,
}

impl State {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Inspector {
    /// The state of `original`, and the reason for any but [`State::Synced`]. `slot` is what has its copy's name.
    pub(super) fn state(&self, kind: Kind, original: &Object, slot: Option<&Object>) -> (State, String) {
        let Ok(value) = original.value() else { return (State::Refused, "It is nested too deeply to be read".into()) };
        let reported = self.reports_on(original).iter().rfind(|(reason, _)| reason.standing().is_some());
        let origin = slot.map(|slot| marks::origin(&self.rules.tenant, kind, slot));
        if let (Some(copy), Some(Some(origin))) = (slot, &origin)
            && origin.uid == *original.uid
        {
            return match reported {
                _ if kind == Kind::NAMESPACE && origin.ready.is_empty() => {
                    (State::Waiting, "Its super namespace is being set up".into())
                }
                Some((Reason::CopyRefused, why)) if is_outdated(&self.rules, kind, &value, copy) => {
                    (State::Refused, why.clone())
                }
                _ => (State::Synced, String::new()),
            };
        }
        if original.deleting || kind == Kind::POD && pod::status::is_finished(&value) {
            return (State::Skipped, "It has ended".into());
        }
        // Events expire, so all that can be told without them is.
        let (state, why) = match (reported, origin) {
            (_, Some(None)) => (State::Refused, "An object that is not a copy has its name in the super cluster"),
            (_, Some(Some(_))) if kind == Kind::CLAIM => {
                (State::Refused, "The data of an earlier claim of this name is kept: see `syncer adopt --claim`")
            }
            (Some((reason, why)), _) if reason.standing() == Some(Standing::Refused) => (State::Refused, why.as_str()),
            (Some((_, why)), _) => (State::Waiting, why.as_str()),
            (None, _) => match admit(&self.rules, kind, &value) {
                Err(Refusal(why)) => return (State::Refused, why),
                Ok(()) if kind == Kind::SECRET && content::is_unfilled_token(&value) => {
                    (State::Waiting, "The tenant has not filled in its token")
                }
                Ok(()) if kind != Kind::NAMESPACE && self.readable_namespace(&original.namespace).is_none() => {
                    (State::Waiting, "Its super namespace is not ready")
                }
                Ok(()) => (State::Waiting, "It has no copy yet"),
            },
        };
        (state, why.into())
    }
}

fn admit(rules: &Rules, kind: Kind, original: &Value) -> Result<(), Refusal> {
    match kind {
        _ if kind == Kind::POD => pod::admit(&rules.policy, original),
        _ if kind == Kind::CLAIM && claim::was_bound(original) => Err(Refusal("Its volume is gone".into())),
        _ if kind == Kind::CLAIM => claim::admit(original),
        _ if kind == Kind::INGRESS => ingress::wish(rules, original).map(drop),
        _ => Ok(()),
    }
}

/// Whether the original has changed since it was last sent, as far as its own content tells.
fn is_outdated(rules: &Rules, kind: Kind, original: &Value, copy: &Object) -> bool {
    let copy = copy.value().unwrap_or_default();
    let wish = match kind {
        _ if kind == Kind::SECRET || kind == Kind::CONFIG_MAP => {
            return content::fix(&copy, &content::wish(rules, kind, original)) != content::Fix::Nothing;
        }
        _ if kind == Kind::POD => pod::wish(rules, original, pod::Surroundings::default()),
        _ if kind == Kind::SERVICE => service::wish(rules, original),
        _ if kind == Kind::CLAIM => claim::wish(rules, original),
        _ if kind == Kind::NAMESPACE || kind == Kind::INGRESS || crate::sync::BUILT_IN_KINDS.contains(&kind) => {
            return false;
        }
        _ => translate::plain(rules, kind, original),
    };
    Sent::of(&wish.copy).parts != Sent::of(&copy).parts
}
