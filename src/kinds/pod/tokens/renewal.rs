//! Which of a pod's tokens are made now, and when the next is due.

use super::translate::{Minted, Schedule, Signer, Times, schedule};
use crate::engine::{Key, Priority, Queue};
use crate::kinds::pod::translate::projections::{self, Request};
use crate::sync::Result;
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

pub struct Renewal<'a> {
    /// The pod's.
    pub spec: &'a Value,
    pub is_ending: bool,
    /// The token Secret, if there is one yet.
    pub stored: Option<&'a Value>,
    /// One reading of the clock, or a token could be neither due nor yet to come.
    pub now: Timestamp,
    pub signer: Signer,
}

impl Renewal<'_> {
    /// Has `issue` make the tokens that are missing or due and `store` write them, and sets the timer of `key`.
    /// Returns what the Secret then holds.
    pub async fn run(
        &self,
        queue: &Queue,
        key: &Key,
        issue: impl AsyncFn(&str, &Request) -> Result<Minted>,
        store: impl AsyncFnOnce(Schedule, &[Minted]) -> Result<Value>,
    ) -> Result<Schedule> {
        let held = self.stored.map(schedule).unwrap_or_default();
        let (mut minted, mut outcome) = (Vec::new(), Ok(()));
        for (name, request) in projections::requests(self.spec) {
            if held.get(&name).is_none_or(|times| self.is_due(times)) {
                match issue(&name, &request).await {
                    Ok(token) => minted.push(token.for_pod(self.spec, self.signer)),
                    // One refused audience must not let a running pod's other tokens expire.
                    Err(error) if self.stored.is_some() => outcome = Err(error),
                    Err(error) => return Err(error),
                }
            }
        }
        let held = if minted.is_empty() { held } else { schedule(&store(held, &minted).await?) };
        set_timer(queue, key, &held, self.now);
        outcome.map(|()| held)
    }

    fn is_due(&self, times: &Times) -> bool {
        times.renew <= self.now.as_second()
            || self.signer.outdates(times)
            || times.unbound && self.spec["nodeName"].is_string() && !self.is_ending
    }
}

/// A token that is overdue has failed, and is left to the backoff.
fn set_timer(queue: &Queue, key: &Key, schedule: &Schedule, now: Timestamp) {
    let waits = schedule.values().filter_map(|times| u32::try_from(times.renew.saturating_sub(now.as_second())).ok());
    if let Some(seconds) = waits.filter(|seconds| *seconds > 0).min() {
        let into_this_second = Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
        let when = Instant::now() + Duration::from_secs(seconds.into()) - into_this_second;
        queue.add_at(key.clone(), when, Priority::Urgent);
    }
}

#[cfg(test)]
mod tests {
    use super::super::translate::secret;
    use super::*;
    use crate::api::{Kind, Object};
    use crate::engine::{Outcome, work};
    use crate::translate::json::overlay;
    use serde_json::json;
    use std::cell::RefCell;
    use std::rc::Rc;
    use tokio_util::sync::CancellationToken;

    #[derive(Default)]
    struct Record {
        secret: RefCell<Option<Value>>,
        /// Each token's life, and when it was made.
        renewals: RefCell<Vec<(u64, i64)>>,
    }

    async fn renew_once(queue: Rc<Queue>, key: Key, record: Rc<Record>, now: Timestamp) -> Outcome {
        let sources = [600, 1000].map(|life| json!({"serviceAccountToken": {"expirationSeconds": life}}));
        let spec = json!({"nodeName": "n", "volumes": [{"projected": {"sources": sources}}]});
        let pod = Object::parse(r#"{"metadata":{"name":"p","uid":"u"}}"#).unwrap();
        let issue = async |name: &str, request: &Request| {
            let life = request.body(&pod)["spec"]["expirationSeconds"].as_u64().unwrap();
            record.renewals.borrow_mut().push((life, now.as_second()));
            let expiry = (now + Duration::from_secs(life)).to_string();
            Ok(Minted::from_answer(name, &json!({"status": {"token": "t", "expirationTimestamp": expiry}}), now)
                .unwrap())
        };
        let store = async |held: Schedule, minted: &[Minted]| {
            let mut stored = record.secret.borrow_mut();
            overlay(stored.get_or_insert(json!({})), &secret(&"acme".parse().unwrap(), "p", "u", held, minted));
            Ok(stored.clone().unwrap())
        };
        let stored = record.secret.borrow().clone();
        let renewal =
            Renewal { spec: &spec, is_ending: false, stored: stored.as_ref(), now, signer: Signer::default() };
        renewal.run(&queue, &key, issue, store).await.unwrap();
        Outcome::Done
    }

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn each_token_is_renewed_on_its_own_schedule_across_a_restart() {
        let (start, record) = (Instant::now(), Rc::new(Record::default()));
        // Only the Secret outlives the first queue.
        for until in [450, 1300] {
            let (queue, stop) = (Rc::new(Queue::new(1)), CancellationToken::new());
            queue.open();
            queue.add(Key::down(Kind::SECRET, "n", "p"), Priority::Background);
            let run =
                |key, _, _| renew_once(queue.clone(), key, record.clone(), Timestamp::UNIX_EPOCH + start.elapsed());
            tokio::time::timeout_at(start + Duration::from_secs(until), work(&queue, 1, &stop, run)).await.unwrap_err();
        }
        assert_eq!(
            *record.renewals.borrow(),
            [(600, 0), (1000, 0), (600, 300), (600, 600), (1000, 700), (600, 900), (600, 1200)]
        );
    }
}
