//! The objects of the two clusters, and their names.

/// The index of an ordinary Secret, and of a token Secret that its account lists.
pub const SECRETS: [u8; 2] = [0, TOKEN_SECRET];
pub const TOKEN_SECRET: u8 = 1;
/// The policy's index, where it is counted with the Secrets.
pub const POLICY: usize = 2;
pub const PODS: [u8; 2] = [0, 1];
pub const USUAL_GRACE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Secret(u8),
    SecretCopy(u8),
    /// The Secrets with the projected tokens of the pods of this name, one for each UID.
    Tokens(u8),
    Pod(u8),
    PodCopy(u8),
    Policy,
    PolicyCopy,
}

impl Name {
    pub const COUNT: usize = 12;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Secret(0),
        Self::Secret(1),
        Self::SecretCopy(0),
        Self::SecretCopy(1),
        Self::Tokens(0),
        Self::Tokens(1),
        Self::Pod(0),
        Self::Pod(1),
        Self::PodCopy(0),
        Self::PodCopy(1),
        Self::Policy,
        Self::PolicyCopy,
    ];

    pub fn index(self) -> usize {
        usize::from(match self {
            Self::Secret(number) => number,
            Self::SecretCopy(number) => 2 + number,
            Self::Tokens(number) => 4 + number,
            Self::Pod(number) => 6 + number,
            Self::PodCopy(number) => 8 + number,
            Self::Policy => 10,
            Self::PolicyCopy => 11,
        })
    }

    pub fn is_in_super(self) -> bool {
        !matches!(self, Self::Secret(_) | Self::Pod(_) | Self::Policy)
    }
}

/// Equality does a resource version's job. Only a label can bring an object back to an earlier state, and the model
/// then lets a write through that a server would refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Object {
    /// Counts from 1 under each name.
    pub uid: u8,
    /// A copy's original.
    pub of: u8,
    /// For a Secret or the policy, how many changes its name has had in the tenant. For tokens, a bit for each UID.
    pub content: u8,
    pub is_unfilled: bool,
    /// A pod has its node, and runs.
    pub started: bool,
    /// A pod's copy has the label that puts it under the policy.
    pub is_isolated: bool,
    /// A pod is being deleted.
    pub grace: Option<u8>,
    /// How many changes each Secret and the policy had had when a pod was created. Only the rules read it.
    pub floors: [u8; 3],
}

/// The UIDs that have their tokens, according to what is under [`Name::Tokens`].
pub fn token_holders(tokens: Option<Object>) -> impl Iterator<Item = u8> {
    let bits = tokens.unwrap_or_default().content;
    (1..8).filter(move |uid| bits & 1 << uid != 0)
}

/// An object or none in one word, since copying, comparing and hashing states is most of the checker's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Packed(pub u32);

/// The bits of each field.
const WIDTHS: [u32; 10] = [4, 3, 8, 1, 1, 1, 2, 4, 4, 4];

impl Packed {
    pub fn new(object: Option<Object>) -> Self {
        let Object { uid, of, content, is_unfilled, started, is_isolated, grace, floors: [first, second, third] } =
            object.unwrap_or_default();
        let grace = grace.map_or(0, |seconds| seconds + 1);
        let fields =
            [uid, of, content, is_unfilled.into(), started.into(), is_isolated.into(), grace, first, second, third];
        Self(fields.into_iter().zip(WIDTHS).rev().fold(0, |word, (field, width)| {
            assert!(u32::from(field) >> width == 0, "the bound is too large for a field");
            word << width | u32::from(field)
        }))
    }

    pub fn get(self) -> Option<Object> {
        let mut word = self.0;
        let [uid, of, content, is_unfilled, started, is_isolated, grace, floors @ ..] = WIDTHS.map(|width| {
            let field = word & ((1 << width) - 1);
            word >>= width;
            field as u8
        });
        let (is_unfilled, started, is_isolated) = (is_unfilled == 1, started == 1, is_isolated == 1);
        let grace = grace.checked_sub(1);
        (uid > 0).then_some(Object { uid, of, content, is_unfilled, started, is_isolated, grace, floors })
    }
}
