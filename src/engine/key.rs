//! What a worker works on.

use crate::api::Kind;
use std::fmt;
use std::sync::Arc;

/// Names an object as the tenant knows it. Events from both clusters wake the same key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(kind: Kind, namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, kind: Kind, name: impl Into<Arc<str>>) -> Self {
        Self::new(kind, self.namespace.clone(), name)
    }
}

/// Escaped, since the tenant chooses the names.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name.escape_debug()),
            namespace => write!(f, "{} {}/{}", self.kind, namespace.escape_debug(), self.name.escape_debug()),
        }
    }
}
