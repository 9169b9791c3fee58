//! The faults, and which of them are in force. A new one is a variant here and an arm in `relay.rs`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::ApiRequest;
use crate::wait::{ensure, eventually};

/// What the proxy does to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Answers with this status, and the server never sees the request. A 429 has `Retry-After: 1`.
    Refuse(u16),
    /// As [`Fault::Refuse`], with a page of HTML in the place of a `Status`, as an ordinary proxy answers.
    RefuseBare(u16),
    /// Passes the request on after a while.
    Delay(Duration),
    /// Passes the request on when the fault is lifted.
    Hold,
    /// Passes the request on, and resets the stream instead of answering.
    LoseReply,
    /// Passes the request on, and answers when the fault is lifted.
    HoldReply,
    /// Delivers each event of a watch this much later.
    DelayEvents(Duration),
    /// Delivers a watch's events when the fault is lifted.
    HoldEvents,
    /// Ends a watch in place of its next event.
    CutWatch,
    /// Answers a watch as a server does that has forgotten its resource version: with a 410 in the stream.
    Expire,
    /// Answers a list as of this revision.
    StaleList(u64),
    /// Answers a list with at most two objects, so that it has further pages.
    ShortPage,
    /// The request's connection carries nothing more, in either direction, and stays open.
    Silence,
}

impl Fault {
    fn acts_on_events(self) -> bool {
        matches!(self, Self::DelayEvents(_) | Self::HoldEvents | Self::CutWatch)
    }
}

type Matcher = Box<dyn Fn(&ApiRequest) -> bool + Send + Sync>;

/// A write that reached the server, whatever the client heard of it.
pub struct Exchange {
    /// What it asked for.
    pub request: ApiRequest,
    /// Its body, or null.
    pub body: Value,
    /// The server's status, or 0 if it gave none.
    pub code: u16,
    /// When it gave that.
    pub answered: Instant,
}

pub(super) type Observer = Arc<dyn Fn(Exchange) + Send + Sync>;

pub(super) struct Rule {
    pub fault: Fault,
    matches: Matcher,
    hits: AtomicUsize,
    lifted: watch::Sender<bool>,
}

impl Rule {
    pub async fn lifted(&self) {
        let _ = self.lifted.subscribe().wait_for(|lifted| *lifted).await;
    }
}

#[derive(Default)]
pub(super) struct Faults {
    rules: Mutex<Vec<Arc<Rule>>>,
    requests: Mutex<Vec<ApiRequest>>,
    pub observer: Mutex<Option<Observer>>,
}

impl Faults {
    pub fn add(self: &Arc<Self>, fault: Fault, matches: Matcher) -> Injection {
        let rule = Arc::new(Rule { fault, matches, hits: AtomicUsize::new(0), lifted: watch::Sender::new(false) });
        self.rules.lock().push(rule.clone());
        Injection { faults: self.clone(), rule }
    }

    /// Records a request, and gives the oldest rule that hits it.
    pub fn on_request(&self, request: &ApiRequest) -> Option<Arc<Rule>> {
        self.requests.lock().push(request.clone());
        self.hit(request, false)
    }

    /// The oldest rule that hits the events which a watch has just received.
    pub fn on_events(&self, watch: &ApiRequest) -> Option<Arc<Rule>> {
        self.hit(watch, true)
    }

    pub fn requests(&self) -> Vec<ApiRequest> {
        self.requests.lock().clone()
    }

    fn hit(&self, request: &ApiRequest, events: bool) -> Option<Arc<Rule>> {
        let rules = self.rules.lock();
        let rule = rules.iter().find(|rule| rule.fault.acts_on_events() == events && (rule.matches)(request))?;
        rule.hits.fetch_add(1, Ordering::Relaxed);
        Some(rule.clone())
    }
}

/// A fault in force. Dropping it lifts the fault.
#[must_use = "the fault is lifted when this is dropped"]
pub struct Injection {
    faults: Arc<Faults>,
    rule: Arc<Rule>,
}

impl Injection {
    /// How many requests, or batches of events, it has hit.
    pub fn hits(&self) -> usize {
        self.rule.hits.load(Ordering::Relaxed)
    }

    /// Waits until it has hit this many.
    #[track_caller]
    pub fn wait_hits(&self, count: usize) -> impl Future<Output = ()> {
        eventually(format!("{:?} hits {count} times", self.rule.fault), async move || {
            ensure(self.hits() >= count, self.hits())
        })
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.faults.rules.lock().retain(|rule| !Arc::ptr_eq(rule, &self.rule));
        self.rule.lifted.send_replace(true);
    }
}
