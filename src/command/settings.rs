//! From flags to what the syncer works by.

use super::connect::Clusters;
use super::flags::Flags;
use super::{Error, access, advertise, kinds, template};
use crate::api::Kind;
use crate::sync::Settings;
use crate::translate::Rules;
use crate::translate::policy::Policy;

pub async fn resolve(flags: &Flags, clusters: &Clusters) -> Result<(Rules, Settings), Error> {
    let Flags { syncing, network, policy, .. } = flags;
    let extra_kinds = kinds::resolve(&clusters.host, &syncing.sync).await?;
    if extra_kinds.iter().any(|extra| extra.kind == Kind::INGRESS) && policy.ingress_domain.is_empty() {
        let problem = "a tenant could claim any host. Name the tenant's own with --ingress-domain".into();
        return Err(Error::Flag { flag: "--sync ingresses".into(), problem });
    }
    let advertised = advertise::address(network, &clusters.host).await?;
    let rules = Rules {
        tenant: clusters.name.clone(),
        identity: clusters.identity.clone(),
        policy: Policy {
            pod_security: policy.pod_security,
            priority_class: policy.priority_class.clone(),
            tolerations: policy.allow_toleration.clone(),
            volumes: policy.allow_volume.clone(),
            endpoint_cidrs: policy.allow_endpoint_cidr.clone(),
            annotations: policy.allow_annotation.clone(),
            node_selector: policy.node_selector.iter().cloned().collect(),
            ingress_domains: policy.ingress_domain.clone(),
        },
        cluster_domain: network.cluster_domain.clone(),
        cluster_dns: network.cluster_dns.or(advertised),
        api_address: network.tenant_api_address.clone(),
        kubelet_address: advertised.map(|address| (address, network.kubelet_port)),
        cordon_mirrors: syncing.cordon_mirrors,
        helper_image: syncing.helper_image.clone(),
    };
    let settings = Settings {
        copy: syncing.copy,
        dependency_timeout: syncing.dependency_timeout,
        mirror_idle_timeout: syncing.mirror_idle_timeout,
        max_namespaces: policy.max_namespaces,
        extra_kinds,
        access_binding: access::binding(&clusters.host, policy.namespace_role.as_deref()).await?,
        template: template::load(&clusters.host, &rules, policy.namespace_template.as_deref()).await?,
    };
    Ok((rules, settings))
}
