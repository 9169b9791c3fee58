//! What a pod costs once the super cluster has admitted it: a LimitRange, a RuntimeClass or a webhook may add to it.

use super::cost;
use crate::api::{Error, Kind};
use crate::engine::Key;
use crate::sync::Context;
use crate::translate::json::{fingerprint, text};
use crate::translate::quantity::Amounts;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long a dry run stands for the real one. The super cluster's admission may change at any time.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// What a dry run has shown.
pub struct Rehearsed {
    pub cost: Amounts,
    /// The limited resources that some container leaves open.
    pub unstated: String,
}

/// The dry runs that were made ahead, each with its start and the fingerprint of what it sent.
#[derive(Default)]
struct Ahead(RefCell<HashMap<Key, (Instant, String, Rehearsed)>>);

impl Ahead {
    fn keep(&self, key: &Key, copy: &Value, start: Instant, rehearsed: Rehearsed) {
        let mut all = self.0.borrow_mut();
        all.retain(|_, (start, ..)| start.elapsed() < FRESH_FOR);
        all.insert(key.clone(), (start, fingerprint(copy), rehearsed));
    }

    fn take(&self, key: &Key, copy: &Value) -> Option<Rehearsed> {
        let (start, sent, rehearsed) = self.0.borrow_mut().remove(key)?;
        (start.elapsed() < FRESH_FOR && sent == fingerprint(copy)).then_some(rehearsed)
    }
}

/// Makes the dry run while the pod waits for something else. If it fails, it is made again before the write.
pub async fn rehearse_ahead(cx: &Context, key: &Key, copy: impl FnOnce() -> Value) {
    if !cost::limits_containers(&cx.settings.offers.quota) {
        return;
    }
    let (copy, start) = (copy(), Instant::now());
    if let Ok(Ok(rehearsed)) = timeout(FRESH_FOR, dry_run(cx, &copy)).await {
        cx.term_memory::<Ahead>().keep(key, &copy, start, rehearsed);
    }
}

pub async fn rehearse(cx: &Context, key: &Key, copy: &Value) -> Result<Rehearsed, Error> {
    match cx.term_memory::<Ahead>().take(key, copy) {
        Some(rehearsed) => Ok(rehearsed),
        None => dry_run(cx, copy).await,
    }
}

async fn dry_run(cx: &Context, copy: &Value) -> Result<Rehearsed, Error> {
    let (limits, namespace) = (&cx.settings.offers.quota, text(&copy["metadata"]["namespace"]));
    let pod = cx.super_.dry_run_create(Kind::POD, namespace, copy).await?.value().unwrap_or_default();
    Ok(Rehearsed { cost: cost::cost(limits, Kind::POD, &pod), unstated: cost::unstated(limits, &pod).join(", ") })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[tokio::test(start_paused = true)]
    async fn a_dry_run_stands_for_one_write_of_the_same_copy_and_not_for_long() {
        let (ahead, key, copy) = (Ahead::default(), Key::down(Kind::POD, "a", "b"), json!({"spec": {}}));
        let keep = |key: &Key| {
            ahead.keep(key, &copy, Instant::now(), Rehearsed { cost: Amounts::new(), unstated: String::new() })
        };
        keep(&key);
        assert!(ahead.take(&key, &copy).is_some() && ahead.take(&key, &copy).is_none());
        keep(&key);
        assert!(ahead.take(&key, &json!({"metadata": {"labels": {"inject": "yes"}}, "spec": {}})).is_none());

        [key.clone(), key.sibling(Kind::POD, "deleted")].iter().for_each(keep);
        tokio::time::advance(FRESH_FOR).await;
        assert!(ahead.take(&key, &copy).is_none());
        keep(&key);
        assert_eq!(ahead.0.borrow().len(), 1);
    }
}
