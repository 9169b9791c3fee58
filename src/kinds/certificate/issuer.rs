//! Which issuers a tenant may ask: those in its own super namespace, and the cluster-scoped ones that it is shown.

use super::GROUP;
use crate::api::{Kind, Object};
use crate::sync::{Caches, Context, Offers, Result};
use crate::translate::json::text;
use crate::translate::{Refusal, Rules};
use serde_json::Value;
use std::collections::BTreeSet;

/// An issuer's kind is called so by convention, also outside cert-manager's own group.
fn is_issuer(kind: &Kind) -> bool {
    kind.name().ends_with("Issuer")
}

pub fn mirrored_kinds(offers: &Offers) -> impl Iterator<Item = Kind> {
    offers.mirrored.iter().map(|offered| offered.kind).filter(is_issuer)
}

/// `KIND.GROUP` of the kinds that are known to be namespaced. A reference does not say whether its kind is.
fn namespaced_kinds(offers: &Offers) -> BTreeSet<String> {
    let synced = offers.synced.iter().map(|offered| offered.kind).filter(is_issuer).map(qualified);
    synced.chain([format!("Issuer.{GROUP}")]).collect()
}

fn qualified(kind: Kind) -> String {
    format!("{kind}.{}", kind.0.group)
}

fn is_shown(rules: &Rules, kind: Kind, issuer: &Object) -> bool {
    issuer.value().is_ok_and(|issuer| rules.policy.shows(kind, &issuer))
}

/// What [`admit`] allows, as `KIND.GROUP/NAME` with `*` for any name.
pub fn allowed(rules: &Rules, offers: &Offers, caches: &Caches) -> Vec<String> {
    let mut allowed = Vec::from_iter(namespaced_kinds(offers).iter().map(|kind| format!("{kind}/*")));
    for kind in mirrored_kinds(offers) {
        let shown = caches.in_super(kind).all().into_iter().filter(|issuer| is_shown(rules, kind, issuer));
        allowed.extend(shown.map(|issuer| format!("{}/{}", qualified(kind), issuer.name)));
    }
    allowed.sort();
    allowed
}

pub fn refusal(issuer: &str) -> String {
    format!(
        "The issuer {issuer} is not allowed: use an Issuer, or one that the operator shows in this cluster (--mirror)"
    )
}

/// Admits an `issuerRef` by the super cluster's issuers. The tenant can make anything that looks like a mirror.
pub async fn admit(cx: &Context, reference: &Value) -> Result<Option<Refusal>> {
    let or = |field: &str, default| Some(text(&reference[field])).filter(|it| !it.is_empty()).unwrap_or(default);
    let (named, name) = (format!("{}.{}", or("kind", "Issuer"), or("group", GROUP)), or("name", ""));
    let is_allowed = match mirrored_kinds(&cx.settings.offers).find(|kind| qualified(*kind) == named) {
        // A refusal may cost a copy, so it does not rest on the cache.
        Some(kind) => {
            cx.caches.in_super(kind).peek("", name).is_some_and(|issuer| is_shown(&cx.rules, kind, &issuer))
                || cx.super_.get(kind, "", name).await?.is_some_and(|issuer| is_shown(&cx.rules, kind, &issuer))
        }
        None => namespaced_kinds(&cx.settings.offers).contains(&named),
    };
    Ok((!is_allowed).then(|| Refusal(refusal(&format!("{named}/{name}")))))
}
