//! The policy's worker, and the barrier that holds pods behind it, after `src/kinds/network_policy/`.

use super::backlog::{Key, NOW};
use super::{Cache, Run, Syncer, Worker, text};
use crate::flaw::Flaw;
use crate::object::{Name, Object, PODS};
use crate::product::proof::{Fate, Sign, fate_of};
use crate::servers::{Servers, Write};

impl Syncer {
    /// The policies, or their copies, have been listed.
    pub(super) fn policies_listed(&mut self) {
        if self.cached(Name::Policy).or(self.cached(Name::PolicyCopy)).is_some() {
            let age = if self.has(Flaw::ListedPolicyIsLater) { NOW } else { self.backlog.unknown() };
            self.backlog.add(Key::Policy, age);
        }
    }

    /// A consistent list that the cache agrees with, its verdict, and the waiting pods' look at that, in one step.
    pub fn catch_up(&mut self, servers: &Servers) -> Option<()> {
        let agrees = self.cached(Name::Policy) == servers.get(Name::Policy) || self.has(Flaw::BarrierTrustsCache);
        let asking = PODS.map(|pod| (self.is_waiting(pod) && !self.backlog.has_caught_up(pod)).then_some(pod));
        (agrees && self.is_current(Cache::Policies) && asking != [None; 2]).then_some(())?;
        if !self.are_current([Cache::PolicyCopies, Cache::PodCopies]) && !self.has(Flaw::UnlistedIsSettled) {
            self.backlog.add(Key::Relabel, self.backlog.unknown());
        }
        asking.into_iter().flatten().for_each(|pod| self.backlog.catch_up(pod));
        Some(())
    }

    /// Passes its place in the backlog on to the pods whose label is due to change.
    pub fn relabel(&mut self) -> Option<()> {
        let age = self.backlog.age_of(Key::Relabel)?;
        self.are_current([Cache::Policies, Cache::Pods, Cache::PolicyCopies, Cache::PodCopies]).then_some(())?;
        self.backlog.begin_run(Key::Relabel);
        for pod in PODS {
            if self.may_be_mislabelled(pod) && !self.has(Flaw::PodsAreNotRelabelled) {
                self.backlog.add(Key::Pod(pod), age);
            }
        }
        self.backlog.end_run(Key::Relabel, true);
        Some(())
    }

    fn may_be_mislabelled(&self, pod: u8) -> bool {
        let (name, Some(original)) = (Name::PodCopy(pod), self.cached(Name::Pod(pod))) else { return false };
        let is_in_doubt = self.run_of(Worker::Pod(pod)).is_some_and(|run| run.write.name() == name);
        is_in_doubt && !self.has(Flaw::WriteUnderWayIsIgnored)
            || self.cached(name).is_some_and(|copy| copy.of == original.uid && self.labelled(copy) != copy)
    }

    /// A pod's copy with the label that it is due.
    pub(super) fn labelled(&self, copy: Object) -> Object {
        Object { is_isolated: self.cached(Name::Policy).is_some(), ..copy }
    }

    pub(super) fn run_policy(&mut self, servers: &Servers) -> Option<Run> {
        // Every change and every list puts the key into the backlog, so it has no other reason to run.
        self.backlog.age_of(Key::Policy)?;
        self.are_current([Cache::Policies, Cache::PolicyCopies]).then_some(())?;
        self.backlog.begin_run(Key::Policy);
        let (name, copy) = (Name::PolicyCopy, self.cached(Name::PolicyCopy));
        let is_copied = |it: Object| copy.is_some_and(|copy| (copy.of, copy.content) == (it.uid, it.content));
        if !self.cached(Name::Policy).is_none_or(is_copied) && !self.has(Flaw::CachedPolicy) {
            self.read(Name::Policy, servers);
        }
        let original = self.cached(Name::Policy);
        let write = match (original, copy) {
            (_, Some(target)) if original.is_none_or(|it| it.uid != target.of) => {
                let sign = Sign::Read(servers.get(Name::Policy).map(|it| text(it.uid)));
                let is_gone = fate_of(text(target.of), false, sign) == Fate::Delete || self.has(Flaw::NoProof);
                // A successor's copy is still to be made, so such a run is no success.
                if !is_gone || original.is_some() && !self.has(Flaw::HalfReplacedPolicy) {
                    self.conclude_policy(false);
                }
                is_gone.then_some(Write::Delete { name, target, only_unchanged: true, grace: 0 })?
            }
            (Some(Object { content, .. }), Some(from)) if content != from.content => {
                Write::Update { name, from, to: Object { content, ..from } }
            }
            (Some(original), None) => Write::Create(name, Object { of: original.uid, ..original }),
            _ => {
                self.conclude_policy(true);
                return None;
            }
        };
        Some(Run::new([None; 2], write))
    }

    pub(super) fn conclude_policy(&mut self, has_succeeded: bool) {
        self.backlog.add(Key::Relabel, self.backlog.age_of(Key::Policy).unwrap_or(NOW));
        self.backlog.end_run(Key::Policy, has_succeeded);
    }
}
