//! The two API servers. `e2e/tests/suite/assumptions.rs` holds real ones to what this file assumes.

use crate::object::{Name, Object, Packed, token_holders};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    Create(Name, Object),
    Update {
        name: Name,
        from: Object,
        to: Object,
    },
    /// With `target` as its precondition: its UID, or if `only_unchanged` its version too.
    Delete {
        name: Name,
        target: Object,
        only_unchanged: bool,
        grace: u8,
    },
    /// The Secret with a pod's projected tokens, whose name has that pod's UID in it.
    CreateTokens {
        pod: u8,
        uid: u8,
    },
    DeleteTokens {
        pod: u8,
        uid: u8,
    },
}

impl Write {
    pub fn delete(name: Name, target: Object, grace: u8) -> Self {
        Self::Delete { name, target, only_unchanged: false, grace }
    }

    pub fn name(self) -> Name {
        match self {
            Self::Create(name, _) | Self::Update { name, .. } | Self::Delete { name, .. } => name,
            Self::CreateTokens { pod, .. } | Self::DeleteTokens { pod, .. } => Name::Tokens(pod),
        }
    }

    /// Whether a successor can keep this write from doing harm, however late it arrives. A create has no precondition,
    /// and a successor that finds a label right writes nothing that would make the removal's fail.
    pub fn may_be_late(self) -> bool {
        match self {
            Self::Create(..) | Self::CreateTokens { .. } => false,
            Self::Update { from, to, .. } => to.is_isolated || !from.is_isolated,
            Self::Delete { .. } | Self::DeleteTokens { .. } => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Servers {
    objects: [Packed; Name::COUNT],
    last_uids: [u8; Name::COUNT],
}

impl Servers {
    /// A consistent read.
    pub fn get(&self, name: Name) -> Option<Object> {
        self.packed(name).get()
    }

    pub fn packed(&self, name: Name) -> Packed {
        self.objects[name.index()]
    }

    fn set(&mut self, name: Name, object: Option<Object>) {
        self.objects[name.index()] = Packed::new(object);
    }

    pub fn last_uid(&self, name: Name) -> u8 {
        self.last_uids[name.index()]
    }

    pub fn shows_start(&self, pod: u8, uid: u8) -> bool {
        self.get(Name::Pod(pod)).is_some_and(|live| live.uid == uid && live.started)
    }

    /// The UIDs that have their tokens, among the pods of this name.
    pub fn tokens(&self, pod: u8) -> impl Iterator<Item = u8> + use<> {
        token_holders(self.get(Name::Tokens(pod)))
    }

    fn change_tokens(&mut self, pod: u8, change: impl FnOnce(u8) -> u8) {
        let content = change(self.get(Name::Tokens(pod)).unwrap_or_default().content);
        self.set(Name::Tokens(pod), (content != 0).then_some(Object { uid: 1, content, ..Object::default() }));
    }

    /// The super cluster's objects alone.
    pub fn backup(&self) -> Self {
        let mut backup = Self::default();
        backup.restore(self);
        backup
    }

    /// Sets the super cluster back. No UID is given out twice even then.
    pub fn restore(&mut self, backup: &Self) {
        for name in Name::ALL.into_iter().filter(|name| name.is_in_super()) {
            self.objects[name.index()] = backup.packed(name);
        }
    }

    /// Returns whether it succeeded. A write that fails changes nothing.
    pub fn apply(&mut self, write: Write) -> bool {
        match write {
            Write::Create(name, object) if self.get(name).is_none() => {
                self.last_uids[name.index()] += 1;
                self.set(name, Some(Object { uid: self.last_uid(name), ..object }));
            }
            Write::Update { name, from, to } if self.get(name) == Some(from) => self.set(name, Some(to)),
            Write::Create(..) | Write::Update { .. } => return false,
            Write::Delete { name, target, only_unchanged, grace } => {
                let Some(live) = self.get(name) else { return true };
                if live.uid != target.uid || only_unchanged && live != target {
                    return false;
                }
                let grace = live.grace.map_or(grace, |earlier| earlier.min(grace));
                self.set(name, (live.started && grace > 0).then_some(Object { grace: Some(grace), ..live }));
            }
            Write::CreateTokens { pod, uid } => self.change_tokens(pod, |bits| bits | 1 << uid),
            Write::DeleteTokens { pod, uid } => self.change_tokens(pod, |bits| bits & !(1 << uid)),
        }
        true
    }
}
