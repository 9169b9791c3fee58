//! All that happened to one tenant and to the super cluster during one run, as plain data.
//!
//! Within a cluster, etcd's revisions order everything. Between the two, only [`History::horizon`] does.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::kinds::{Kind, NAMESPACE, NETWORK_POLICY};
use crate::objects::{secret_value, text, uid};
use crate::rig::TENANT_LABEL;

/// The key under which every Secret and ConfigMap of the workload holds a number that only grows.
pub const VERSION: &str = "version";
/// What the meddler writes over a value.
pub const MEDDLED: &str = "meddled";
/// The ConfigMap in which the syncer shows the tenant its budget.
pub const BUDGET_REPORT: &str = "syncer.internal.quota";
const ROOT_CA: &str = "kube-root-ca.crt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Tenant,
    Super,
}

/// A name, which a series of objects may bear.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub side: Side,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(side: Side, kind: Kind, namespace: &str, name: &str) -> Self {
        Self { side, resource: kind.plural.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn sibling(&self, kind: Kind, name: &str) -> Self {
        Self::new(self.side, kind, if kind.namespaced { &self.namespace } else { "" }, name)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.resource == kind.plural
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {} {}/{}", self.side, self.resource, self.namespace, self.name)
    }
}

/// A place in one cluster's order. A restore starts a new era, whose first state has revision 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub era: u32,
    pub revision: u64,
}

impl Position {
    pub const END: Self = Self { era: u32::MAX, revision: u64::MAX };
}

/// One change of one object.
#[derive(Clone, Debug)]
pub struct Step {
    pub position: Position,
    /// When the recorder heard of it.
    pub at: Duration,
    pub gone: bool,
    /// The object afterwards, or its last state.
    pub object: Value,
}

impl Step {
    pub fn state(&self) -> Option<&Value> {
        (!self.gone).then_some(&self.object)
    }

    /// Whether this is how a restore left the object.
    pub fn is_restored(&self) -> bool {
        self.position.era > 0 && self.position.revision == 0
    }

    pub fn is_ending(&self) -> bool {
        self.gone || is_deleting(&self.object)
    }
}

/// A write of the syncer's that reached a server.
#[derive(Clone, Debug)]
pub struct Write {
    pub target: Id,
    pub subresource: String,
    pub verb: &'static str,
    /// A deletion's UID precondition.
    pub precondition: Option<String>,
    /// A deletion's grace period.
    pub grace: Option<u64>,
    /// When it reached the proxy, and when its answer did.
    pub sent: Duration,
    pub at: Duration,
    /// The answer's status; 0 if there was none.
    pub code: u16,
}

impl Write {
    pub fn is_heartbeat(&self) -> bool {
        self.target.resource == "leases"
    }

    /// A deletion that admission has stopped, perhaps after the server had marked the object.
    pub fn is_half_applied(&self) -> bool {
        self.verb == "delete" && self.code == 422
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

/// A time without faults or workload, at whose end the writes must have stopped for `quiet`.
#[derive(Clone, Copy, Debug)]
pub struct Calm {
    pub from: Duration,
    pub until: Duration,
    pub quiet: Duration,
    /// How long agreement may take.
    pub limit: Duration,
}

/// How many pods may have copies, from a time on.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub from: Duration,
    pub pods: usize,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub tenant: String,
    pub objects: BTreeMap<Id, Vec<Step>>,
    pub writes: Vec<Write>,
    /// When the tenant was asked for its revision, and its answer.
    pub soundings: Vec<(Duration, Position)>,
    /// The UIDs of the copies that the meddler deleted.
    pub meddled: HashSet<String>,
    /// When the user asked for a deletion with no grace period, for timelines.
    pub forced: Vec<(Duration, Id)>,
    pub calms: Vec<Calm>,
    pub budget: Option<Budget>,
    /// The faults, for timelines.
    pub notes: Vec<(Duration, String)>,
}

impl History {
    pub fn steps(&self, id: &Id) -> &[Step] {
        self.objects.get(id).map_or(&[], Vec::as_slice)
    }

    /// The names of one kind. In the super cluster, only those within this tenant's namespaces.
    pub fn of_kind(&self, side: Side, kind: Kind) -> impl Iterator<Item = (&Id, &[Step])> {
        let all = self.objects.range(Id::new(side, kind, "", "")..);
        all.take_while(move |(id, _)| id.side == side && id.is(kind))
            .filter(move |(id, _)| side == Side::Tenant || self.tenant_namespace(id).is_some())
            .map(|(id, steps)| (id, steps.as_slice()))
    }

    /// The object as the recorder knew it at a time.
    pub fn state(&self, id: &Id, at: Duration) -> Option<&Value> {
        self.steps(id).iter().rfind(|step| step.at <= at)?.state()
    }

    pub fn present(&self, side: Side, kind: Kind, at: Duration) -> impl Iterator<Item = (&Id, &Value)> {
        self.of_kind(side, kind).filter_map(move |(id, _)| Some((id, self.state(id, at)?)))
    }

