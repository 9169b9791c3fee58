//! `syncer check`: would a syncer with these flags work? It only reads.

mod permissions;
mod surroundings;

use super::connect::{self, Clusters};
use super::flags::Flags;
use super::output::{Output, say};
use super::{Error, kubelet, settings};
use crate::api::kubeconfig::Side;
use crate::api::{Cluster, Gate};
use crate::election::lease_name;
use crate::sync::Settings;
use crate::translate::marks::Marks;
use futures::{StreamExt, TryStreamExt};
use permissions::Permission;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

const REVIEWS_AT_ONCE: usize = 16;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Default, Serialize)]
struct Report {
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// It could not be found out.
    Unknown,
    Warning,
    /// The syncer would not work.
    Failure,
}

impl Report {
    fn add(&mut self, check: &'static str, level: Level, message: impl ToString) {
        self.findings.push(Finding { check, level, message: message.to_string() });
    }

    /// Records an error as a failure.
    fn require<T>(&mut self, check: &'static str, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.add(check, Level::Failure, error)).ok()
    }
}

pub async fn run(args: &Args) -> Result<(), Error> {
    let mut report = Report::default();
    examine(&args.flags, &mut report).await;
    args.output.print(&report, |report| {
        for Finding { check, level, message } in &report.findings {
            let level = match level {
                Level::Ok => "ok",
                Level::Unknown => "?",
                Level::Warning => "WARN",
                Level::Failure => "FAIL",
            };
            say(format_args!("{level:5} {check:14} {message}"));
        }
    });
    match report.findings.iter().any(|finding| finding.level == Level::Failure) {
        true => Err(Error::Refused("the syncer would not work until each failure is fixed".into())),
        false => Ok(()),
    }
}

async fn examine(flags: &Flags, report: &mut Report) -> Option<()> {
    let gate = Arc::default();
    let (tenant, host) =
        (reach(flags, Side::Tenant, &gate, report).await, reach(flags, Side::Super, &gate, report).await);
    let ((tenant, tenant_version), (host, host_version)) = (tenant?, host?);
    surroundings::versions(&tenant_version, &host_version, report);

    let clusters = Clusters::identify(&flags.connection, tenant.clone(), host.clone(), gate).await;
    let clusters = report.require("identity", clusters);
    let mut namespaces = Vec::new();
    let mut settings = None;
    if let Some(clusters) = &clusters {
        if let Some(own) = report.require("identity", clusters.own_namespaces().await) {
            let Clusters { name, identity, .. } = clusters;
            report.add(
                "identity",
                Level::Ok,
                format!("tenant {name} is {identity}, with {} super namespaces", own.len()),
            );
            namespaces = own;
        }
        if let Some((rules, resolved)) = report.require("flags", settings::resolve(flags, clusters).await) {
            report.require("flags", kubelet::check(&flags.network, &rules).await);
            settings = Some(resolved);
        }
    }

    // Also without an identity, since a missing right may be the reason.
    let name = clusters.map(|clusters| clusters.name).or(flags.connection.tenant_name.clone());
    let (lease_namespace, lease) = (flags.operation.lease.namespace(&host), name.as_ref().map(lease_name));
    let lease = (lease_namespace.as_str(), lease.as_deref().unwrap_or_default());
    let needed = |side| permissions::outside(side, flags, settings.as_ref(), lease);
    ask(&tenant, "in the tenant", needed(Side::Tenant), report).await;
    let mut in_super = needed(Side::Super);
    if let Some(name) = &name {
        in_super.extend(permissions::behind_fence(&host, name, flags).await);
    }
    ask(&host, "in the super cluster", in_super, report).await;
    let ready =
        namespaces.iter().find(|namespace| !namespace.deleting && !Marks::of(namespace).annotations.ready.is_empty());
    ask_inside(flags, &host, ready.map(|namespace| &*namespace.name), settings.as_ref(), report).await;

    if flags.operation.leader_elect {
        surroundings::lease_namespace(&host, &lease_namespace, report).await;
    }
    surroundings::advertised(flags, report);
    surroundings::service_ranges(&tenant, &host, report).await;
    surroundings::scheduler(&tenant, flags.syncing.cordon_mirrors, report).await;
    surroundings::real_nodes(&tenant, report).await;
    Some(())
}

async fn reach(flags: &Flags, side: Side, gate: &Arc<Gate>, report: &mut Report) -> Option<(Cluster, Value)> {
    let cluster =
        report.require("reachability", connect::open(&flags.connection, side, gate, Arc::new(|_, _| {})).await)?;
    let version = cluster.read("/version").await.map_err(|source| Error::Access { side, source });
    let version = report.require("reachability", version)?;
    report.add("reachability", Level::Ok, format!("the {side} answers at {}", cluster.transport.server()));
    Some((cluster, version))
}

/// A role can be tried only where it is bound, and binding it would be a change.
async fn ask_inside(
    flags: &Flags,
    host: &Cluster,
    ready: Option<&str>,
    settings: Option<&Settings>,
    report: &mut Report,
) {
    match (&flags.policy.namespace_role, ready) {
        (None, _) => {
            let place = "in all namespaces of the super cluster (or set --namespace-role)";
            ask(host, place, permissions::inside("", settings), report).await;
        }
        (Some(role), Some(namespace)) => {
            ask(host, &format!("in the ClusterRole {role}"), permissions::inside(namespace, settings), report).await;
        }
        (Some(role), None) => {
            let message =
                format!("the ClusterRole {role} is not bound anywhere yet. Check again once the syncer has run");
            report.add("permissions", Level::Unknown, message);
        }
    }
}

async fn ask(cluster: &Cluster, place: &str, needed: Vec<Permission>, report: &mut Report) {
    let answers = futures::stream::iter(&needed).map(|permission| permission.is_granted(cluster));
    let granted: Vec<bool> = match answers.buffered(REVIEWS_AT_ONCE).try_collect().await {
        Ok(granted) => granted,
        Err(error) => return report.add("permissions", Level::Unknown, format!("cannot ask {place}: {error}")),
    };
    let mut missing: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (permission, _) in needed.iter().zip(granted).filter(|(_, granted)| !granted) {
        missing.entry((permission.only_for, permission.subject())).or_default().push(permission.verb);
    }
    if missing.is_empty() {
        report.add("permissions", Level::Ok, format!("all {} {place}", needed.len()));
    }
    for ((only_for, subject), verbs) in missing {
        let fix = format!("may not {} {subject}. Grant that {place}", verbs.join(", "));
        match only_for {
            Some(feature) => report.add("permissions", Level::Warning, format!("{fix}, for {feature}")),
            None => report.add("permissions", Level::Failure, fix),
        }
    }
}
