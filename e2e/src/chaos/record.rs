//! Writes a [`History`] from watches on both clusters and from the syncer's writes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::history::{History, Id, Position, Side, Step, Write};
use crate::client::Client;
use crate::kinds::*;
use crate::objects::{name, revision, text};
use crate::proxy::Exchange;
use crate::watch::{Action, Change, Watch};

const ON_BOTH_SIDES: [Kind; 8] = [NAMESPACE, POD, SECRET, CONFIG_MAP, SERVICE, CLAIM, VOLUME, NETWORK_POLICY];
const TICK: Duration = Duration::from_millis(10);

pub struct Recorder {
    start: Instant,
    history: Arc<Mutex<History>>,
    /// By [`Side`], as are the eras.
    clients: [Client; 2],
    watches: Mutex<Vec<(Side, Kind, Watch)>>,
    /// Each cluster's era, and its revision when that began.
    eras: Mutex<[Position; 2]>,
    /// The tenant's address leads to another cluster, or to none.
    blind: AtomicBool,
    super_changed: Notify,
}

impl Recorder {
    pub async fn start(name: &str, tenant: &Client, super_: &Client) -> Self {
        let recorder = Self {
            start: Instant::now(),
            history: Arc::new(Mutex::new(History { tenant: name.to_owned(), ..History::default() })),
            clients: [tenant.clone(), super_.clone()],
            watches: Mutex::default(),
            eras: Mutex::default(),
            blind: AtomicBool::new(false),
            super_changed: Notify::new(),
        };
        recorder.watch(Side::Super, 0).await;
        recorder.watch(Side::Tenant, 0).await;
        recorder
    }

    /// What takes in the syncer's writes to one side.
    pub fn observer(&self, side: Side) -> impl Fn(Exchange) + use<> {
        let (history, start) = (self.history.clone(), self.start);
        move |exchange| history.lock().writes.push(write(side, &exchange, start))
    }

    pub fn client(&self, side: Side) -> &Client {
        &self.clients[side as usize]
    }

    fn era(&self, side: Side) -> Position {
        self.eras.lock()[side as usize]
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn note(&self, what: impl Into<String>) {
        self.history().notes.push((self.now(), what.into()));
    }

    /// A revision that a side had `age` ago, or the first of its era.
    pub fn past_revision(&self, side: Side, age: Duration) -> u64 {
        let first = self.era(side);
        let (then, history) = (self.now().saturating_sub(age), self.history());
        let steps = history.objects.iter().filter(|(id, _)| id.side == side).flat_map(|(_, steps)| steps);
        steps.filter(|step| step.at <= then).map(|step| step.position).fold(first, Position::max).revision
    }

    /// While blind, it takes no soundings. Its watches wait for revisions that an empty etcd never reaches.
    pub fn set_blind(&self, blind: bool) {
        self.blind.store(blind, Ordering::Relaxed);
    }

    /// Call this while the cluster is down, before its revisions run backwards.
    pub fn end_era(&self, side: Side) {
        self.drain();
        self.watches.lock().retain(|(watched, ..)| *watched != side);
    }

    pub async fn begin_era(&self, side: Side) {
        self.watch(side, self.era(side).era + 1).await;
        self.super_changed.notify_one();
    }

    /// Records for as long as it is polled.
    pub async fn run(&self) -> Infallible {
        let pump = async {
            loop {
                self.drain();
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! { never = pump => never, never = self.sound() => never }
    }

    async fn sound(&self) -> Infallible {
        loop {
            self.super_changed.notified().await;
            let (asked, era, blind) = (self.now(), self.era(Side::Tenant).era, || self.blind.load(Ordering::Relaxed));
            let answer = if blind() { None } else { current_revision(self.client(Side::Tenant)).await };
            match answer.filter(|_| !blind() && era == self.era(Side::Tenant).era) {
                Some(revision) => self.history().soundings.push((asked, Position { era, revision })),
                None => self.super_changed.notify_one(),
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Takes what a cluster holds now as revision 0 of an era, and follows it from there.
    async fn watch(&self, side: Side, era: u32) {
        let own: &[Kind] = if side == Side::Tenant { &[SERVICE_ACCOUNT, EVENT] } else { &[] };
        let (client, position) = (self.client(side), Position { era, revision: 0 });
        let revision = current_revision(client).await.expect("the cluster answers");
        self.eras.lock()[side as usize] = Position { era, revision };
        for &kind in ON_BOTH_SIDES.iter().chain(own) {
            let mut watch = client.watch(kind).await;
            let listed: BTreeSet<Id> =
                watch.drain().into_iter().map(|change| self.record(side, kind, position, change)).collect();
            let (mut history, at) = (self.history(), self.now());
            for (id, steps) in &mut history.objects {
                let last = steps.last().filter(|last| id.side == side && id.is(kind) && !last.gone);
                let vanished = last.filter(|_| !listed.contains(id)).map(|last| last.object.clone());
                steps.extend(vanished.map(|object| Step { position, at, gone: true, object }));
            }
            drop(history);
            self.watches.lock().push((side, kind, watch));
        }
    }

    fn drain(&self) {
        for (side, kind, watch) in self.watches.lock().iter_mut() {
            for change in watch.drain() {
                let era = self.era(*side).era;
                self.record(*side, *kind, Position { era, revision: revision(&change.object) }, change);
                if *side == Side::Super {
                    self.super_changed.notify_one();
                }
            }
        }
    }

    fn record(&self, side: Side, kind: Kind, position: Position, change: Change) -> Id {
        let Change { action, mut object, at } = change;
        object["metadata"]["managedFields"].take();
        let id = Id::new(side, kind, text(&object["metadata"]["namespace"]), name(&object));
        let (at, mut history) = (at - self.start, self.history());
        let steps = history.objects.entry(id.clone()).or_default();
        // A restore can put an earlier bearer of the name in the place of a later one.
        let replaced =
            steps.last().filter(|last| !last.gone && last.object["metadata"]["uid"] != object["metadata"]["uid"]);
        let replaced = replaced.map(|last| Step { position, at, gone: true, object: last.object.clone() });
        steps.extend(replaced.into_iter().chain([Step { position, at, gone: action == Action::Deleted, object }]));
        id
    }
}

async fn current_revision(client: &Client) -> Option<u64> {
    let list = client.request(Method::GET, &LIMIT_RANGE.path(Some("default")), None).await.ok()?;
    Some(revision(&list))
}

fn write(side: Side, Exchange { request, body, code, answered }: &Exchange, start: Instant) -> Write {
    let (resource, subresource) = request.resource.split_once('/').unwrap_or((&request.resource, ""));
    let name = if request.name.is_empty() { text(&body["metadata"]["name"]) } else { &request.name };
    Write {
        target: Id { side, resource: resource.into(), namespace: request.namespace.clone(), name: name.into() },
        subresource: subresource.into(),
        verb: request.verb,
        precondition: body["preconditions"]["uid"].as_str().map(str::to_owned),
        grace: body["gracePeriodSeconds"].as_u64(),
        sent: request.at.saturating_duration_since(start),
        at: answered.saturating_duration_since(start),
        code: *code,
    }
}
