//! An API server's own record of what a user asked of it.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::Value;

/// One request.
#[derive(Clone, Debug)]
pub struct Entry {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// Such as `pods` or `pods/status`; empty for discovery.
    pub resource: String,
    /// Empty outside namespaces.
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u64,
    /// When the server received it.
    pub at: Timestamp,
}

impl Entry {
    /// Whether it asks for a change. Reviews are posted, but store nothing.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.resource.ends_with("reviews")
    }

    /// Whether it renews a Lease or a Node's status, which even an idle syncer does.
    pub fn is_heartbeat(&self) -> bool {
        matches!(self.verb.as_str(), "update" | "patch") && matches!(self.resource.as_str(), "leases" | "nodes/status")
    }
}

/// The requests of one user from some moment on.
pub struct Audit {
    path: PathBuf,
    user: String,
    offset: u64,
}

impl Audit {
    pub(crate) fn from_now(path: PathBuf, user: &str) -> Self {
        let offset = path.metadata().map_or(0, |metadata| metadata.len());
        Self { path, user: user.to_owned(), offset }
    }

    /// Every request so far, failed ones included. A watch counts once, when it starts.
    pub fn requests(&self) -> Vec<Entry> {
        let mut file = File::open(&self.path).unwrap_or_else(|error| panic!("{}: {error}", self.path.display()));
        file.seek(SeekFrom::Start(self.offset)).expect("the audit log is a plain file");
        let user = format!(r#""username":"{}""#, self.user);
        let lines = BufReader::new(file).lines().map_while(Result::ok).filter(|line| line.contains(&user));
        // The first and the last line may be partial.
        let events = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        events
            .filter(|event| event["verb"] != "watch" || event["stage"] == "ResponseStarted")
            .map(|event| entry(&event))
            .collect()
    }

    /// Every write so far but for heartbeats, failed ones included.
    pub fn writes(&self) -> Vec<Entry> {
        self.requests().into_iter().filter(|entry| entry.is_write() && !entry.is_heartbeat()).collect()
    }
}

fn entry(event: &Value) -> Entry {
    let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    let resource = format!("{}/{}", text("/objectRef/resource"), text("/objectRef/subresource"));
    Entry {
        verb: text("/verb"),
        resource: resource.trim_end_matches('/').to_owned(),
        namespace: text("/objectRef/namespace"),
        name: text("/objectRef/name"),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        at: text("/requestReceivedTimestamp").parse().expect("an audit event has a time"),
    }
}
