//! Ingresses, for hosts that the operator has given to this tenant.

use super::json::{at, each, items, put, take, text};
use super::{Refusal, Rules, Wish, marks, references, sent};
use crate::api::Kind;
use serde_json::Value;

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

/// The class that an Ingress asks for, in the new way or the old.
pub fn class(ingress: &Value) -> &str {
    ingress["spec"]["ingressClassName"].as_str().unwrap_or(text(&ingress["metadata"]["annotations"][CLASS_ANNOTATION]))
}

pub fn wish(rules: &Rules, original: &Value) -> Result<Wish, Refusal> {
    let mut hosts: Vec<&str> = items(&original["spec"]["rules"]).iter().map(|rule| text(&rule["host"])).collect();
    if hosts.is_empty() {
        hosts.push("");
    }
    each(original, "spec/tls/*/hosts/*", &mut |host| hosts.push(text(host)));
    let domains = &rules.policy.ingress_domains;
    if let Some(host) = hosts.iter().find(|host| !domains.iter().any(|domain| is_under(host, domain))) {
        let what =
            if host.is_empty() { "An Ingress without a host in each rule".into() } else { format!("The host {host}") };
        return Err(Refusal(format!(
            "{what} is not allowed: hosts must be under {} (--ingress-domain)",
            domains.join(" or ")
        )));
    }

    let mut copy = marks::draft(rules, Kind::INGRESS, original);
    take(at(&mut copy, "metadata/annotations"), CLASS_ANNOTATION);
    let mut removed = Vec::from_iter(rules.policy.screen_annotations(&mut copy, |_| true));
    let spec = at(&mut copy, "spec");
    put(spec, "ingressClassName", class(original).into());
    if !take(spec, "defaultBackend").is_null() {
        removed
            .push("spec.defaultBackend has no effect: some controllers would send it other tenants' requests".into());
    }
    references::rename(Kind::INGRESS, spec);
    sent::seal_all(&mut copy);
    Ok(Wish { copy, removed })
}

fn is_under(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_host_must_be_under_the_domain() {
        let mut rules = Rules::example();
        rules.policy.ingress_domains = vec!["acme.example".into()];
        let allowed = |spec: Value| wish(&rules, &json!({"spec": spec})).is_ok();
        assert!(allowed(json!({"rules": [{"host": "acme.example"}, {"host": "*.acme.example"}]})));
        assert!(!allowed(json!({"rules": [{"host": "notacme.example"}]})));
        assert!(!allowed(json!({"rules": [{"host": "acme.example"}, {}]})));
        assert!(!allowed(json!({"rules": [{"host": "acme.example"}], "tls": [{"hosts": ["bank.example"]}]})));
        assert!(!allowed(json!({"defaultBackend": {}})));
    }
}
