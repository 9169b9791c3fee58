//! A server may store something else than it was sent: it drops a field that it does not know, or a webhook
//! rewrites one. Remembering that answer keeps the syncer from sending the same thing for ever.

use crate::engine::Key;
use crate::translate::json::{at, fingerprint, take};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::HashMap;

/// Which write of a key's it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    pub side: crate::api::kubeconfig::Side,
    pub kind: crate::api::Kind,
    pub status: bool,
}

/// Holds an entry only where a server did not store what it was sent.
#[derive(Default)]
pub struct Echoes(Mutex<HashMap<Key, HashMap<Channel, [String; 2]>>>);

impl Echoes {
    /// Whether writing `next` over `live` can be expected to change anything.
    pub fn is_due(&self, key: &Key, channel: Channel, live: &Value, next: &Value) -> bool {
        next != live && {
            let echoes = self.0.lock();
            let known = echoes.get(key).and_then(|channels| channels.get(&channel));
            known.is_none_or(|known| *known != [live, next].map(|object| gist(channel, object)))
        }
    }

    /// Takes note of a write's result, and of what the syncer would want to write over that.
    pub fn record(&self, key: &Key, channel: Channel, stored: &Value, again: &Value) {
        let mut echoes = self.0.lock();
        if again != stored {
            echoes.entry(key.clone()).or_default().insert(channel, [stored, again].map(|object| gist(channel, object)));
        } else if let Some(channels) = echoes.get_mut(key) {
            channels.remove(&channel);
        }
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

fn gist(channel: Channel, object: &Value) -> String {
    if channel.status {
        return fingerprint(&object["status"]);
    }
    let mut body = object.clone();
    take(&mut body, "status");
    take(at(&mut body, "metadata"), "resourceVersion");
    fingerprint(&body)
}
