//! `syncer status`: how many objects of each kind are synced, waiting and refused.

use super::Inspector;
use super::state::State;
use crate::api::{Kind, Object};
use crate::command::Error;
use crate::command::flags::{self, Flags};
use crate::command::output::{Output, say, table};
use crate::sync::CopyMode;
use crate::translate::json::is_blank;
use crate::translate::{endpoints, names, references};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use std::collections::{HashMap, HashSet};

const NAMESPACES_AT_ONCE: usize = 4;
const PROBLEMS_SHOWN: usize = 20;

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
}

#[derive(Serialize)]
struct Counts {
    kind: &'static str,
    synced: usize,
    waiting: usize,
    refused: usize,
}

#[derive(Serialize)]
struct Entry {
    kind: &'static str,
    namespace: String,
    name: String,
    state: State,
    reason: String,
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
    let kinds = [Kind::NAMESPACE].into_iter().chain(inspector.settings.copied_kinds()).map(counts).collect();
    entries.retain(|entry| matches!(entry.state, State::Waiting | State::Refused));
    args.output.print(&Status { tenant: inspector.rules.tenant.to_string(), kinds, problems: entries }, print);
    Ok(())
}

impl Inspector {
    /// A namespace and everything in it. One namespace at a time bounds the memory that Secrets take.
    async fn survey(&self, namespace: &Object) -> Result<Vec<Entry>, Error> {
        let entry = |kind: Kind, original: &Object, slot: Option<&Object>| {
            let (state, reason) = self.state(kind, original, slot);
            let (namespace, name) = (original.namespace.to_string(), original.name.to_string());
            Entry { kind: kind.name(), namespace, name, state, reason }
        };
        let copy = self.namespaces.get(&self.rules.tenant.namespace(&namespace.name));
        let mut entries = vec![entry(Kind::NAMESPACE, namespace, copy)];
        for kind in self.settings.copied_kinds() {
            let originals = self.needing_copies(kind, &namespace.name).await?;
            let slots = match self.readable_namespace(&namespace.name).filter(|_| !originals.is_empty()) {
                Some(super_namespace) => self.host.list(kind, super_namespace, &[]).await?,
                None => Vec::new(),
            };
            let slots: HashMap<&str, &Object> = slots.iter().map(|slot| (&*slot.name, slot)).collect();
            let slot_of = |original: &Object| slots.get(&*names::copy_name(kind, &original.name)).copied();
            entries.extend(originals.iter().map(|original| entry(kind, original, slot_of(original))));
        }
        Ok(entries)
    }

    /// The tenant's objects of a kind, less those that the syncer never copies.
    pub(super) async fn needing_copies(&self, kind: Kind, namespace: &str) -> Result<Vec<Object>, Error> {
        let selector = if kind == Kind::ENDPOINT_SLICE { endpoints::UNMANAGED_SLICES } else { "" };
        let mut originals = self.tenant.list(kind, namespace, &[("labelSelector", selector)]).await?;
        let mut wanted: HashSet<String> = HashSet::new();
        if kind == Kind::ENDPOINTS && !originals.is_empty() {
            let mut services = self.tenant.list(Kind::SERVICE, namespace, &[]).await?;
            services.retain(|service| service.value().is_ok_and(|service| is_blank(&service["spec"]["selector"])));
            wanted.extend(services.iter().map(|service| service.name.to_string()));
        } else if self.settings.copy == CopyMode::Referenced && (kind == Kind::SECRET || kind == Kind::CONFIG_MAP) {
            for referrer in self.settings.copied_kinds().filter(|kind| *kind == Kind::POD || *kind == Kind::INGRESS) {
                for object in self.tenant.list(referrer, namespace, &[]).await? {
                    let named = references::of(referrer, &object.value().unwrap_or_default()).into_iter();
                    wanted.extend(named.filter(|named| named.kind == kind).map(|named| named.name));
                }
            }
        } else {
            return Ok(originals);
        }
        originals.retain(|original| wanted.contains(&*original.name));
        Ok(originals)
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
    if status.problems.is_empty() {
        return;
    }
    say("");
    let row = |Entry { kind, namespace, name, state, reason }: &Entry| {
        [namespace.clone(), format!("{}/{name}", kind.to_lowercase()), state.word(), reason.clone()]
    };
    let rows = status.problems.iter().take(PROBLEMS_SHOWN).map(row);
    table("", [["NAMESPACE", "OBJECT", "STATE", "REASON"].map(String::from)].into_iter().chain(rows));
    if status.problems.len() > PROBLEMS_SHOWN {
        say(format_args!("and {} more: -o json lists all", status.problems.len() - PROBLEMS_SHOWN));
    }
}
