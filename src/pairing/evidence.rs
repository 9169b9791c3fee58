//! Reads what both clusters say about a pairing. It writes nothing, so every command can ask.

use crate::api::{Cluster, Error, Kind, Object};
use crate::translate::json::text;
use crate::translate::marks::{self, CLUSTER_IP, Marks, TENANT};
use crate::translate::names::{self, TenantName};
use crate::translate::pairing::{self, Evidence, Mismatch, Pairing, Record, Roles};
use crate::translate::status::has_started;
use serde_json::Value;
use std::collections::BTreeSet;

/// The namespace and name of the Service that holds the record.
pub const RECORD_SERVICE: (&str, &str) = ("default", "kubernetes");
/// How many objects of a kind are looked at. The supposed tenant may be a large real cluster.
const SAMPLE: &str = "50";

/// The tenant's Service that holds the record. Its API server puts it back within seconds if it is deleted.
pub async fn record_service(tenant: &Cluster) -> Result<Option<Object>, Error> {
    tenant.get(Kind::SERVICE, RECORD_SERVICE.0, RECORD_SERVICE.1).await
}

pub async fn read_record(tenant: &Cluster) -> Result<Option<Record>, Error> {
    Ok(record_service(tenant).await?.as_ref().and_then(Record::on))
}

/// The super namespaces of a tenant name, whatever identity they record.
pub async fn super_namespaces(super_: &Cluster, name: &TenantName) -> Result<Vec<Object>, Error> {
    let mut namespaces = super_.list(Kind::NAMESPACE, "", &[("labelSelector", &marks::selector(name))]).await?;
    namespaces.retain(|namespace| marks::origin(name, Kind::NAMESPACE, namespace).is_some());
    Ok(namespaces)
}

/// The names under which the super cluster has namespaces, among those that `selector` selects, for this identity.
pub async fn served_names(super_: &Cluster, selector: &str, identity: &str) -> Result<Vec<TenantName>, Error> {
    let namespaces = super_.list(Kind::NAMESPACE, "", &[("labelSelector", selector)]).await?;
    let marks = namespaces.iter().filter(|namespace| !namespace.deleting).map(Marks::of);
    let mut names: Vec<TenantName> =
        marks.filter(|marks| marks.annotations.identity == identity).filter_map(|marks| marks.tenant()).collect();
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Ok(names)
}

/// The name of a tenant that was given none.
pub async fn default_name(tenant: &Cluster, super_: &Cluster, identity: &str) -> Result<TenantName, Error> {
    let record = read_record(tenant).await?;
    let selector = record.as_ref().map_or_else(|| TENANT.into(), |record| marks::selector(&record.name));
    Ok(pairing::default_name(identity, record.as_ref(), &served_names(super_, &selector, identity).await?))
}

/// The pairing's super namespaces, if both clusters bear it out.
pub async fn examine(
    pairing: &Pairing,
    tenant: &Cluster,
    super_: &Cluster,
) -> Result<Result<Vec<Object>, Mismatch>, Error> {
    let (service, namespaces) = tokio::try_join!(record_service(tenant), super_namespaces(super_, &pairing.name))?;
    let record = service.as_ref().and_then(Record::on);
    let mut finding = record.as_ref().map_or(Ok(()), |record| pairing.check_record(record));
    for namespace in &namespaces {
        finding = finding.and_then(|()| pairing.check_namespace(&Marks::of(namespace).annotations.identity));
    }
    if record.is_none() && finding.is_ok() {
        finding = pairing.check_evidence(&gather(pairing, tenant, super_, service.as_ref(), &namespaces).await?);
    }
    Ok(finding.map(|()| namespaces))
}

async fn gather(
    pairing: &Pairing,
    tenant: &Cluster,
    super_: &Cluster,
    service: Option<&Object>,
    namespaces: &[Object],
) -> Result<Evidence, Error> {
    let (mirrors, stand_ins) = (marked(tenant, Kind::NODE).await?, marked(tenant, Kind::VOLUME).await?);
    let workload_names: BTreeSet<String> = names_on(mirrors.iter().chain(&stand_ins)).collect();
    if !namespaces.is_empty() {
        let lacks_all_copies = lacks_all_copies(pairing, tenant, super_, &mirrors, &stand_ins, namespaces).await?;
        return Ok(Evidence { has_namespaces: true, workload_names, lacks_all_copies, ..Evidence::default() });
    }
    let (classes, events) = (marked(tenant, Kind::STORAGE_CLASS).await?, marked(tenant, Kind::EVENT).await?);
    let real_nodes = sample(tenant, Kind::NODE, "labelSelector", &format!("!{TENANT}")).await?;
    let started_pods = sample(tenant, Kind::POD, "fieldSelector", "status.phase!=Pending").await?;
    let other_names = served_names(super_, TENANT, &pairing.tenant_identity).await?;
    Ok(Evidence {
        other_names: other_names.iter().map(TenantName::to_string).collect(),
        marked_names: names_on(classes.iter().chain(&events)).chain(workload_names).collect(),
        was_copied: service.is_some_and(|it| it.metadata::<Value>()["annotations"][CLUSTER_IP].is_string()),
        real_node: real_nodes.iter().find(|node| has_kubelet(node)).map(|node| node.name.to_string()),
        started_pod: started_pods.first().map(|pod| format!("{}/{}", pod.namespace, pod.name)),
        roles: roles(tenant, super_).await?,
        ..Evidence::default()
    })
}

