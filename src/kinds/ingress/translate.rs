//! Ingresses, for hosts that the operator has given to this tenant.

use crate::api::Kind;
use crate::translate::json::{at, each, items, put, retain, take, text};
use crate::translate::pieces::Seams;
use crate::translate::policy::is_under;
use crate::translate::policy::limits::{self, Entrance};
use crate::translate::references::{Reference, Row};
use crate::translate::{Desired, Refusal, Rules, marks, references, sent};
use serde_json::Value;

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

const SECRETS: [Row; 1] = [("tls/*", "secretName", Kind::SECRET)];

/// A route never arrives without the annotations that may guard it.
pub const SEAMS: Seams = Seams {
    needs: |piece, other| piece.is_in_spec() && other.is_annotation(),
    limits: |ingress| Entrance::Ingress.limits(ingress),
    ..Seams::LOOSE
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
    let domains = &rules.policy.ingress_domains;
    if let Some(host) = hosts.iter().find(|host| !domains.iter().any(|domain| is_under(host, domain))) {
        let what =
            if host.is_empty() { "An Ingress without a host in each rule".into() } else { format!("The host {host}") };
        return Err(Refusal(format!(
            "{what} is not allowed: hosts must be under {} (--ingress-domain)",
            domains.join(" or ")
        )));
    }
    Ok(())
}

/// The copy of an Ingress that has none yet.
pub fn desired(rules: &Rules, original: &Value) -> Result<Desired, Refusal> {
    desired_over(rules, original, None)
}

/// The copy that is to replace `live`.
pub fn desired_over(rules: &Rules, original: &Value, live: Option<&Value>) -> Result<Desired, Refusal> {
    admit_hosts(rules, original)?;
    let mut copy = marks::draft(&rules.tenant, Kind::INGRESS, original);
    take(at(&mut copy, "metadata/annotations"), CLASS_ANNOTATION);
    let withheld = Entrance::Ingress.withheld(&rules.policy, &copy);
    withheld.iter().for_each(|key| drop(take(at(&mut copy, "metadata/annotations"), key)));
    let mut removed = Vec::from_iter(rules.policy.screen_annotations(&mut copy, |_| true));
    if !withheld.is_empty() {
        removed.push(serve_no_more(&withheld, original, live.unwrap_or(&Value::Null), &mut copy)?);
    }
    let spec = at(&mut copy, "spec");
    put(spec, "ingressClassName", class(original).into());
    if !take(spec, "defaultBackend").is_null() {
        removed.push(
            "spec.defaultBackend gets no requests: some controllers would send it other tenants' requests".into(),
        );
    }
    references::rename(spec, &SECRETS);
    sent::seal_all(&mut copy);
    Ok(Desired { copy, removed })
}

/// Without one of its limits, an Ingress gains no route and loses no other limit. Returns what to tell the tenant.
fn serve_no_more(withheld: &[String], original: &Value, live: &Value, copy: &mut Value) -> Result<String, Refusal> {
    Entrance::Ingress.keep_limits(live, copy);
    let missing = limits::missing(withheld, original, copy);
    if missing.is_empty() {
        return Ok(format!("{}: the Ingress keeps the value that it has", limits::not_allowed(withheld)));
    }
    retain(at(copy, "spec"), "rules", |rule| {
        let served = items(&live["spec"]["rules"]).iter().filter(|served| served["host"] == rule["host"]);
        let served = Vec::from_iter(served.flat_map(|served| items(&served["http"]["paths"])));
        retain(at(rule, "http"), "paths", |path| served.contains(&&*path));
        !items(&rule["http"]["paths"]).is_empty()
    });
    let why = limits::not_allowed(&missing);
    if items(&copy["spec"]["rules"]).is_empty() {
        return Err(Refusal(format!("{why}: this Ingress is not served")));
    }
    Ok(format!("{why}: the routes that were served are NOT limited by it, and no new or changed route is served"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_host_must_be_under_the_domain() {
        let mut rules = Rules::example();
        rules.policy.ingress_domains = vec!["acme.example".into()];
        let allowed = |spec: Value| desired(&rules, &json!({"spec": spec})).is_ok();
        assert!(allowed(json!({"rules": [{"host": "acme.example"}, {"host": "*.acme.example"}]})));
        assert!(!allowed(json!({"rules": [{"host": "notacme.example"}]})));
        assert!(!allowed(json!({"rules": [{"host": "acme.example"}, {}]})));
        assert!(!allowed(json!({"rules": [{"host": "acme.example"}], "tls": [{"hosts": ["bank.example"]}]})));
        assert!(!allowed(json!({"defaultBackend": {}})));
    }

    #[test]
    fn without_its_limit_an_ingress_gains_no_route() {
        const AUTH: &str = "nginx.ingress.kubernetes.io/auth-url";
        let mut rules = Rules::example();
        rules.policy.ingress_domains = vec!["acme.example".into()];
        let ingress = |annotations: Value, paths: &[&str]| {
            let paths = Vec::from_iter(paths.iter().map(|path| json!({"path": path})));
            let rule = json!({"host": "acme.example", "http": {"paths": paths}});
            json!({"metadata": {"annotations": annotations}, "spec": {"rules": [rule]}})
        };
        let guarded = |paths: &[&str]| ingress(json!({AUTH: "https://login"}), paths);
        assert!(desired(&rules, &guarded(&["/"])).unwrap_err().0.contains(AUTH));

        let open = desired(&rules, &ingress(json!({}), &["/", "/old"])).unwrap().copy;
        let kept = desired_over(&rules, &guarded(&["/", "/admin"]), Some(&open)).unwrap();
        assert_eq!(kept.copy["spec"]["rules"], guarded(&["/"])["spec"]["rules"]);
        assert!(desired_over(&rules, &guarded(&["/admin"]), Some(&open)).is_err());

        // The operator has allowed it before.
        let mut lenient = rules.clone();
        lenient.policy.annotations = vec![AUTH.into()];
        let closed = desired(&lenient, &guarded(&["/"])).unwrap().copy;
        let grown = guarded(&["/", "/admin"]);
        assert_eq!(desired_over(&rules, &grown, Some(&closed)).unwrap().copy, desired(&lenient, &grown).unwrap().copy);
    }

    #[test]
    fn no_part_of_an_update_lifts_a_limit_by_itself() {
        let limited = |key: &str| json!({"metadata": {"annotations": {key: "10.0.0.0/8"}}, "spec": {}});
        let (live, next) = (limited("whitelist-source-range"), limited("allowlist-source-range"));
        let [old, new] = ["white", "allow"].map(|word| format!("/metadata/annotations/{word}list-source-range"));
        assert_eq!(SEAMS.brought_by(&live, &next, &old), [""; 0]);
        assert_eq!(SEAMS.brought_by(&live, &next, &new), [new.as_str()]);
    }
}
