//! Every right that the syncer uses. The roles in `manifests/` grant these.

use crate::api::kubeconfig::Side;
use crate::api::{self, Cluster, Kind, Resource, Write};
use crate::command::flags::Flags;
use crate::sync::Settings;
use crate::translate::names::{ACCESS_BINDING, TenantName};
use crate::translate::node::EVICTION_GUARD;
use serde_json::json;

/// Verbs, and the resources that they apply to, as `RESOURCE[.GROUP][/SUBRESOURCE]`.
type Rule = (&'static str, &'static str);

const READ: &str = "get list watch";
const MIRROR: &str = "get list watch create update delete";

const TENANT: [Rule; 10] = [
    (READ, "namespaces secrets configmaps endpoints endpointslices.discovery.k8s.io"),
    (READ, "poddisruptionbudgets.policy networkpolicies.networking.k8s.io"),
    ("get list watch update", "services persistentvolumeclaims"),
    ("get list watch delete", "pods"),
    ("get list watch create patch", "events"),
    ("get", "serviceaccounts"),
    ("create", "pods/binding serviceaccounts/token"),
    ("update", "pods/status services/status persistentvolumeclaims/status nodes/status"),
    (MIRROR, "nodes persistentvolumes storageclasses.storage.k8s.io"),
    ("patch", "persistentvolumes"),
];
const SUPER: [Rule; 2] = [(MIRROR, "namespaces"), (READ, "nodes storageclasses.storage.k8s.io")];
const SUPER_NAMESPACE: [Rule; 6] = [
    (MIRROR, "pods secrets configmaps services endpoints persistentvolumeclaims"),
    (MIRROR, "endpointslices.discovery.k8s.io poddisruptionbudgets.policy"),
    ("patch", "secrets"),
    ("get list watch create", "events"),
    ("get create update", "serviceaccounts"),
    ("list", "resourcequotas"),
];
const REVIEW: Kind = Kind(&Resource {
    group: "authorization.k8s.io",
    version: "v1",
    plural: "selfsubjectaccessreviews",
    name: "SelfSubjectAccessReview",
});

/// One verb on one resource.
#[derive(Clone, Debug, Default)]
pub struct Permission {
    pub verb: &'static str,
    pub resource: String,
    /// Empty for all.
    pub namespace: String,
    pub name: String,
    /// What fails without it, if the syncer works otherwise.
    pub only_for: Option<&'static str>,
}

#[derive(Default)]
struct List(Vec<Permission>);

impl List {
    fn add(&mut self, verbs: &'static str, resources: &str, like: &Permission) {
        for resource in resources.split(' ') {
            self.0.extend(verbs.split(' ').map(|verb| Permission { verb, resource: resource.into(), ..like.clone() }));
        }
    }
}

