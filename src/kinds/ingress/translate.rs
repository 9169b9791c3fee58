//! Ingresses, for hosts that the operator has given to this tenant.

use crate::api::Kind;
use crate::translate::exposure::{self, IfRevoked};
use crate::translate::json::{at, each, items, put, take, text};
use crate::translate::pieces::Splitting;
use crate::translate::policy::Policy;
use crate::translate::references::{Reference, Row};
use crate::translate::{Desired, Refusal, Rules, marks, references};
use serde_json::Value;

pub const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
pub const DEFAULT_BACKEND: &str =
    "spec.defaultBackend is not served: some controllers would send it other tenants' requests";

const SECRETS: [Row; 1] = [("tls/*", "secretName", Kind::SECRET)];

/// A route never arrives without the annotations that may guard it.
pub const SPLITTING: Splitting = Splitting {
    needs: |piece, other| piece.is_in_spec() && other.is_annotation(),
    limits: exposure::possible_limits,
    ..Splitting::LOOSE
};

/// The TLS Secrets.
pub fn references(ingress: &Value) -> Vec<Reference> {
    references::named_in([(&ingress["spec"], &SECRETS[..])])
}

/// The class that an Ingress asks for, in the new way or the old.
pub fn class(ingress: &Value) -> &str {
    ingress["spec"]["ingressClassName"].as_str().unwrap_or(text(&ingress["metadata"]["annotations"][CLASS_ANNOTATION]))
}

/// Refuses an Ingress that would take requests for a host that is not the tenant's.
pub fn admit_hosts(rules: &Rules, original: &Value) -> Result<(), Refusal> {
    let mut hosts: Vec<&str> = items(&original["spec"]["rules"]).iter().map(|rule| text(&rule["host"])).collect();
    if hosts.is_empty() {
        hosts.push("");
    }
    each(original, "spec/tls/*/hosts/*", &mut |host| hosts.push(text(host)));
    hosts.into_iter().try_for_each(|host| match host {
        "" => Err(Refusal(hostless_refusal(&rules.policy))),
        host => rules.policy.admit_host(host),
    })
}

pub fn hostless_refusal(policy: &Policy) -> String {
    let domains = policy.ingress_domains.join(" or ");
    format!("An Ingress without a host in each rule is not allowed: hosts must be under {domains} (--ingress-domain)")
}

/// The copy that is to replace `live`.
pub fn desired(rules: &Rules, original: &Value, live: Option<&Value>) -> Result<Desired, Refusal> {
    admit_hosts(rules, original)?;
    let mut copy = marks::draft(&rules.tenant, Kind::INGRESS, original);
    take(at(&mut copy, "metadata/annotations"), CLASS_ANNOTATION);
    let spec = at(&mut copy, "spec");
    put(spec, "ingressClassName", class(original).into());
    let has_default_backend = !take(spec, "defaultBackend").is_null();
    references::rename(spec, &SECRETS);
    let mut desired = exposure::screen(&rules.policy, copy, live, IfRevoked::Close)?;
    desired.removed.extend(has_default_backend.then(|| DEFAULT_BACKEND.into()));
    Ok(desired)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_host_must_be_under_the_domain() {
        let mut rules = Rules::example();
        rules.policy.ingress_domains = vec!["acme.example".into()];
        let allowed = |spec: Value| desired(&rules, &json!({"spec": spec}), None).is_ok();
        assert!(allowed(json!({"rules": [{"host": "acme.example"}, {"host": "*.acme.example"}]})));
        assert!(!allowed(json!({"rules": [{"host": "notacme.example"}]})));
        assert!(!allowed(json!({"rules": [{"host": "acme.example"}, {}]})));
        assert!(!allowed(json!({"rules": [{"host": "acme.example"}], "tls": [{"hosts": ["bank.example"]}]})));
        assert!(!allowed(json!({"defaultBackend": {}})));
    }

    #[test]
    fn no_part_of_an_update_lifts_a_limit_by_itself() {
        let limited = |key: &str| json!({"metadata": {"annotations": {key: "10.0.0.0/8"}}, "spec": {}});
        let (live, next) = (limited("whitelist-source-range"), limited("allowlist-source-range"));
        let [old, new] = ["white", "allow"].map(|word| format!("/metadata/annotations/{word}list-source-range"));
        assert_eq!(SPLITTING.brought_by(&live, &next, &old), [""; 0]);
        assert_eq!(SPLITTING.brought_by(&live, &next, &new), [new.as_str()]);
    }
}
