//! The two API servers. `e2e/tests/suite/assumptions.rs` holds real ones to what this file assumes.

use std::hash::{Hash, Hasher};

/// The index of an ordinary Secret, and of a token Secret that its account lists. Every pod needs both.
pub const SECRETS: [u8; 2] = [0, TOKEN_SECRET];
pub const TOKEN_SECRET: u8 = 1;
pub const PODS: [u8; 2] = [0, 1];
pub const USUAL_GRACE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Secret(u8),
    SecretCopy(u8),
    Pod(u8),
    PodCopy(u8),
}

impl Name {
    pub const ALL: [Self; 8] = {
        use Name::{Pod, PodCopy, Secret, SecretCopy};
        [Secret(0), Secret(1), SecretCopy(0), SecretCopy(1), Pod(0), Pod(1), PodCopy(0), PodCopy(1)]
    };

    pub fn index(self) -> usize {
        usize::from(match self {
            Self::Secret(number) => number,
            Self::SecretCopy(number) => 2 + number,
            Self::Pod(number) => 4 + number,
            Self::PodCopy(number) => 6 + number,
        })
    }
}

/// No object returns to an earlier state, so equality does a resource version's job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// Counts from 1 under each name.
    pub uid: u8,
    /// A copy's original.
    pub of: u8,
    /// A Secret's content: how many changes its name has had in the tenant.
    pub generation: u8,
    pub is_unfilled: bool,
    /// A pod has its node, and runs.
    pub started: bool,
    /// A pod is being deleted.
    pub grace: Option<u8>,
    /// Each Secret's generation when a pod was created. Only the rules read it.
    pub floors: [u8; 2],
}

/// In one piece, since hashing is most of the checker's work.
impl Hash for Object {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { uid, of, generation, is_unfilled, started, grace, floors: [first, second] } = *self;
        let bytes = [uid, of, generation, is_unfilled.into(), started.into(), grace.unwrap_or(u8::MAX), first, second];
        hasher.write_u64(u64::from_le_bytes(bytes));
    }
}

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

    pub fn name(self) -> Option<Name> {
        match self {
            Self::Create(name, _) | Self::Update { name, .. } | Self::Delete { name, .. } => Some(name),
            Self::CreateTokens { .. } | Self::DeleteTokens { .. } => None,
        }
    }

    pub fn is_create(self) -> bool {
        matches!(self, Self::Create(..) | Self::CreateTokens { .. })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Servers {
    objects: [Option<Object>; 8],
    last_uids: [u8; 8],
    /// For each pod's name, a bit for each UID that has its tokens.
    tokens: [u8; 2],
}

impl Servers {
    /// A consistent read.
    pub fn get(&self, name: Name) -> Option<Object> {
        self.objects[name.index()]
    }

    pub fn last_uid(&self, name: Name) -> u8 {
        self.last_uids[name.index()]
    }

    pub fn shows_start(&self, pod: u8, uid: u8) -> bool {
        self.get(Name::Pod(pod)).is_some_and(|live| live.uid == uid && live.started)
    }

    /// The UIDs that have their tokens, among the pods of this name.
    pub fn tokens(&self, pod: u8) -> impl Iterator<Item = u8> + use<> {
        let bits = self.tokens[usize::from(pod)];
        (1..8).filter(move |uid| bits & 1 << uid != 0)
    }

    /// Returns whether it succeeded. A write that fails changes nothing.
    pub fn apply(&mut self, write: Write) -> bool {
        match write {
            Write::Create(name, object) if self.get(name).is_none() => {
                self.last_uids[name.index()] += 1;
                self.objects[name.index()] = Some(Object { uid: self.last_uid(name), ..object });
            }
            Write::Update { name, from, to } if self.get(name) == Some(from) => self.objects[name.index()] = Some(to),
            Write::Create(..) | Write::Update { .. } => return false,
            Write::Delete { name, target, only_unchanged, grace } => {
                let Some(live) = self.get(name) else { return true };
                if live.uid != target.uid || only_unchanged && live != target {
                    return false;
                }
                let grace = live.grace.map_or(grace, |earlier| earlier.min(grace));
                self.objects[name.index()] =
                    (live.started && grace > 0).then_some(Object { grace: Some(grace), ..live });
            }
            Write::CreateTokens { pod, uid } => self.tokens[usize::from(pod)] |= 1 << uid,
            Write::DeleteTokens { pod, uid } => self.tokens[usize::from(pod)] &= !(1 << uid),
        }
        true
    }
}
