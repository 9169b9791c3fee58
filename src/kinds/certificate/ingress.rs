//! The annotations from which cert-manager makes an Ingress's Certificate. The hosts of its `tls` are checked as hosts.

use super::guard::issuer_rule;
use super::issuer;
use super::names::{self, USAGES};
use crate::api::Kind;
use crate::sync::{Caches, Context, Offers, Result};
use crate::translate::guard::{Rule, is_listed, is_under};
use crate::translate::json::{at, fields, object, text};
use crate::translate::{Desired, Refusal, Rules, policy};
use serde_json::{Value, json};

const PREFIX: &str = "cert-manager.io/";
/// Together they are one reference, and without one of them the others would mean another issuer.
const OF_ISSUER: [&str; 4] = ["cluster-issuer", "issuer", "issuer-kind", "issuer-group"];
const OF_HOSTS: [&str; 2] = ["common-name", "alt-names"];
/// These name nobody. Any other is refused, also one that cert-manager adds later.
const HARMLESS: [&str; 6] = [
    "duration",
    "renew-before*",
    "revision-history-limit",
    "private-key-*",
    "secret-template",
    "issue-temporary-certificate",
];

fn keys(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("{PREFIX}{name}")).collect()
}

fn key_refusal(key: &str) -> String {
    format!("The annotation {key} is not allowed: a certificate may only name hosts")
}

/// Takes off the copy of an Ingress what would get it a certificate that is not the tenant's to have, and says so. The
/// Ingress goes on serving: it is no more open without a certificate.
pub async fn screen(cx: &Context, desired: &mut Desired) -> Result {
    let annotations = &desired.copy["metadata"]["annotations"];
    let mut refused = refused_names(&cx.rules, annotations);
    if keys(&OF_ISSUER).iter().any(|key| annotations[key].is_string())
        && let Some(refusal) = issuer::admit(cx, &reference(annotations)).await?
    {
        refused.push((keys(&OF_ISSUER), refusal));
    }
    for (keys, refusal) in refused {
        object(at(&mut desired.copy, "metadata/annotations")).retain(|key, _| !keys.contains(key));
        desired.removed.push(format!("{refusal}. cert-manager does not see that annotation"));
    }
    Ok(())
}

fn refused_names(rules: &Rules, annotations: &Value) -> Vec<(Vec<String>, Refusal)> {
    let refusal = |key: &str, value: &str| {
        let parts = value.split_terminator(',');
        let spec = match key.strip_prefix(PREFIX)? {
            "common-name" => json!({"commonName": value}),
            "alt-names" => json!({"dnsNames": Vec::from_iter(parts)}),
            "usages" => json!({"usages": Vec::from_iter(parts.map(str::trim))}),
            name if OF_ISSUER.contains(&name) || policy::is_listed(keys(&HARMLESS), key) => return None,
            _ => return Some(Refusal(key_refusal(key))),
        };
        names::admit(rules, None, &spec).err()
    };
    fields(annotations).filter_map(|(key, value)| Some((vec![key.clone()], refusal(key, text(value))?))).collect()
}

/// As cert-manager reads it.
fn reference(annotations: &Value) -> Value {
    let [cluster_issuer, issuer, kind, group] = OF_ISSUER.map(|name| annotations.get(format!("{PREFIX}{name}")));
    let kind = kind.cloned().or(cluster_issuer.map(|_| "ClusterIssuer".into()));
    json!({"name": cluster_issuer.or(issuer), "kind": kind, "group": group})
}

/// The guard's rules that go with [`screen`], for the annotations that the operator passes on.
pub fn rules(rules: &Rules, offers: &Offers, caches: &Caches) -> Vec<Rule> {
    let (kinds, is_passed_on) = (&[Kind::INGRESS], is_listed(&rules.policy.annotations, "key"));
    let get = |name: &str| match policy::is_listed(&rules.policy.annotations, &format!("{PREFIX}{name}")) {
        true => format!("o.metadata.?annotations[?'{PREFIX}{name}'].orValue('')"),
        false => "''".into(),
    };
    let known = keys(&[&OF_ISSUER[..], &OF_HOSTS, &HARMLESS, &["usages"]].concat());
    let unknown = format!(
        "o.metadata.?annotations.orValue({{}}).filter(key, key.startsWith('{PREFIX}') && {is_passed_on} && !{})",
        is_listed(&known, "key")
    );
    let is_own = is_under(&rules.policy.ingress_domains, "host.lowerAscii()");
    let hosts = format!("({} + ',' + {}).split(',').filter(host, !{is_own})", get(OF_HOSTS[0]), get(OF_HOSTS[1]));
    let usages = format!("{}.split(',').filter(usage, !(usage.trim() in {}))", get("usages"), json!(USAGES));
    let [cluster_issuer, issuer, kind, group] = OF_ISSUER.map(get);
    let kind = format!("({kind} == '' && {cluster_issuer} != '' ? 'ClusterIssuer' : {kind})");
    let name = format!("({cluster_issuer} == '' ? {issuer} : {cluster_issuer})");
    vec![
        Rule::new(kinds, unknown, key_refusal),
        Rule::new(kinds, hosts, |hosts| names::host_refusal(rules, hosts)),
        Rule::new(kinds, usages, names::usage_refusal),
        issuer_rule(rules, offers, caches, Kind::INGRESS, [kind, group, name]),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_asks_for_no_more_than_a_certificate_could() {
        for (name, value, is_allowed) in [
            ("alt-names", "a.acme.example,b.acme.example", true),
            ("alt-names", "bank.example,a.acme.example", false),
            ("common-name", "a.acme.example", true),
            ("common-name", "a.acme.example,b.acme.example", false),
            ("usages", "server auth, client auth", true),
            ("usages", "cert sign", false),
            ("private-key-size", "4096", true),
            ("ip-sans", "10.96.0.1", false),
            ("subject-organizations", "system:masters", false),
        ] {
            let annotations = json!({format!("{PREFIX}{name}"): value, "other.example/ip-sans": ""});
            assert_eq!(refused_names(&names::tests::rules(), &annotations).is_empty(), is_allowed, "{annotations}");
        }
    }

    #[test]
    fn an_issuer_is_a_cluster_issuer_in_either_spelling() {
        let expected = json!({"name": "ca", "kind": "ClusterIssuer", "group": null});
        assert_eq!(reference(&json!({"cert-manager.io/cluster-issuer": "ca"})), expected);
        assert_eq!(
            reference(&json!({"cert-manager.io/issuer": "ca", "cert-manager.io/issuer-kind": "ClusterIssuer"})),
            expected
        );
    }
}
