//! Annotations that limit who reaches a load balancer or an Ingress. Going without one would widen access.
//!
//! Every cloud and controller has its own spelling, so they are known by their words. A wrong guess withholds
//! something and says so, and a missed one exposes it: the lists err toward the first.

use super::{Policy, is_listed};
use crate::translate::json::{at, fields, object, text};
use crate::translate::{marks, sent};
use serde_json::Value;

/// In the key of an annotation that is addressed to a load balancer.
const BALANCERS: &[&str] = &[
    "load-balancer",
    "loadbalancer",
    "lb",
    "elb",
    "metallb",
    "service-beta-kubernetes-io",
    "service-kubernetes-io",
    "oraclecloud-com",
];
/// In the key of one that is addressed to an ingress controller.
const CONTROLLERS: &[&str] = &["ingress", "nginx", "haproxy", "traefik", "konghq", "apisix", "skipper"];
/// In a key, or as a whole value.
const NOT_PUBLIC: &[&str] = &["internal", "private", "intranet", "inner", "disable-public"];
const FILTERS: &[&str] = &[
    "source-range",
    "source-ranges",
    "inbound-cidrs",
    "allowed",
    "allowlist",
    "allow-list",
    "allow-rules",
    "whitelist",
    "deny",
    "denylist",
    "blacklist",
    "blocklist",
    "acl",
    "firewall",
    "security-group",
    "security-groups",
    "access-control",
];
const CHECKS: &[&str] = &["auth", "authentication", "oauth", "oauth2", "oidc", "jwt", "mtls", "waf", "modsecurity"];
/// These name objects of a controller's, which are its only way to limit access.
const ATTACHMENTS: &[&str] =
    &["middlewares", "entrypoints", "tls-options", "plugins", "plugin-config", "policies", "filter"];
/// In a snippet of a controller's own configuration.
const DIRECTIVES: &[&str] = &["deny", "auth", "internal", "verify-client", "401", "403"];
const SWITCHED_OFF: &[&str] = &["", "false", "off", "no", "none"];

/// Text as lower-case words, each between hyphens.
struct Words(String);

impl Words {
    fn of(text: &str) -> Self {
        Self(format!("-{}-", text.trim().to_lowercase().replace(|c: char| !c.is_alphanumeric(), "-")))
    }

    fn has(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.0.contains(&format!("-{phrase}-")))
    }

    fn is(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.0 == format!("-{phrase}-"))
    }
}

/// What an annotation may limit the access to.
#[derive(Clone, Copy)]
pub enum Entrance {
    LoadBalancer,
    Ingress,
}

impl Entrance {
    /// The keys of the annotations that limit access to this object.
    pub fn limits(self, object: &Value) -> Vec<String> {
        let annotations = marks::unmarked(&object["metadata"]["annotations"]);
        let asks_for_internet = annotations.values().any(|value| value == "internet-facing");
        let is_limit = |key: &str, value: &str| {
            // It chooses the AWS controller whose load balancers are internal unless told otherwise.
            let is_internal_by_default =
                key.ends_with("/aws-load-balancer-type") && matches!(value, "external" | "nlb-ip");
            is_internal_by_default && !asks_for_internet || self.is_limited_by(&Words::of(key), &Words::of(value))
        };
        annotations.iter().filter(|(key, value)| is_limit(key, text(value))).map(|(key, _)| key.clone()).collect()
    }

    fn is_limited_by(self, key: &Words, value: &Words) -> bool {
        let is_private = key.has(NOT_PUBLIC) && !key.has(&["allow-global-access"])
            || value.is(NOT_PUBLIC)
            || key.has(&["pool", "autocreate"]) && value.has(NOT_PUBLIC);
        let limits = match self {
            Self::LoadBalancer => key.has(BALANCERS) && (is_private || key.has(FILTERS)),
            Self::Ingress => {
                let steers =
                    is_private || key.has(ATTACHMENTS) || key.has(&["snippet", "snippets"]) && value.has(DIRECTIVES);
                key.has(FILTERS) || key.has(CHECKS) || steers && (key.has(CONTROLLERS) || key.has(BALANCERS))
            }
        };
        limits && !value.is(SWITCHED_OFF)
    }

    /// The keys of the limits on `object` that the operator has not allowed.
    pub fn withheld(self, policy: &Policy, object: &Value) -> Vec<String> {
        self.limits(object).into_iter().filter(|key| !is_listed(&policy.annotations, key)).collect()
    }

    /// Adds to `desired` the limits that it would take off the `live` copy.
    pub fn keep_limits(self, live: &Value, desired: &mut Value) {
        let (next, limits) = (sent::merge_metadata(live, desired), self.limits(live));
        let lost = fields(&live["metadata"]["annotations"])
            .filter(|(key, _)| limits.contains(key) && next["metadata"]["annotations"][key].is_null());
        object(at(desired, "metadata/annotations")).extend(lost.map(|(key, value)| (key.clone(), value.clone())));
    }
}