    /// The steps up to and including a position.
    pub fn until(&self, id: &Id, position: Position) -> &[Step] {
        let steps = self.steps(id);
        &steps[..steps.partition_point(|step| step.position <= position)]
    }

    /// The state at `from`, and each later one up to `to`. `None` is absence.
    pub fn states(&self, id: &Id, from: Position, to: Position) -> Vec<Option<&Value>> {
        let later = self.until(id, to).iter().filter(|step| step.position > from);
        [self.until(id, from).last().and_then(Step::state)].into_iter().chain(later.map(Step::state)).collect()
    }

    /// The furthest that the tenant can have been when this happened in the super cluster.
    pub fn horizon(&self, step: &Step) -> Position {
        self.soundings.iter().find(|(asked, _)| *asked >= step.at).map_or(Position::END, |(_, position)| *position)
    }

    /// The creation of each copy of a kind.
    pub fn births(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Step)> {
        self.of_kind(Side::Super, kind).flat_map(move |(id, steps)| {
            let firsts = steps.chunk_by(|one, next| uid(&one.object) == uid(&next.object)).map(|life| &life[0]);
            firsts.filter(|step| step.position.revision > 0 && self.is_copy(&step.object)).map(move |step| (id, step))
        })
    }

    pub fn is_marked(&self, object: &Value) -> bool {
        object["metadata"]["labels"][TENANT_LABEL] == self.tenant
    }

    pub fn is_copy(&self, object: &Value) -> bool {
        self.is_marked(object) && !origin(object).is_empty()
    }

    /// The tenant namespace that a name in the super cluster belongs to.
    pub fn tenant_namespace<'a>(&self, id: &'a Id) -> Option<&'a str> {
        let namespace = if id.is(NAMESPACE) { &id.name } else { &id.namespace };
        namespace.strip_prefix(&self.tenant)?.strip_prefix("--")
    }

    pub fn copy_id(&self, original: &Id) -> Id {
        let mut copy = Id { side: Side::Super, ..original.clone() };
        let namespace = if original.is(NAMESPACE) { &mut copy.name } else { &mut copy.namespace };
        *namespace = format!("{}--{namespace}", self.tenant);
        if copy.name == ROOT_CA || copy.is(NETWORK_POLICY) {
            copy.name = format!("syncer.internal.moved.{}", copy.name);
        }
        copy
    }

    /// Where a copy's marks point. A Secret with projected tokens points to their pod.
    pub fn original_id(&self, id: &Id, copy: &Value) -> Id {
        let namespace = if id.is(NAMESPACE) { "" } else { self.tenant_namespace(id).unwrap_or_default() };
        let resource = if mark(copy, "kind") == "Pod" { "pods" } else { &id.resource };
        Id {
            side: Side::Tenant,
            resource: resource.into(),
            namespace: namespace.into(),
            name: mark(copy, "name").into(),
        }
    }

    /// The steps, up to a position, of the very object that a copy stands for.
    pub fn original_steps(&self, id: &Id, copy: &Value, until: Position) -> Vec<&Step> {
        let steps = self.until(&self.original_id(id, copy), until);
        steps.iter().filter(|step| uid(&step.object) == origin(copy)).collect()
    }

    /// Whether the tenant ever had an Event about this UID with one of these reasons, whose message has `words`.
    pub fn reported(&self, subject: &str, reasons: &[&str], words: &str) -> bool {
        let mut events = self.of_kind(Side::Tenant, crate::kinds::EVENT).flat_map(|(_, steps)| steps);
        events.any(|Step { object: event, .. }| {
            event["involvedObject"]["uid"] == subject
                && reasons.contains(&text(&event["reason"]))
                && text(&event["message"]).contains(words)
        })
    }

    /// Whether a restore of the super cluster has changed, removed or revived a copy of the original with this UID.
    pub fn was_set_back(&self, id: &Id, original: &str) -> bool {
        let steps = self.steps(id);
        let is_news = |index: usize, step: &Step| steps[..index].last().is_none_or(|last| last.state() != step.state());
        let mut restored = steps.iter().enumerate().filter(|(index, step)| step.is_restored() && is_news(*index, step));
        restored.any(|(_, step)| origin(&step.object) == original)
    }

    /// Whether this step in the super cluster is the meddler's work.
    pub fn is_meddling(&self, step: &Step) -> bool {
        if step.gone {
            return self.meddled.contains(uid(&step.object));
        }
        let mut keys = step.object["data"].as_object().into_iter().flat_map(|data| data.keys());
        keys.any(|key| value(&step.object, key).as_deref() == Some(MEDDLED))
    }
}

fn mark<'a>(copy: &'a Value, name: &str) -> &'a str {
    text(&copy["metadata"]["annotations"][format!("syncer.internal/{name}")])
}

/// The UID of a copy's original.
pub fn origin(copy: &Value) -> &str {
    mark(copy, "uid")
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// A key of a Secret, which always has a type, or of a ConfigMap.
pub fn value(content: &Value, key: &str) -> Option<String> {
    match content.get("type") {
        Some(_) => secret_value(content, key),
        None => content["data"][key].as_str().map(str::to_owned),
    }
}
