//! The next step for an object that holds data, from the facts about it and its copy's place.

use crate::sync::flow::occupant::Occupant;

#[derive(Clone, Copy, Debug)]
pub struct Original<'a> {
    pub uid: &'a str,
    pub deleting: bool,
    /// A pod still has it, so its deletion has to wait.
    pub in_use: bool,
}

impl Original<'_> {
    /// Its user has deleted it, and nothing holds it but the syncer.
    pub fn is_released(&self) -> bool {
        self.deleting && !self.in_use
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// Make a first copy, unless the original has had data.
    Create,
    Follow,
    /// Delete this very original's copy, and let the original go.
    Release,
    /// The copy is an earlier original's. It goes only by a proof.
    Orphan,
    /// Something that is no copy has the name.
    Blocked,
}

pub fn step(original: Option<Original<'_>>, occupant: Occupant<'_>) -> Step {
    match (original, occupant) {
        (Some(original), _) if original.is_released() => Step::Release,
        (Some(original), Occupant::Ours { of, .. }) if of == original.uid => Step::Follow,
        (_, Occupant::Ours { deleting: true, .. }) => Step::Nothing,
        (_, Occupant::Ours { .. }) => Step::Orphan,
        (Some(_), Occupant::Foreign) => Step::Blocked,
        (Some(original), Occupant::Nothing) if !original.deleting => Step::Create,
        (_, Occupant::Nothing | Occupant::Foreign) => Step::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::select;

    const LIVE: Original<'static> = Original { uid: "a", deleting: false, in_use: false };

    #[test]
    fn a_deleted_claim_is_followed_for_as_long_as_a_pod_has_it() {
        let (copy, deleted) = (Occupant::Ours { of: "a", deleting: false }, Original { deleting: true, ..LIVE });
        assert_eq!(step(Some(Original { in_use: true, ..deleted }), copy), Step::Follow);
        assert_eq!(step(Some(deleted), copy), Step::Release);
        assert_eq!([None, Some(Original { uid: "b", ..LIVE })].map(|it| step(it, copy)), [Step::Orphan; 2]);
        assert_eq!(
            [Occupant::Nothing, Occupant::Foreign].map(|it| step(Some(LIVE), it)),
            [Step::Create, Step::Blocked]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn data_is_neither_released_unasked_nor_given_to_another(
            (exists, deleting, in_use, copy_deleting) in any::<(bool, bool, bool, bool)>(),
            of in select(vec![None, Some("a"), Some("earlier")]),
        ) {
            let occupant = of.map_or(Occupant::Nothing, |of| Occupant::Ours { of, deleting: copy_deleting });
            match step(exists.then_some(Original { deleting, in_use, ..LIVE }), occupant) {
                Step::Release => prop_assert!(exists && deleting && !in_use),
                Step::Follow => prop_assert!(exists && of == Some("a")),
                Step::Create => prop_assert!(exists && !deleting && of.is_none()),
                Step::Orphan => prop_assert!(of.is_some() && !(exists && of == Some("a"))),
                Step::Nothing | Step::Blocked => prop_assert!(!exists || deleting || copy_deleting),
            }
        }
    }
}
