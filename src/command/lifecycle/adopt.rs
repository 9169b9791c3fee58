//! `syncer adopt`: records a restored tenant's new UIDs on the copies of the old one's objects.

use super::{Common, copied_kinds, edit, is_in_use, served_elsewhere};
use crate::api::{Kind, Object, Write};
use crate::command::Error;
use crate::command::connect::{self, Clusters};
use crate::command::flags::{self, Connection};
use crate::command::output::say;
use crate::sync::foreign_identity;
use crate::translate::json::{at, put, text};
use crate::translate::marks::{self, IDENTITY, UID};
use crate::translate::pod::{status, update};
use crate::translate::{names, token};
use serde_json::Value;
use std::collections::HashMap;

/// No tenant has this identity, so neither the old one's syncer nor the new one's writes while the copies are mixed.
const HALF_WAY: &str = "(an unfinished adoption)";

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Hand only this kept claim's data to the tenant's new claim of the same name
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = claim_name)]
    claim: Option<(String, String)>,
    #[command(flatten)]
    connection: Connection,
}

/// A copy, and the UID of its new original.
struct Handover {
    kind: Kind,
    copy: Object,
    uid: Box<str>,
}

fn claim_name(text: &str) -> Result<(String, String), &'static str> {
    let names =
        text.split_once('/').filter(|(namespace, name)| flags::namespace(namespace).is_ok() && !name.is_empty());
    names.map(|(namespace, name)| (namespace.into(), name.into())).ok_or("expected NAMESPACE/NAME")
}

pub async fn run(args: &Args) -> Result<(), Error> {
    let clusters = connect::once(&args.connection).await?;
    if let Some(other) = served_elsewhere(&clusters.host, &clusters.name, &clusters.identity).await? {
        return Err(Error::Refused(format!(
            "this cluster has super namespaces under another name than {}, such as {}. Check --tenant-kubeconfig and --tenant-name",
            clusters.name, other.name
        )));
    }
    match &args.claim {
        Some((namespace, name)) => adopt_claim(args, &clusters, namespace, name).await,
        None => adopt_namespaces(args, &clusters).await,
    }
}

async fn adopt_claim(args: &Args, clusters: &Clusters, namespace: &str, name: &str) -> Result<(), Error> {
    let refuse = |problem: &str| Error::Flag { flag: format!("--claim {namespace}/{name}"), problem: problem.into() };
    let super_namespace = clusters.name.namespace(namespace);
    let copy = match clusters.own_namespaces().await?.iter().any(|it| *it.name == super_namespace && is_in_use(it)) {
        true => clusters.host.get(Kind::CLAIM, &super_namespace, name).await?.filter(|copy| !copy.deleting),
        false => None,
    };
    let kept = copy.and_then(|copy| Some((marks::origin(&clusters.name, Kind::CLAIM, &copy)?, copy)));
    let (origin, copy) = kept.ok_or_else(|| refuse("the super cluster keeps no claim of this name"))?;
    let claim = clusters.tenant.get(Kind::CLAIM, namespace, name).await?.filter(|claim| !claim.deleting);
    let claim = claim.ok_or_else(|| refuse("the tenant has no such claim. Create it first"))?;
    if origin.uid == *claim.uid {
        say(format_args!("The claim {namespace}/{name} has its data already."));
        return Ok(());
    }
    say(format_args!("hand the data of {super_namespace}/{name} to the claim {namespace}/{name}"));
    if args.common.is_confirmed() {
        hand_over(clusters, &Handover { kind: Kind::CLAIM, copy, uid: claim.uid }).await?;
        say("Done.");
    }
    Ok(())
}

async fn adopt_namespaces(args: &Args, clusters: &Clusters) -> Result<(), Error> {
    let Clusters { host, name, identity, .. } = clusters;
    let mut namespaces = connect::super_namespaces(host, name).await?;
    namespaces.retain(|namespace| foreign_identity(namespace, identity).is_some());
    if namespaces.is_empty() {
        say(format_args!("No super namespace of tenant {name} belongs to another cluster."));
        return Ok(());
    }
    let (kinds, mut handovers) = (copied_kinds(host, &namespaces).await?, Vec::new());
    for namespace in &namespaces {
        handovers.extend(plan(clusters, namespace, &kinds).await?);
    }
    if !args.common.is_confirmed() {
        return Ok(());
    }
    for namespace in &namespaces {
        edit(host, Kind::NAMESPACE, namespace, |namespace| annotate(namespace, IDENTITY, HALF_WAY)).await?;
    }
    for handover in &handovers {
        hand_over(clusters, handover).await?;
    }
    for namespace in &namespaces {
        edit(host, Kind::NAMESPACE, namespace, |namespace| annotate(namespace, IDENTITY, identity)).await?;
    }
    say(format_args!("Adopted {} namespaces. Start the syncer, or restart it if it runs.", namespaces.len()));
    Ok(())
}

