//! What a Certificate may ask an issuer to vouch for.

use crate::translate::json::{fields, is_blank, items, text};
use crate::translate::names::OWN_PREFIX;
use crate::translate::policy::is_under;
use crate::translate::{Refusal, Rules};
use serde_json::Value;

/// The fields of `spec` that are checked, or that name nobody. Any other is refused, also one that cert-manager adds later.
pub const FIELDS: [&str; 16] = [
    "additionalOutputFormats",
    "commonName",
    "dnsNames",
    "duration",
    "encodeUsagesInRequest",
    "issuerRef",
    "keystores",
    "privateKey",
    "renewBefore",
    "renewBeforePercentage",
    "renewal",
    "revisionHistoryLimit",
    "secretName",
    "secretTemplate",
    "signatureAlgorithm",
    "usages",
];
/// Those of TLS. With any other, a key could sign certificates, code or the issuer's revocations.
pub const USAGES: [&str; 8] = [
    "client auth",
    "content commitment",
    "data encipherment",
    "digital signature",
    "key agreement",
    "key encipherment",
    "server auth",
    "signing",
];
/// Every super cluster has these, so a Service name in them is the platform's.
pub const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Whose the names of a certificate are.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Ord, Eq)]
pub enum Ownership {
    Certain,
    /// Some are under `<namespace>.svc`, which the super cluster gives to its own namespace of that name, if it has one.
    UnlessNamespaceIsTaken,
}

pub fn field_refusal(field: &str) -> String {
    format!(
        "spec.{field} is not allowed: a certificate may only name hosts, in dnsNames and commonName, and may not be a CA"
    )
}

pub fn usage_refusal(usage: &str) -> String {
    format!("The usage {usage} is not allowed: a certificate may only be for TLS")
}

pub fn secret_refusal(name: &str) -> String {
    format!("The secretName {name} is reserved. Choose another")
}

pub fn host_refusal(rules: &Rules, host: &str) -> String {
    let domains = &rules.policy.ingress_domains;
    let domains = if domains.is_empty() { "a domain of this cluster's".into() } else { domains.join(" or ") };
    format!(
        "The name {host} is not allowed: a certificate's names must be under {domains} (--ingress-domain), or under \
         NAMESPACE.svc of a Certificate's own namespace, if the super cluster has no namespace of that name"
    )
}

/// Admits the `spec` of a Certificate in this namespace of the tenant's. Without one, it may have no Service names.
pub fn admit(rules: &Rules, namespace: Option<&str>, spec: &Value) -> Result<Ownership, Refusal> {
    if let Some((field, _)) = fields(spec).find(|(field, value)| !FIELDS.contains(&field.as_str()) && !is_blank(value))
    {
        return Err(Refusal(field_refusal(field)));
    }
    if let Some(usage) = list(&spec["usages"]).iter().map(text).find(|usage| !USAGES.contains(usage)) {
        return Err(Refusal(usage_refusal(usage)));
    }
    // cert-manager would write over a pod's tokens.
    if text(&spec["secretName"]).starts_with(OWN_PREFIX) {
        return Err(Refusal(secret_refusal(text(&spec["secretName"]))));
    }
    let mut hosts = list(&spec["dnsNames"]).iter().chain(list(&spec["commonName"])).map(text);
    hosts.try_fold(Ownership::Certain, |all, host| {
        let ownership = ownership(rules, namespace, &host.to_ascii_lowercase());
        Ok(all.max(ownership.ok_or_else(|| Refusal(host_refusal(rules, host)))?))
    })
}

/// The tenant's own definition may let a field have any shape, and none may pass unread.
fn list(value: &Value) -> &[Value] {
    if value.is_array() || is_blank(value) { items(value) } else { std::slice::from_ref(value) }
}

fn ownership(rules: &Rules, namespace: Option<&str>, host: &str) -> Option<Ownership> {
    // A common name is free text, and its readers split it in ways of their own.
    let is_label = |it: &str| !it.is_empty() && it.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
    let names_services_of = |namespace: &str| {
        let zone = format!("{namespace}.svc");
        is_under(host, &zone) || is_under(host, &format!("{zone}.{}", rules.cluster_domain))
    };
    match namespace {
        _ if !host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label) => None,
        _ if rules.policy.admit_host(host).is_ok() => Some(Ownership::Certain),
        Some(namespace) if names_services_of(&format!("{}--{namespace}", rules.tenant)) => Some(Ownership::Certain),
        // With `--`, it may yet become another tenant's super namespace.
        Some(namespace) if namespace.contains("--") || SYSTEM_NAMESPACES.contains(&namespace) => None,
        Some(namespace) => names_services_of(namespace).then_some(Ownership::UnlessNamespaceIsTaken),
        None => None,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use serde_json::json;

    pub fn rules() -> Rules {
        let mut rules = Rules::example();
        rules.policy.ingress_domains = vec!["acme.example".into()];
        rules
    }

    #[test]
    fn a_name_is_under_the_tenants_domain_or_is_one_of_its_services() {
        let (certain, unless_taken) = (Some(Ownership::Certain), Some(Ownership::UnlessNamespaceIsTaken));
        for (namespace, host, expected) in [
            ("shop", "acme.example", certain),
            ("shop", "*.Acme.example", certain),
            ("shop", "db.shop.svc", unless_taken),
            ("shop", "*.db.shop.svc.cluster.local", unless_taken),
            ("default", "db.acme--default.svc", certain),
            ("shop", "notacme.example", None),
            ("shop", "*.example", None),
            ("shop", "bank.example\0.acme.example", None),
            ("shop", "system:node:n.acme.example", None),
            ("shop", "db", None),
            ("shop", "db.shop", None),
            ("shop", "db.shop.svc.example", None),
            ("shop", "db.bank.svc", None),
            ("shop", "*.*.svc", None),
            ("default", "kubernetes.default.svc", None),
            ("other--shop", "db.other--shop.svc", None),
        ] {
            for spec in
                [json!({"dnsNames": ["acme.example", host]}), json!({"commonName": host}), json!({"dnsNames": host})]
            {
                assert_eq!(admit(&rules(), Some(namespace), &spec).ok(), expected, "{spec}");
            }
        }
    }

    #[test]
    fn nothing_but_hosts_is_vouched_for() {
        let harmless =
            json!({"isCA": false, "uris": [], "duration": "1h", "usages": ["server auth"], "commonName": ""});
        assert_eq!(admit(&rules(), Some("shop"), &harmless), Ok(Ownership::Certain));
        for spec in [
            json!({"literalSubject": "CN=bank.example"}),
            json!({"subject": {"organizations": ["system:masters"]}}),
            json!({"ipAddresses": ["10.96.0.1"]}),
            json!({"uris": ["spiffe://cluster.local/ns/bank/sa/db"]}),
            json!({"emailAddresses": ["root@bank.example"]}),
            json!({"otherNames": [{"oid": "1.3.6.1.4.1.311.20.2.3", "utf8Value": "root"}]}),
            json!({"isCA": true}),
            json!({"nextYearsNames": ["bank.example"]}),
            json!({"dnsNames": [{"name": "bank.example"}]}),
            json!({"usages": ["server auth", "cert sign"]}),
            json!({"secretName": "syncer.internal.token.u"}),
        ] {
            assert!(admit(&rules(), Some("shop"), &spec).is_err(), "{spec}");
        }
    }
}
