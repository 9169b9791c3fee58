//! "Spec down, status up", for the kinds that need nothing more.

use super::job::{self, Copy, Haste, Job, Part, Slot};
use super::{Error, Result};
use crate::api::Object;
use crate::translate::event::Reason;
use crate::translate::{self, Wish, json, sent};
use serde_json::Value;
use std::sync::Arc;

/// An original, and its own copy if it has one.
pub struct Pair {
    pub original: Arc<Object>,
    pub value: Value,
    pub copy: Option<Copy>,
}

impl Job {
    /// This key's pair. `None` if there is no original, or something else is in its copy's place.
    /// A copy whose original is gone is deleted, and that wakes the key again.
    pub async fn pair(&self, wanted: bool) -> Result<Option<Pair>> {
        let original = self.original().await?;
        let copy = match (self.slot(&self.key, wanted && original.is_some(), Haste::CanWait).await?, &original) {
            (Slot::Ours(copy), Some(original)) if copy.of == *original.uid => Some(copy),
            (Slot::Ours(copy), _) => return self.delete_orphan(&copy).await.map(|()| None),
            (Slot::Foreign, Some(original)) if wanted => {
                self.report_blocked(original).await;
                return Ok(None);
            }
            (Slot::Empty | Slot::Foreign, _) => None,
        };
        if copy.is_none() {
            self.seen_deleted.lock().remove(&self.key);
        }
        original.map(|original| Ok(Pair { value: original.value()?, original, copy })).transpose()
    }

    async fn delete_orphan(&self, copy: &Copy) -> Result {
        if !copy.object.deleting {
            let was_seen = self.seen_deleted.lock().get(&self.key).is_some_and(|uid| **uid == copy.of);
            match was_seen {
                true => self.confirm_identity().await?,
                false => self.confirm_gone(self.key.kind, &self.key.name, &copy.of).await?,
            }
            copy.cache.delete(&copy.object, None).await?;
        }
        Ok(())
    }

    /// Deletes the copy of a live original that may no longer have one.
    pub async fn withdraw(&self, pair: &Pair) -> Result {
        let Some(copy) = pair.copy.as_ref().filter(|copy| !copy.object.deleting) else { return Ok(()) };
        let live = self.tenant.get(self.key.kind, &self.key.namespace, &self.key.name).await?;
        if live.is_none_or(|live| live.uid != pair.original.uid || live.version != pair.original.version) {
            return Err(Error::Behind("the tenant's cache"));
        }
        Ok(copy.cache.delete(&copy.object, None).await?)
    }

    /// Creates or updates the copy, tells the tenant what did not arrive, and returns the copy.
    pub async fn send(&self, pair: &Pair, wish: &Wish) -> Result<Value> {
        let sent = self.send_quietly(pair, &wish.copy, |body| body).await;
        self.report_removed(&pair.original, wish).await;
        self.reported(&pair.original, sent).await
    }

    /// [`Self::send`] without a report of a refusal. `complete` gets the last word on each body that is written.
    pub async fn send_quietly(&self, pair: &Pair, wish: &Value, complete: impl Fn(Value) -> Value) -> Result<Value> {
        let stored = match &pair.copy {
            None => job::create(&*self.destination(self.key.kind)?, &complete(wish.clone())).await?.value()?,
            Some(copy) => {
                let live = copy.object.value()?;
                let plan = |live: &Value| {
                    Some(sent::merge(live, wish)).filter(|next| next != live).map_or_else(|| live.clone(), &complete)
                };
                match self.converge(&copy.cache, Part::Body, &live, plan).await? {
                    Some(stored) => stored,
                    None => return Ok(live),
                }
            }
        };
        self.report_dropped(&pair.original, wish, &stored).await;
        Ok(stored)
    }

    /// Sends the spec and brings the status back. Neither's failure keeps the other from being tried.
    pub async fn exchange(&self, pair: &Pair, sent: Result<Value>, status: Part) -> Result {
        let current = sent.is_ok();
        let (copy, down) = match (sent, &pair.copy) {
            (Ok(copy), _) => (copy, Ok(())),
            (Err(error), Some(copy)) => (copy.object.value()?, Err(error)),
            (Err(error), None) => return Err(error),
        };
        let plan =
            |original: &Value| translate::status::up(original, &copy, (status == Part::Status).then_some(current));
        let up = self.converge(self.originals(self.key.kind), status, &pair.value, plan).await;
        super::error::both(down, up.map(drop))
    }

    pub async fn report_blocked(&self, original: &Object) {
        let message = format!(
            "The super cluster has a {} of this name that is not this cluster's; choose another name",
            self.key.kind
        );
        self.report(original, Reason::CopyBlocked, &message).await;
    }

    pub async fn report_removed(&self, original: &Object, wish: &Wish) {
        for removed in &wish.removed {
            self.report(original, Reason::PolicyRemoved, removed).await;
        }
    }

    pub async fn report_dropped(&self, original: &Object, wish: &Value, stored: &Value) {
        let dropped = json::dropped(&wish["spec"], &stored["spec"]);
        if !dropped.is_empty() {
            let fields: Vec<String> =
                dropped.iter().map(|path| format!("spec.{}", path.replace("/*", "[]").replace('/', "."))).collect();
            let message =
                format!("The super cluster dropped {}: it may be older, or have that feature off", fields.join(", "));
            self.report(original, Reason::FieldDropped, &message).await;
        }
    }
}