pub async fn roles(tenant: &Cluster, super_: &Cluster) -> Result<Roles, Error> {
    let is_super_namespace = |namespace: &Object| !Marks::of(namespace).annotations.identity.is_empty();
    let super_has_record = match read_record(super_).await {
        // The shipped roles do not reach that far, and no tenant has them.
        Err(error) if error.is_unauthorized() => false,
        other => other?.is_some(),
    };
    Ok(Roles {
        tenant_is_super: marked(tenant, Kind::NAMESPACE).await?.iter().any(is_super_namespace),
        super_is_tenant: super_has_record || !marked(super_, Kind::NODE).await?.is_empty(),
    })
}

async fn marked(cluster: &Cluster, kind: Kind) -> Result<Vec<Object>, Error> {
    sample(cluster, kind, "labelSelector", TENANT).await
}

fn has_kubelet(node: &Object) -> bool {
    node.value().is_ok_and(|node| !text(&node["status"]["nodeInfo"]["kubeletVersion"]).is_empty())
}

async fn sample(cluster: &Cluster, kind: Kind, parameter: &str, selector: &str) -> Result<Vec<Object>, Error> {
    Ok(cluster.page(kind, "", &[(parameter, selector), ("limit", SAMPLE)]).await?.items)
}

fn names_on<'a>(objects: impl Iterator<Item = &'a Object>) -> impl Iterator<Item = String> {
    objects.filter_map(|object| Some(Marks::of(object).tenant()?.to_string()))
}

async fn lacks_all_copies(
    pairing: &Pairing,
    tenant: &Cluster,
    super_: &Cluster,
    mirrors: &[Object],
    stand_ins: &[Object],
    namespaces: &[Object],
) -> Result<bool, Error> {
    let (name, is_in) = (&pairing.name, |all: &[Object], name: &Value| all.iter().any(|it| *it.name == *text(name)));
    let mut pods =
        sample(tenant, Kind::POD, "fieldSelector", "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
            .await?;
    pods.retain(|pod| {
        !pod.deleting && pod.value().is_ok_and(|pod| has_started(&pod) && is_in(mirrors, &pod["spec"]["nodeName"]))
    });
    for pod in &pods {
        // Its tokens stay if the copy is evicted while no syncer runs.
        let tokens = names::token_secret(&pod.uid);
        if has_copy(name, super_, namespaces, Kind::POD, pod).await?
            || look_up(name, super_, namespaces, Kind::SECRET, &pod.namespace, &tokens).await?.is_some()
        {
            return Ok(false);
        }
    }
    let mut claims = sample(tenant, Kind::CLAIM, "fieldSelector", "").await?;
    claims.retain(|claim| {
        !claim.deleting && claim.value().is_ok_and(|claim| is_in(stand_ins, &claim["spec"]["volumeName"]))
    });
    for claim in &claims {
        if has_copy(name, super_, namespaces, Kind::CLAIM, claim).await? {
            return Ok(false);
        }
    }
    Ok(!pods.is_empty() || !claims.is_empty())
}

/// Whether one of these super namespaces holds the copy of this very pod or claim.
pub async fn has_copy(
    name: &TenantName,
    super_: &Cluster,
    namespaces: &[Object],
    kind: Kind,
    original: &Object,
) -> Result<bool, Error> {
    let copy = look_up(name, super_, namespaces, kind, &original.namespace, &original.name).await?;
    Ok(copy.and_then(|copy| marks::origin(name, kind, &copy)).is_some_and(|origin| origin.uid == *original.uid))
}

/// Reads from the super namespace of `namespace`, if that is among `namespaces` and may be read.
async fn look_up(
    tenant: &TenantName,
    super_: &Cluster,
    namespaces: &[Object],
    kind: Kind,
    namespace: &str,
    name: &str,
) -> Result<Option<Object>, Error> {
    let place = tenant.namespace(namespace);
    match namespaces.iter().any(|namespace| *namespace.name == place && marks::is_in_use(namespace)) {
        true => super_.get(kind, &place, name).await,
        false => Ok(None),
    }
}