/// Those of the `withheld` limits that `copy` does not have as the original does.
pub fn missing<'a>(withheld: &'a [String], original: &Value, copy: &Value) -> Vec<&'a str> {
    let differs = |key: &&str| original["metadata"]["annotations"][key] != copy["metadata"]["annotations"][key];
    withheld.iter().map(String::as_str).filter(differs).collect()
}

/// The start of a sentence about withheld limits.
pub fn not_allowed(keys: &[impl AsRef<str>]) -> String {
    let keys = Vec::from_iter(keys.iter().map(AsRef::as_ref)).join(", ");
    format!("The annotation {keys} may limit access, and the operator has not allowed it (--allow-annotation)")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Each line is `KEY=VALUE`, after `+` for a limit and `-` for none.
    fn check(entrance: Entrance, lines: &str) {
        for line in lines.trim().lines().map(str::trim) {
            let (key, value) = line[2..].split_once('=').unwrap();
            let limits = entrance.limits(&json!({"metadata": {"annotations": {key: value}}}));
            assert_eq!(!limits.is_empty(), line.starts_with('+'), "{line}");
        }
    }

    #[test]
    fn a_load_balancers_limits_are_known_in_each_clouds_spelling() {
        let lines = r#"
            + service.beta.kubernetes.io/aws-load-balancer-internal=0.0.0.0/0
            + service.beta.kubernetes.io/aws-load-balancer-scheme=internal
            + service.beta.kubernetes.io/aws-load-balancer-security-groups=sg-1
            + service.beta.kubernetes.io/aws-load-balancer-type=external
            + service.beta.kubernetes.io/azure-load-balancer-internal=true
            + service.beta.kubernetes.io/azure-allowed-service-tags=AzureCloud
            + networking.gke.io/load-balancer-type=Internal
            + cloud.google.com/load-balancer-type=Internal
            + service.beta.kubernetes.io/openstack-internal-load-balancer=true
            + service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type=private
            + service.beta.kubernetes.io/cce-load-balancer-internal-vpc=true
            + service.kubernetes.io/qcloud-loadbalancer-internal-subnetid=subnet-1
            + service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type=intranet
            + service.beta.kubernetes.io/oci-load-balancer-internal=true
            + oci-network-load-balancer.oraclecloud.com/internal=true
            + load-balancer.hetzner.cloud/disable-public-network=true
            + service.beta.kubernetes.io/do-loadbalancer-network=INTERNAL
            + service.beta.kubernetes.io/do-loadbalancer-deny-rules=ip:192.0.2.1
            + service.beta.kubernetes.io/linode-loadbalancer-firewall-acl={}
            + kubernetes.io/elb.autocreate={"type":"inner"}
            + metallb.io/address-pool=private-pool
            - service.beta.kubernetes.io/azure-load-balancer-internal=false
            - service.beta.kubernetes.io/aws-load-balancer-scheme=internet-facing
            - service.beta.kubernetes.io/aws-load-balancer-type=nlb
            - service.beta.kubernetes.io/aws-load-balancer-healthcheck-path=/internal/health
            - networking.gke.io/internal-load-balancer-allow-global-access=true
            - metallb.io/allow-shared-ip=web
            - external-dns.alpha.kubernetes.io/internal-hostname=web.example
            - example.com/audience=internal
            - prometheus.io/scrape=true
        "#;
        check(Entrance::LoadBalancer, lines);
    }

    #[test]
    fn an_ingresss_limits_are_known_in_each_controllers_spelling() {
        let lines = "
            + nginx.ingress.kubernetes.io/whitelist-source-range=10.0.0.0/8
            + nginx.ingress.kubernetes.io/denylist-source-range=10.0.0.0/8
            + nginx.ingress.kubernetes.io/auth-url=https://login.example
            + nginx.ingress.kubernetes.io/auth-tls-secret=shop/ca
            + nginx.ingress.kubernetes.io/server-snippet=location /admin { deny all; }
            + nginx.org/basic-auth-secret=users
            + haproxy.org/allow-list=10.0.0.0/8
            + traefik.ingress.kubernetes.io/router.middlewares=shop-login@kubernetescrd
            + konghq.com/plugins=keys
            + alb.ingress.kubernetes.io/scheme=internal
            + alb.ingress.kubernetes.io/inbound-cidrs=10.0.0.0/8
            + appgw.ingress.kubernetes.io/use-private-ip=true
            - nginx.ingress.kubernetes.io/enable-global-auth=false
            - nginx.ingress.kubernetes.io/rewrite-target=/internal
            - nginx.ingress.kubernetes.io/configuration-snippet=expires 1h;
            - cert-manager.io/cluster-issuer=internal
            - cert-manager.io/private-key-size=4096
            - example.com/author=me
        ";
        check(Entrance::Ingress, lines);
    }
}
