//! The syncer's caches, and when they count.

use super::Syncer;
use super::backlog::{Key, NOW};
use crate::flaw::Flaw;
use crate::object::{Name, Object};
use crate::servers::Servers;
use crate::setup::Needs;
use crate::watch::Watch;

/// The tenant's Secrets have none: their events only start a run, which reads for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cache {
    SecretCopies,
    Pods,
    PodCopies,
    Policies,
    PolicyCopies,
}

impl Cache {
    pub fn all(needs: Needs) -> impl Iterator<Item = Self> {
        let all = [Self::SecretCopies, Self::Pods, Self::PodCopies, Self::Policies, Self::PolicyCopies];
        all.into_iter().filter(move |cache| match cache {
            Self::SecretCopies => needs.secrets(),
            Self::Pods | Self::PodCopies => true,
            Self::Policies | Self::PolicyCopies => needs.policy(),
        })
    }

    pub fn of(name: Name) -> Option<Self> {
        match name {
            Name::Secret(_) => None,
            Name::SecretCopy(_) | Name::Tokens(_) => Some(Self::SecretCopies),
            Name::Pod(_) => Some(Self::Pods),
            Name::PodCopy(_) => Some(Self::PodCopies),
            Name::Policy => Some(Self::Policies),
            Name::PolicyCopy => Some(Self::PolicyCopies),
        }
    }

    pub fn names(self) -> impl Iterator<Item = Name> {
        Name::ALL.into_iter().filter(move |name| Self::of(*name) == Some(self))
    }
}

impl Syncer {
    pub fn watch(&self, name: Name) -> Watch {
        self.watches[name.index()]
    }

    pub fn awaits_list(&self, cache: Cache) -> bool {
        self.unlisted[cache as usize]
    }

    pub(super) fn is_current(&self, cache: Cache) -> bool {
        !self.awaits_list(cache) || self.has(Flaw::OldCacheCounts)
    }

    pub(super) fn are_current(&self, caches: impl IntoIterator<Item = Cache>) -> bool {
        caches.into_iter().all(|cache| self.is_current(cache))
    }

    fn is_watched(&self, name: Name) -> bool {
        Cache::of(name).is_none_or(|cache| !self.awaits_list(cache))
    }

    pub(super) fn cached(&self, name: Name) -> Option<Object> {
        self.watch(name).cached().get()
    }

    /// What the cache says if it is current, or else the server.
    pub(super) fn look(&self, name: Name, servers: &Servers) -> Option<Object> {
        if Cache::of(name).is_none_or(|cache| self.is_current(cache)) { self.cached(name) } else { servers.get(name) }
    }

    /// Whether a Secret's cached copy rests on a stale list that nothing has confirmed yet.
    ///
    /// The syncer cannot tell, and confirms after every list. Where the list was right, or the watch has caught up,
    /// that teaches it nothing, and the model saves those states.
    pub(super) fn is_unconfirmed(&self, name: Name) -> bool {
        self.unconfirmed & 1 << name.index() != 0
    }

    fn set_confirmed(&mut self, name: Name) {
        self.unconfirmed &= !(1 << name.index());
    }

    /// Puts an event on its way, if the server's state is news.
    pub fn notice(&mut self, name: Name, servers: &Servers) {
        let live = servers.packed(name);
        if self.watch(name).lacks(live) && self.is_watched(name) {
            let mut watch = self.watch(name);
            watch.send(live);
            if Cache::of(name).is_none() && !self.has(Flaw::CachedRead) {
                watch.deliver();
            }
            self.take_in(name, watch, true);
        }
    }

    pub fn deliver(&mut self, name: Name) {
        let mut watch = self.watch(name);
        watch.deliver();
        self.take_in(name, watch, true);
    }

    /// The answer to a request. Older events no longer count.
    pub(super) fn read(&mut self, name: Name, servers: &Servers) -> Option<Object> {
        if self.is_watched(name) {
            self.take_in(name, Watch::listed(servers.packed(name)), false);
        }
        servers.get(name)
    }

    /// Lists a cache. `stale` is a name that the list shows as it once was, with the events since then.
    pub fn list(&mut self, cache: Cache, stale: Option<(Name, Watch)>, servers: &Servers) {
        self.unlisted[cache as usize] = false;
        for name in cache.names() {
            let past = stale.filter(|(it, _)| *it == name).map(|(_, past)| past);
            self.unconfirmed |= u16::from(past.is_some() && matches!(name, Name::SecretCopy(_))) << name.index();
            self.take_in(name, past.unwrap_or(Watch::listed(servers.packed(name))), false);
        }
        match cache {
            Cache::SecretCopies => self.forget_verdicts_on_secrets(),
            Cache::Pods | Cache::PodCopies => {}
            Cache::Policies | Cache::PolicyCopies => self.policies_listed(),
        }
    }

    /// The cache's epoch has ended. Nothing reads what it holds until its next list, so that is dropped.
    pub(super) fn unlist(&mut self, cache: Cache) {
        self.unlisted[cache as usize] = true;
        for name in cache.names() {
            let kept = if self.has(Flaw::OldCacheCounts) { self.watch(name).cached() } else { Default::default() };
            self.watches[name.index()] = Watch::listed(kept);
            self.set_confirmed(name);
        }
    }

    fn take_in(&mut self, name: Name, watch: Watch, watched: bool) {
        let old = self.cached(name);
        self.watches[name.index()] = watch;
        if !watch.is_late() {
            self.set_confirmed(name);
        }
        let new = self.cached(name);
        match name {
            Name::Pod(pod) if old.map(|it| it.uid) != new.map(|it| it.uid) => self.meet_pod(pod, watched),
            Name::Policy | Name::PolicyCopy if old != new => self.backlog.add(Key::Policy, NOW),
            _ => {}
        }
    }
}
