//! What proves that a copy's original is gone. Absence from a cache never does.

/// What is known of the name that a copy's original had.
#[derive(Clone, Copy, Debug)]
pub enum Sign<'a> {
    /// The cache has another object under it, or none.
    NotCached,
    /// The watch showed the deletion of the object with this UID.
    SeenDeleted(&'a str),
    /// A consistent read found the object with this UID, or none. An error is no such answer.
    Read(Option<&'a str>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Nothing is proved without a consistent read.
    MustRead,
    /// The original exists, and the cache is behind.
    Alive,
    /// It is gone, but nobody was seen to delete it, and its copy holds data.
    Keep,
    Delete,
}

/// `of` is the UID that the copy records. The last two fates hold once the tenant has shown its identity again.
pub fn fate_of(of: &str, holds_data: bool, sign: Sign<'_>) -> Fate {
    match sign {
        Sign::SeenDeleted(uid) if uid == of => Fate::Delete,
        Sign::SeenDeleted(_) | Sign::NotCached => Fate::MustRead,
        Sign::Read(Some(uid)) if uid == of => Fate::Alive,
        Sign::Read(_) if holds_data => Fate::Keep,
        Sign::Read(_) => Fate::Delete,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_successor_proves_as_much_as_a_missing_name() {
        for sign in [Sign::Read(None), Sign::Read(Some("successor"))] {
            assert_eq!([false, true].map(|holds_data| fate_of("u", holds_data, sign)), [Fate::Delete, Fate::Keep]);
        }
        assert_eq!(fate_of("u", true, Sign::SeenDeleted("u")), Fate::Delete);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// A name has had the UIDs before `live`. Each was deleted, or was lost in a restore.
        #[test]
        fn no_true_sign_costs_a_live_copy_or_undeleted_data(
            was_deleted in prop::collection::vec(any::<bool>(), 1..4),
            has_live in any::<bool>(),
            of in 0..4usize,
            holds_data in any::<bool>(),
        ) {
            let uids = ["0", "1", "2", "3"];
            let live = has_live.then_some(uids[was_deleted.len()]);
            let deletions = uids.iter().zip(&was_deleted).filter(|(_, deleted)| **deleted).map(|(uid, _)| Sign::SeenDeleted(uid));
            for sign in deletions.chain([Sign::NotCached, Sign::Read(live)]) {
                if fate_of(uids[of], holds_data, sign) == Fate::Delete {
                    prop_assert_ne!(live, Some(uids[of]));
                    prop_assert!(!holds_data || was_deleted.get(of) == Some(&true));
                }
            }
            prop_assert_ne!(fate_of(uids[of], holds_data, Sign::Read(live)), Fate::MustRead);
        }
    }
}
