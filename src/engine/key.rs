//! What a worker works on, and what it can wait for.

use crate::api::Kind;
use std::fmt;
use std::sync::Arc;

/// Which way the work on a key goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    /// The tenant has the original, and the super cluster a copy.
    Down,
    /// The super cluster has the source, and the tenant gets an object for it.
    Up,
    /// Work of the syncer's own, under this name.
    Task(&'static str),
}

/// Names an object as the tenant knows it. Events from both clusters wake the same key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub flow: Flow,
    /// For a task, the kind that it is about.
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(flow: Flow, kind: Kind, namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self { flow, kind, namespace: namespace.into(), name: name.into() }
    }

    pub fn down(kind: Kind, namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self::new(Flow::Down, kind, namespace, name)
    }

    pub fn up(kind: Kind, namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self::new(Flow::Up, kind, namespace, name)
    }

    /// An original in the same namespace.
    pub fn sibling(&self, kind: Kind, name: impl Into<Arc<str>>) -> Self {
        Self::down(kind, self.namespace.clone(), name)
    }
}

/// Escaped, since the tenant chooses the names.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = if let Flow::Task(task) = self.flow { task } else { self.kind.name() };
        match &*self.namespace {
            "" => write!(f, "{subject} {}", self.name.escape_debug()),
            namespace => write!(f, "{subject} {}/{}", namespace.escape_debug(), self.name.escape_debug()),
        }
    }
}

/// Something that is announced, and that wakes the keys which wait for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// There is news of this key's object.
    Key(Key),
    /// A cache of this kind has been listed: that of this super namespace, or with an empty one, a whole cluster's.
    Listed(Kind, Arc<str>),
    /// Any other news, by what it is and what it is about.
    Named(&'static str, Arc<str>),
}

impl From<&Key> for Topic {
    fn from(key: &Key) -> Self {
        Self::Key(key.clone())
    }
}