/// What the syncer needs on one side, outside the super namespaces.
pub fn outside(side: Side, flags: &Flags, settings: Option<&Settings>, lease: (&str, &str)) -> Vec<Permission> {
    let (mut list, anywhere) = (List::default(), Permission::default());
    let within = |namespace: &str, name: &str| Permission {
        namespace: namespace.into(),
        name: name.into(),
        ..Permission::default()
    };
    let extra_kinds = settings.map_or(&[][..], |settings| &settings.extra_kinds);
    let rules: &[Rule] = if side == Side::Tenant { &TENANT } else { &SUPER };
    rules.iter().for_each(|(verbs, resources)| list.add(verbs, resources, &anywhere));
    if extra_kinds.iter().any(|extra| extra.kind == Kind::INGRESS) {
        list.add(if side == Side::Tenant { MIRROR } else { READ }, &Kind::INGRESS_CLASS.resource(), &anywhere);
    }
    if side == Side::Tenant {
        list.add("create patch", &Kind::LEASE.resource(), &within("kube-node-lease", ""));
        for extra in extra_kinds {
            list.add(READ, &extra.kind.resource(), &anywhere);
            list.add("update", &(extra.kind.resource() + if extra.has_status { "/status" } else { "" }), &anywhere);
        }
        let guard = Permission { only_for: Some("keeping pods while the syncer is away"), ..Permission::default() };
        for kind in [Kind::ADMISSION_POLICY, Kind::ADMISSION_BINDING] {
            list.add("create", &kind.resource(), &guard);
            list.add("get patch", &kind.resource(), &Permission { name: EVICTION_GUARD.into(), ..guard.clone() });
        }
        let reviews = "tokenreviews.authentication.k8s.io subjectaccessreviews.authorization.k8s.io";
        list.add("create", reviews, &Permission { only_for: Some("logs and exec"), ..anywhere });
        return list.0;
    }
    if flags.operation.leader_elect {
        list.add("create", &Kind::LEASE.resource(), &within(lease.0, ""));
        list.add("get update", &Kind::LEASE.resource(), &within(lease.0, lease.1));
        let watched = Permission { only_for: Some("a quick takeover"), ..within(lease.0, lease.1) };
        list.add("list watch", &Kind::LEASE.resource(), &watched);
    }
    if let Some(role) = &flags.policy.namespace_role {
        list.add("create", &Kind::ROLE_BINDING.resource(), &anywhere);
        list.add("get delete", &Kind::ROLE_BINDING.resource(), &within("", ACCESS_BINDING));
        list.add("bind", "clusterroles.rbac.authorization.k8s.io", &within("", role));
    }
    list.0
}

/// What the syncer needs in each super namespace, asked of this one.
pub fn inside(namespace: &str, settings: Option<&Settings>) -> Vec<Permission> {
    let (mut list, here) = (List::default(), Permission { namespace: namespace.into(), ..Permission::default() });
    SUPER_NAMESPACE.iter().for_each(|(verbs, resources)| list.add(verbs, resources, &here));
    if let Some(settings) = settings {
        settings.extra_kinds.iter().for_each(|extra| list.add(MIRROR, &extra.kind.resource(), &here));
        settings.template.iter().for_each(|(kind, _)| list.add("get create update", &kind.resource(), &here));
    }
    for (verbs, resources, feature) in [
        ("update", "pods/status", "readiness gates"),
        ("update", "pods/resize", "resizing pods"),
        ("update", "pods/ephemeralcontainers", "kubectl debug"),
        ("get", "pods/log", "logs"),
        ("get create", "pods/exec pods/attach pods/portforward", "exec, attach and port-forward"),
    ] {
        list.add(verbs, resources, &Permission { only_for: Some(feature), ..here.clone() });
    }
    list.0
}

/// The right that `manifests/cluster/fence.yaml` asks for on every write of a namespace, if it applies to this user.
pub async fn behind_fence(host: &Cluster, tenant: &TenantName, flags: &Flags) -> Option<Permission> {
    let may = async |verb| {
        let right = Permission { verb, resource: "fences.syncer.internal".into(), ..Permission::default() };
        right.is_granted(host).await.unwrap_or_default()
    };
    (may("obey").await && !may("skip").await).then(|| Permission {
        verb: "use",
        resource: "podsecuritylevels.syncer.internal".into(),
        namespace: format!("syncer-{tenant}"),
        name: flags.policy.pod_security.as_str().into(),
        only_for: None,
    })
}

impl Permission {
    /// Asks the server, which stores nothing for it.
    pub async fn is_granted(&self, cluster: &Cluster) -> Result<bool, api::Error> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((&self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "verb": self.verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": self.namespace, "name": self.name,
        }}});
        let answer = cluster.write(REVIEW, "", "review", Write::Create(&review)).await?;
        Ok(answer.value().is_ok_and(|answer| answer["status"]["allowed"] == true))
    }

    /// The resource, with its name and namespace if it has them.
    pub fn subject(&self) -> String {
        let part = |word: &str, value: &str| if value.is_empty() { String::new() } else { format!(" {word} {value}") };
        format!("{}{}{}", self.resource, part("named", &self.name), part("in", &self.namespace))
    }
}