/// Matches the copies in one super namespace with the restored objects, and says what becomes of each.
async fn plan(clusters: &Clusters, namespace: &Object, kinds: &[Kind]) -> Result<Vec<Handover>, Error> {
    let Clusters { tenant, host, name, .. } = clusters;
    say(format_args!("adopt namespace {}", namespace.name));
    let home = marks::origin(name, Kind::NAMESPACE, namespace).unwrap_or_default().name;
    let (mut handovers, selector) = (Vec::new(), marks::selector(name));
    for &kind in kinds.iter().filter(|_| is_in_use(namespace)) {
        let copies = host.list(kind, &namespace.name, &[("labelSelector", &selector)]).await?;
        let originals = if copies.is_empty() { Vec::new() } else { tenant.list(kind, &home, &[]).await? };
        let originals: HashMap<&str, &Object> = originals.iter().map(|original| (&*original.name, original)).collect();
        for copy in copies.into_iter().filter(|copy| !copy.deleting) {
            let Some(origin) = marks::origin(name, kind, &copy) else { continue };
            let original = originals.get(origin.name.as_str()).filter(|original| !original.deleting);
            let matched =
                original.ok_or("the tenant has none of this name").and_then(|original| match kind == Kind::POD {
                    true => same_pod(&original.value().unwrap_or_default(), &copy.value().unwrap_or_default())
                        .map(|()| original),
                    false => Ok(original),
                });
            match matched {
                Ok(original) => {
                    say(format_args!("  hand over {kind} {}", origin.name));
                    handovers.push(Handover { kind, copy, uid: original.uid.clone() });
                }
                Err(why) if kind == Kind::CLAIM => {
                    say(format_args!("  keep {kind} {} for --claim: {why}", origin.name))
                }
                Err(why) => say(format_args!("  let the syncer DELETE {kind} {}: {why}", origin.name)),
            }
        }
    }
    if tenant.get(Kind::NAMESPACE, "", &home).await?.is_none() {
        say("  let the syncer DELETE this namespace, unless it has claims: the tenant has none of this name");
    }
    Ok(handovers)
}

/// Whether the running copy can pass for the restored pod's.
fn same_pod(pod: &Value, copy: &Value) -> Result<(), &'static str> {
    let node = text(&pod["spec"]["nodeName"]);
    match () {
        () if !node.is_empty() && node != text(&copy["spec"]["nodeName"]) => Err("the restored pod is on another node"),
        () if status::is_finished(pod) && !status::is_finished(copy) => Err("the restored pod has finished"),
        () if !update::has_same_images(copy, pod) => Err("the restored pod has other containers or images"),
        () => Ok(()),
    }
}

async fn hand_over(clusters: &Clusters, Handover { kind, copy, uid }: &Handover) -> Result<(), Error> {
    // Its tokens are bound to the old pod. The Secret keeps its name, which the running pod mounts.
    if let Some(first_uid) = copy.value().ok().as_ref().and_then(token::mounted_uid).filter(|_| *kind == Kind::POD) {
        let (secret, patch) = (names::token_secret(first_uid), token::all_due());
        match clusters.host.write(Kind::SECRET, &copy.namespace, &secret, Write::Patch(&patch)).await {
            Err(error) if !error.is_not_found(&secret) => return Err(error.into()),
            _ => {}
        }
    }
    edit(&clusters.host, *kind, copy, |copy| annotate(copy, UID, uid)).await
}

fn annotate(object: &mut Value, key: &str, value: &str) {
    put(at(object, "metadata/annotations"), key, value.into());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::{Rules, pod};
    use serde_json::json;

    #[test]
    fn a_pod_matches_only_the_copy_that_it_would_have_got() {
        let pod = |image: &str, node: &str, phase: &str| {
            let spec = json!({"containers": [{"name": "app", "image": image}], "nodeName": node});
            json!({"metadata": {"name": "p"}, "spec": spec, "status": {"phase": phase}})
        };
        let mut copy = pod::wish(&Rules::example(), &pod("one", "", ""), pod::Surroundings::default()).copy;
        copy["spec"]["nodeName"] = "a".into();
        copy["spec"]["containers"][0]["image"] = "a-webhooks-mirror/one".into();
        let restored =
            [("one", "", ""), ("one", "a", "Running"), ("two", "", ""), ("one", "b", ""), ("one", "a", "Failed")];
        let matches = restored.map(|(image, node, phase)| same_pod(&pod(image, node, phase), &copy).is_ok());
        assert_eq!(matches, [true, true, false, false, false]);
    }
}
