//! A route's copy: for the operator's Gateways, the tenant's hosts and the tenant's Services, and for nothing else.

use crate::api::Kind;
use crate::sync::Named;
use crate::translate::exposure::{self, IfRevoked};
use crate::translate::json::{at, items, put, retain, take, text};
use crate::translate::pieces::Splitting;
use crate::translate::{Desired, Refusal, Rules, marks};
use serde_json::Value;

pub const GROUP: &str = "gateway.networking.k8s.io";

/// A route's rule never arrives without its hosts and Gateways, nor a grant's `from` without its `to`.
pub const SPLITTING: Splitting =
    Splitting { needs: |piece, other| piece.is_in_spec() && other.is_in_spec(), ..Splitting::LOOSE };

pub fn has_hosts(kind: Kind) -> bool {
    !matches!(kind.0.plural, "tcproutes" | "udproutes")
}

/// The Gateway that one of a route's parents is, if it is one.
pub fn gateway(route: &Value, parent: &Value) -> Option<Named> {
    let is_gateway =
        parent["group"].as_str().unwrap_or(GROUP) == GROUP && parent["kind"].as_str().unwrap_or("Gateway") == "Gateway";
    let namespace = parent["namespace"].as_str().unwrap_or(text(&route["metadata"]["namespace"]));
    is_gateway.then(|| (namespace.into(), text(&parent["name"]).into()))
}

pub fn gateways(route: &Value) -> impl Iterator<Item = Named> {
    items(&route["spec"]["parentRefs"]).iter().filter_map(|parent| gateway(route, parent))
}

/// The copy that is to replace `live`. `None` if the route names none of the `open` Gateways.
pub fn desired(
    rules: &Rules,
    kind: Kind,
    open: &[Named],
    route: &Value,
    live: Option<&Value>,
) -> Option<Result<Desired, Refusal>> {
    let mut copy = marks::draft(&rules.tenant, kind, route);
    retain(at(&mut copy, "spec"), "parentRefs", |parent| {
        let gateway = gateway(route, parent).filter(|gateway| open.contains(gateway));
        gateway.map(|(namespace, _)| put(parent, "namespace", namespace.into())).is_some()
    });
    items(&copy["spec"]["parentRefs"]).first()?;
    if let Err(refusal) = confine(rules, at(&mut copy, "spec")) {
        return Some(Err(refusal));
    }
    if has_hosts(kind) && items(&copy["spec"]["hostnames"]).is_empty() {
        let all = rules.policy.ingress_domains.iter().flat_map(|domain| [domain.clone(), format!("*.{domain}")]);
        put(at(&mut copy, "spec"), "hostnames", all.collect());
    }
    Some(exposure::screen(&rules.policy, copy, live, IfRevoked::Close))
}

/// Points a route's spec at the copies of its backends, unless it reaches for what is not the tenant's.
pub fn confine(rules: &Rules, spec: &mut Value) -> Result<(), Refusal> {
    items(&spec["hostnames"]).iter().try_for_each(|host| rules.policy.admit_host(text(host)))?;
    take(spec, "useDefaultGateways");
    confine_backends(rules, spec)
}

/// Filters name backends too, and each release has new filters, so this looks everywhere.
fn confine_backends(rules: &Rules, value: &mut Value) -> Result<(), Refusal> {
    match value {
        Value::Array(list) => list.iter_mut().try_for_each(|item| confine_backends(rules, item)),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(name, field)| {
            match (name.as_str(), &mut *field) {
                ("backendRefs", Value::Array(backends)) => {
                    backends.iter_mut().try_for_each(|it| confine_backend(rules, it))?
                }
                ("backendRef", backend) => confine_backend(rules, backend)?,
                _ => {}
            }
            confine_backends(rules, field)
        }),
        _ => Ok(()),
    }
}

fn confine_backend(rules: &Rules, backend: &mut Value) -> Result<(), Refusal> {
    let (group, kind) = (text(&backend["group"]), backend["kind"].as_str().unwrap_or("Service"));
    if (group, kind) != ("", "Service") {
        return Err(Refusal(backend_refusal(text(&backend["name"]))));
    }
    let namespace = backend["namespace"].as_str().map(|namespace| rules.tenant.namespace(namespace));
    put(backend, "namespace", namespace.into());
    Ok(())
}

pub fn backend_refusal(name: &str) -> String {
    format!("The backend {name} is not allowed: only a Service can be one")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn copy(spec: Value) -> Option<Result<Value, Refusal>> {
        let mut rules = Rules::example();
        rules.policy.ingress_domains = vec!["acme.org".into()];
        let mut route = json!({"metadata": {"namespace": "edge"}, "spec": {"parentRefs": [{"name": "public"}]}});
        crate::translate::json::overlay(&mut route["spec"], &spec);
        let kind = Kind::discovered(GROUP, "v1", "httproutes", "HTTPRoute");
        Some(
            desired(&rules, kind, &[("edge".into(), "public".into())], &route, None)?.map(|it| it.copy["spec"].clone()),
        )
    }

    #[test]
    fn only_the_allowed_gateway_stays_a_parent() {
        let others = [
            json!({"name": "private"}),
            json!({"name": "public", "namespace": "x"}),
            json!({"name": "public", "kind": "Service", "group": ""}),
        ];
        assert_eq!(copy(json!({"parentRefs": others})), None);
        let all = [&others[..], &[json!({"name": "public", "sectionName": "web"})]].concat();
        let expected = json!({"parentRefs": [{"name": "public", "namespace": "edge", "sectionName": "web"}], "hostnames": ["acme.org", "*.acme.org"]});
        assert_eq!(copy(json!({"parentRefs": all, "useDefaultGateways": "All"})), Some(Ok(expected)));
    }

    #[test]
    fn hosts_and_backends_are_the_tenants_own() {
        for host in ["*.org", "notacme.org", "acme.org.evil"] {
            assert!(copy(json!({"hostnames": ["a.acme.org", host]})).unwrap().is_err(), "{host}");
        }
        let rules = |backend: Value| json!({"rules": [{"backendRefs": [{"name": "a", "filters": [{"requestMirror": {"backendRef": backend}}]}]}]});
        let translated = copy(rules(json!({"namespace": "other--shop"}))).unwrap().unwrap();
        assert_eq!(translated["rules"], rules(json!({"namespace": "acme--other--shop"}))["rules"]);
        assert!(copy(rules(json!({"group": "traefik.io", "kind": "TraefikService"}))).unwrap().is_err());
    }
}
