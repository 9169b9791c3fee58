//! Invariants 1 and 2 again, by what a real container has read at its start.

use super::{Findings, Invariant, needs};
use crate::chaos::history::{History, Id, Step, VERSION, origin, value};
use crate::chaos::report::Report;
use crate::kinds::{POD, SECRET};
use crate::objects::{token_claims, uid};

pub fn check(history: &History, findings: &mut Findings) {
    for (id, birth) in history.births(POD) {
        let mut life = history.steps(id).iter().filter(|step| uid(&step.object) == uid(&birth.object));
        let Some((end, report)) = life.find_map(|step| Some((step, Report::of(&step.object)?))) else { continue };
        let horizon = history.horizon(end);
        let Some(pod) = history.original_steps(id, &birth.object, horizon).first().copied() else { continue };
        let pod_id = history.original_id(id, &birth.object);
        findings.count("checked: containers' own reports");

        let is_own = report.token.contains('.') && {
            let claims = &token_claims(report.token)["kubernetes.io"];
            claims["pod"]["uid"] == origin(&birth.object)
        };
        let has_token_secret = needs::at_token_path(&pod.object);
        let tokens = needs::projected_tokens(&pod.object, &birth.object).map(|(name, _)| name).chain(has_token_secret);
        let tokens = Vec::from_iter(tokens.map(|name| id.sibling(SECRET, name)));
        let is_right = if has_token_secret.is_some() { report.token.contains('.') } else { is_own };
        if !is_right && !tokens.iter().any(|tokens| was_spoilt(history, tokens, birth, end)) {
            findings.violate(Invariant::TokensFirst, &[id], "its container started without its token");
        }

        for (kind, name) in needs::contents(&pod.object) {
            let original = pod_id.sibling(kind, name);
            if has_token_secret == Some(name) || name == "kube-root-ca.crt" {
                continue;
            }
            let (read, copy) =
                (if kind == SECRET { report.secret } else { report.config_map }, history.copy_id(&original));
            let window = history.states(&original, pod.position, horizon);
            let announced = ["DependencyTimeout", "DependencyRefused"];
            if window.iter().any(|state| state.and_then(|it| value(it, VERSION)).unwrap_or_default() == read) {
                findings.count("checked: versions that a container read");
            } else if was_spoilt(history, &copy, birth, end)
                || history.reported(uid(&pod.object), &announced, &format!(" {name},"))
                || !history.steps(&copy).is_empty()
                    && !history.steps(&copy).iter().any(|it| history.is_copy(&it.object))
            {
                findings.count("excused: a container read what the meddler, an Event or a taken name explains");
            } else {
                let what = format!("its container read {read:?} from {original}, which was outdated at its creation");
                findings.violate(Invariant::NoOvertaking, &[id, &copy], what);
            }
        }
    }
}

/// Whether the meddler's work stood under this name at some time from one step to another.
fn was_spoilt(history: &History, id: &Id, from: &Step, to: &Step) -> bool {
    let first = history.until(id, from.position).len().saturating_sub(1);
    history.until(id, to.position)[first..].iter().any(|step| history.is_meddling(step))
}
