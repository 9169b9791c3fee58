//! Telling the tenant what the syncer could not do.

use super::job::Job;
use super::{Error, Result};
use crate::api::kubeconfig::Side;
use crate::api::{self, Kind, Object, Write};
use crate::engine::{Key, Priority};
use crate::translate::event::{self, Reason};
use crate::translate::json::text;
use crate::translate::names;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::HashMap;

/// Enough for every waiting pod in an outage, and a bound on what a tenant can make the syncer hold.
const MOST_UNSENT: usize = 10_000;

/// Events that could not be written at once, by their own key.
#[derive(Default)]
pub struct Unsent(Mutex<HashMap<Key, Value>>);

pub fn is_from_super(error: &api::Error) -> bool {
    error.answer().is_some_and(|answer| answer.side == Side::Super)
}

impl Job {
    /// Puts an Event on this job's object, unless it has the same one already.
    pub async fn report(&self, subject: &Object, reason: Reason, message: &str) {
        self.report_on(self.key.kind, subject, reason, message).await;
    }

    pub async fn report_on(&self, kind: Kind, subject: &Object, reason: Reason, message: &str) {
        let Some((key, event)) = self.news(kind, subject, reason, message) else { return };
        if self.create_event(&key, &event).await.is_err() && self.reports.0.lock().len() < MOST_UNSENT {
            self.reports.0.lock().insert(key.clone(), event);
            self.queue.add(key, Priority::Background);
        }
    }

    /// As [`Self::report`], for a step that must wait until it is on record: a crash loses an unsent Event.
    pub async fn report_first(&self, subject: &Object, reason: Reason, message: &str) -> Result {
        match self.news(self.key.kind, subject, reason, message) {
            Some((key, event)) => self.create_event(&key, &event).await,
            None => Ok(()),
        }
    }

    /// The Event, unless it has been written or waits to be.
    fn news(&self, kind: Kind, subject: &Object, reason: Reason, message: &str) -> Option<(Key, Value)> {
        self.vitals.reported(&self.key, kind, reason);
        let event = event::report(&self.rules.tenant, kind, subject, reason, message, Timestamp::now());
        let key = Key::new(Kind::EVENT, text(&event["metadata"]["namespace"]), text(&event["metadata"]["name"]));
        if self.originals(Kind::EVENT).peek(&key.namespace, &key.name).is_some()
            || self.reports.0.lock().contains_key(&key)
        {
            return None;
        }
        tracing::info!(object = %self.key, ?reason, detail = ?message, "reported to the tenant");
        Some((key, event))
    }

    /// Passes on the result of a write to the super cluster, after telling the tenant of a refusal.
    pub async fn reported<T>(&self, subject: &Object, result: Result<T>) -> Result<T> {
        if let Err(error) = &result
            && error.api().is_some_and(is_tenants_business)
        {
            let message = format!("The super cluster refused this {}: {}", self.key.kind, self.for_tenant(error));
            self.report(subject, Reason::CopyRefused, &message).await;
        }
        result
    }

    /// A failure in words that the tenant may read: no address or account of the super cluster's.
    pub fn for_tenant(&self, error: &Error) -> String {
        match error.api() {
            Some(error) => match error.answer() {
                Some(answer) if answer.side == Side::Tenant || is_tenants_business(error) => {
                    names::in_tenant_terms(&self.rules.tenant, &self.key.namespace, &answer.message)
                }
                Some(answer) => format!("the super cluster answered {}", answer.code),
                None => "the syncer cannot reach or write to an API server".into(),
            },
            None => error.to_string(),
        }
    }

    /// Writes this key's Event if it is one that had to wait. Returns whether it was.
    pub async fn send_unsent(&self) -> Result<bool> {
        let Some(event) = self.reports.0.lock().get(&self.key).cloned() else { return Ok(false) };
        self.create_event(&self.key, &event).await?;
        self.reports.0.lock().remove(&self.key);
        Ok(true)
    }

    /// An Event that exists, or that the tenant will not take, as in a namespace that is going, is done with.
    pub async fn create_event(&self, key: &Key, event: &Value) -> Result {
        let events = self.originals(Kind::EVENT);
        let result = events.write(&key.namespace, &key.name, Write::Create(event)).await;
        events.forget_doubt(&key.namespace, &key.name);
        match result {
            Err(error) if !error.is_refusal() && !error.is_stale() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn is_tenants_business(error: &api::Error) -> bool {
    is_from_super(error)
        && (error.is_refusal() || error.answer().is_some_and(|answer| answer.message.contains("webhook")))
}
