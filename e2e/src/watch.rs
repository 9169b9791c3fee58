//! A watch that is read in the background, so that a busy test misses nothing.

use std::time::{Duration, Instant};

use http::Method;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::client::{ApiError, Client, must};
use crate::kinds::Kind;
use crate::runtime::Task;
use crate::wait::PATIENCE;

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It was created, or was there when the watch began.
    Added,
    /// It changed.
    Modified,
    /// It is gone.
    Deleted,
}

/// One step in an object's history.
#[derive(Clone, Debug)]
pub struct Change {
    /// What happened.
    pub action: Action,
    /// The object afterwards, or its last state.
    pub object: Value,
    /// When the news arrived.
    pub at: Instant,
}

/// The history of one kind. It resumes after a cut, and panics rather than leave a gap.
pub struct Watch {
    changes: UnboundedReceiver<Result<Change, String>>,
    _reader: Task,
}

impl Client {
    /// Records the present objects and every later change.
    pub async fn watch(&self, kind: Kind) -> Watch {
        must(Watch::start(self.clone(), kind).await)
    }
}

impl Watch {
    async fn start(client: Client, kind: Kind) -> Result<Self, ApiError> {
        let list = client.request(Method::GET, &client.path(kind), None).await?;
        let (sender, changes) = unbounded_channel();
        for object in list["items"].as_array().into_iter().flatten() {
            let _ = sender.send(Ok(Change { action: Action::Added, object: object.clone(), at: Instant::now() }));
        }
        let mut reader = Reader { client, kind, sender, version: resource_version(&list) };
        let task = Task::spawn(async move {
            loop {
                if let Err(gap) = reader.read().await {
                    let _ = reader.sender.send(Err(gap));
                    return;
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Ok(Self { changes, _reader: task })
    }

    /// Waits for the next change.
    pub async fn next(&mut self) -> Change {
        let change = tokio::time::timeout(PATIENCE, self.changes.recv()).await.expect("the watch shows no change");
        change.expect("the watch has ended").expect("the watch has a gap")
    }

    /// The changes up to and including the first that meets a condition.
    pub async fn until(&mut self, mut condition: impl FnMut(&Change) -> bool) -> Vec<Change> {
        let mut changes = Vec::new();
        loop {
            let change = self.next().await;
            let done = condition(&change);
            changes.push(change);
            if done {
                return changes;
            }
        }
    }

    /// The changes that have arrived and were not taken yet.
    pub fn drain(&mut self) -> Vec<Change> {
        std::iter::from_fn(|| self.changes.try_recv().ok()).map(|change| change.expect("the watch has a gap")).collect()
    }
}

struct Reader {
    client: Client,
    kind: Kind,
    sender: UnboundedSender<Result<Change, String>>,
    version: String,
}

impl Reader {
    /// Reads one response to its end. Only a gap in the history is an error.
    async fn read(&mut self) -> Result<(), String> {
        let (collection, version) = (self.client.path(self.kind), &self.version);
        let path = format!("{collection}?watch=true&allowWatchBookmarks=true&resourceVersion={version}");
        let mut body = match self.client.send(Method::GET, &path, "application/json", None).await {
            Ok(response) if response.status().is_success() => response.into_body(),
            Ok(response) if response.status() == 410 => return Err(format!("{path}: too old")),
            _ => return Ok(()),
        };
        let mut line = Vec::new();
        while let Some(Ok(frame)) = body.frame().await {
            for piece in frame.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    self.accept(serde_json::from_slice(&line).map_err(|error| error.to_string())?)?;
                    line.clear();
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, mut event: Value) -> Result<(), String> {
        let object = event["object"].take();
        let action = match event["type"].as_str() {
            Some("ADDED") => Some(Action::Added),
            Some("MODIFIED") => Some(Action::Modified),
            Some("DELETED") => Some(Action::Deleted),
            Some("BOOKMARK") => None,
            // The server ends the response after an error, and nothing is lost unless it has forgotten the version.
            Some("ERROR") if object["code"] != 410 => return Ok(()),
            _ => return Err(object.to_string()),
        };
        self.version = resource_version(&object);
        if let Some(action) = action {
            let _ = self.sender.send(Ok(Change { action, object, at: Instant::now() }));
        }
        Ok(())
    }
}

fn resource_version(object: &Value) -> String {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned()
}
