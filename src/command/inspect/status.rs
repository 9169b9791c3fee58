//! `syncer status`: how many objects of each kind are synced, waiting and refused.

use super::inspector::Inspector;
use super::offers::Use;
use super::state::Entry;
use crate::api::{Kind, Object};
use crate::command::Error;
use crate::command::flags::{self, Flags};
use crate::command::output::{Output, say, table};
use crate::sync::inspect::{Inspected, State};
use crate::translate::names;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use std::collections::HashMap;

const NAMESPACES_AT_ONCE: usize = 4;
const ENTRIES_SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only this namespace of the tenant [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Serialize)]
struct Status {
    tenant: String,
    kinds: Vec<Counts>,
    problems: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    quota: Vec<Use>,
    /// What the tenant gets from the super cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    offered: Vec<Entry>,
}

#[derive(Serialize)]
struct Counts {
    kind: &'static str,
    synced: usize,
    waiting: usize,
    refused: usize,
}

pub async fn run(args: &Args) -> Result<(), Error> {
    // A namespace's own Events are in `default`.
    let inspector = Inspector::new(&args.flags, "").await?;
    let mut namespaces = inspector.tenant.list(Kind::NAMESPACE, "", &[]).await?;
    if let Some(only) = &args.namespace {
        namespaces.retain(|namespace| *namespace.name == **only);
        namespaces.first().ok_or_else(|| Error::Refused(format!("the tenant has no namespace {only}")))?;
    }
    let surveys = futures::stream::iter(&namespaces).map(|namespace| inspector.survey(namespace));
    let mut entries: Vec<Entry> = surveys.buffered(NAMESPACES_AT_ONCE).try_concat().await?;
    let counts = |kind: Kind| {
        let count = |state| entries.iter().filter(|entry| entry.kind == kind.name() && entry.state == state).count();
        let [synced, waiting, refused] = [State::Synced, State::Waiting, State::Refused].map(count);
        Counts { kind: kind.name(), synced, waiting, refused }
    };
    let kinds = inspector.registry.inspected().map(|(kind, _)| counts(kind)).collect();
    entries.retain(|entry| matches!(entry.state, State::Waiting | State::Refused));
    let (quota, mut offered) = (inspector.quota().await?, inspector.offered().await?);
    offered.retain(|entry| args.namespace.as_ref().is_none_or(|only| entry.namespace == *only));
    let tenant = inspector.rules.tenant.to_string();
    args.output.print(&Status { tenant, kinds, problems: entries, quota, offered }, print);
    Ok(())
}

impl Inspector {
    /// A namespace and everything in it. One namespace at a time bounds the memory that Secrets take.
    async fn survey(&self, namespace: &Object) -> Result<Vec<Entry>, Error> {
        let entry = |inspected: Inspected<'_>, original: &Object, slot: Option<&Object>| {
            let (state, reason) = self.state(inspected, original, slot);
            let (namespace, name) = (original.namespace.to_string(), original.name.to_string());
            Entry { kind: inspected.0.name(), namespace, name, state, reason }
        };
        let mut entries = Vec::new();
        for inspected @ (kind, _) in self.registry.inspected() {
            if kind == Kind::NAMESPACE {
                entries.push(entry(
                    inspected,
                    namespace,
                    self.namespaces.get(&self.rules.tenant.namespace(&namespace.name)),
                ));
                continue;
            }
            let originals = self.needing_copies(inspected, &namespace.name).await?;
            let slots = match self.readable_namespace(&namespace.name).filter(|_| !originals.is_empty()) {
                Some(super_namespace) => self.super_.list(kind, super_namespace, &[]).await?,
                None => Vec::new(),
            };
            let slots: HashMap<&str, &Object> = slots.iter().map(|slot| (&*slot.name, slot)).collect();
            let slot_of = |original: &Object| slots.get(&*names::copy_name(kind, &original.name)).copied();
            entries.extend(originals.iter().map(|original| entry(inspected, original, slot_of(original))));
        }
        Ok(entries)
    }
}

fn print(status: &Status) {
    let row = |Counts { kind, synced, waiting, refused }: &Counts| {
        [kind.to_string(), synced.to_string(), waiting.to_string(), refused.to_string()]
    };
    table(
        "",
        [["KIND", "SYNCED", "WAITING", "REFUSED"].map(String::from)].into_iter().chain(status.kinds.iter().map(row)),
    );
    if !status.quota.is_empty() {
        say("");
        let rows = status.quota.iter().map(|Use { resource, used, limit }| [resource, used, limit].map(String::clone));
        table("", [["QUOTA", "USED", "LIMIT"].map(String::from)].into_iter().chain(rows));
    }
    print_entries("OFFERED", &status.offered);
    print_entries("OBJECT", &status.problems);
}

fn print_entries(title: &str, entries: &[Entry]) {
    if entries.is_empty() {
        return;
    }
    say("");
    let row = |Entry { kind, namespace, name, state, reason }: &Entry| {
        [namespace.clone(), format!("{}/{name}", kind.to_lowercase()), state.word(), reason.clone()]
    };
    let rows = entries.iter().take(ENTRIES_SHOWN).map(row);
    table("", [["NAMESPACE", title, "STATE", "REASON"].map(String::from)].into_iter().chain(rows));
    if entries.len() > ENTRIES_SHOWN {
        say(format_args!("and {} more: -o json lists all", entries.len() - ENTRIES_SHOWN));
    }
}
