//! `syncer adopt` and `syncer cleanup`: the two changes that only an operator can decide on.

pub mod adopt;
pub mod cleanup;

use super::Error;
use super::output::say;
use crate::api::{Cluster, Kind, Object, Write};
use crate::sync::BUILT_IN_KINDS;
use crate::translate::marks::{self, Marks};
use crate::translate::names::TenantName;
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Debug, clap::Args)]
pub struct Common {
    /// Do it; without this, only list what would be done
    #[arg(long)]
    yes: bool,
}

impl Common {
    /// Whether to go on after the list.
    fn is_confirmed(&self) -> bool {
        if !self.yes {
            say("Nothing was changed. Add --yes to do this.");
        }
        self.yes
    }
}

/// The kinds that may have copies in these super namespaces, pods first.
async fn copied_kinds(host: &Cluster, namespaces: &[Object]) -> Result<Vec<Kind>, Error> {
    let recorded = Vec::from_iter(namespaces.iter().map(|namespace| Marks::of(namespace).annotations.extra_kinds));
    let mut kinds = Vec::from(BUILT_IN_KINDS);
    for name in BTreeSet::from_iter(recorded.iter().flat_map(|names| names.split_terminator(','))) {
        // The copies of a kind that has been uninstalled went with it.
        kinds.extend(host.find_resource(name).await?.map(|offered| offered.kind));
    }
    Ok(kinds)
}

/// Whether a super namespace may hold copies. Only then does the syncer have rights in it.
fn is_in_use(namespace: &Object) -> bool {
    !namespace.deleting && !Marks::of(namespace).annotations.ready.is_empty()
}

/// A super namespace of another tenant name that belongs to this very cluster: the sign of a mixed-up kubeconfig.
async fn served_elsewhere(host: &Cluster, name: &TenantName, identity: &str) -> Result<Option<Object>, Error> {
    let selector = format!("{0},{0}!={name}", marks::TENANT);
    let others = host.list(Kind::NAMESPACE, "", &[("labelSelector", &selector)]).await?;
    Ok(others.into_iter().find(|other| !other.deleting && Marks::of(other).annotations.identity == identity))
}

/// Edits this object and no other of its name, however often others write to it. One that has gone needs no edit.
async fn edit(cluster: &Cluster, kind: Kind, object: &Object, change: impl Fn(&mut Value)) -> Result<(), Error> {
    loop {
        let live = cluster.get(kind, &object.namespace, &object.name).await?;
        let Some(live) = live.filter(|live| live.uid == object.uid) else { return Ok(()) };
        let mut value = live.value().map_err(|_| Error::Refused(format!("cannot read {kind} {}", object.name)))?;
        change(&mut value);
        match cluster.write(kind, &object.namespace, &object.name, Write::Replace(&value)).await {
            Err(error) if error.code() == Some(409) => {}
            other => return Ok(other.map(drop)?),
        }
    }
}
