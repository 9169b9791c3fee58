//! Whether a claim gets its first copy, and whether its data goes with it.

use super::translate;
use crate::api::Kind;
use crate::sync::{Data, data};
use crate::translate::Refusal;
use crate::translate::event::Reason;
use crate::translate::json::text;
use crate::translate::policy::Policy;
use serde_json::Value;

/// Kubernetes removes it once no pod uses the claim.
const IN_USE: &str = "kubernetes.io/pvc-protection";

pub const FINALIZER: &str = "syncer.internal/claim";
pub const DATA: Data =
    Data { finalizer: FINALIZER, noun: "claim", kept: Reason::ClaimKept, is_adoptable: true, source };

/// The API server sets `dataSource` from a `dataSourceRef`.
fn source(claim: &Value) -> Option<(Kind, &str)> {
    let source = &claim["spec"]["dataSource"];
    let is_named = |kind: &Kind| source["kind"] == kind.name() && text(&source["apiGroup"]) == kind.0.group;
    Some(([Kind::CLAIM, Kind::SNAPSHOT].into_iter().find(is_named)?, text(&source["name"])))
}

pub fn is_in_use(claim: &Value) -> bool {
    data::has_finalizer(claim, IN_USE)
}

#[derive(Debug, PartialEq)]
pub enum FirstCopy {
    Make,
    /// The claim has had a volume, and a new copy would be empty.
    Lost,
    Refused(Refusal),
}

/// For a claim without a copy. `stand_in` is the syncer's volume of the name that this claim's would have.
pub fn first_copy(policy: &Policy, claim: &Value, stand_in: Option<&Value>) -> FirstCopy {
    // A claim that has never had a copy may have named a retained stand-in, and been bound to it.
    let has_picked = !text(&claim["spec"]["volumeName"]).is_empty() && !data::has_finalizer(claim, DATA.finalizer);
    let is_its_own = |volume: &Value| !has_picked && volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"];
    if translate::was_bound(claim) || stand_in.is_some_and(is_its_own) {
        return FirstCopy::Lost;
    }
    translate::admit(policy, claim).map_or_else(FirstCopy::Refused, |()| FirstCopy::Make)
}

/// Whether the data outlives a deleted claim with this volume. Whatever the volume's marks, the tenant has asked.
pub fn is_retained(volume: Option<&Value>) -> bool {
    volume.is_some_and(|volume| volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::json;

    fn claim(volume_name: &str, has_had_copy: bool) -> Value {
        let finalizers = Vec::from_iter(has_had_copy.then_some(DATA.finalizer));
        let mut claim =
            json!({"metadata": {"uid": "new", "finalizers": finalizers}, "spec": {"storageClassName": "fast"}});
        if !volume_name.is_empty() {
            claim["spec"]["volumeName"] = volume_name.into();
        }
        claim
    }

    fn stand_in(claim_uid: &str) -> Value {
        json!({"spec": {"claimRef": {"uid": claim_uid}}})
    }

    #[test]
    fn a_stand_in_shows_that_its_own_claim_has_had_data() {
        assert_eq!(first_copy(&Policy::default(), &claim("", true), None), FirstCopy::Make);
        assert_eq!(first_copy(&Policy::default(), &claim("", true), Some(&stand_in("old"))), FirstCopy::Make);
        assert_eq!(first_copy(&Policy::default(), &claim("", true), Some(&stand_in("new"))), FirstCopy::Lost);
        assert!(matches!(
            first_copy(&Policy::default(), &claim("retained", false), Some(&stand_in("new"))),
            FirstCopy::Refused(_)
        ));
    }

    #[test]
    fn only_retain_keeps_the_data() {
        let volume = |policy: &str| json!({"spec": {"persistentVolumeReclaimPolicy": policy}});
        assert_eq!([Some(&volume("Retain")), Some(&volume("Delete")), None].map(is_retained), [true, false, false]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_claim_that_names_a_volume_never_gets_an_empty_one(
            is_own_volume: bool,
            has_had_copy: bool,
            holder in proptest::option::of("new|old"),
        ) {
            let name = if is_own_volume { translate::stand_in_name(&claim("", false)) } else { "other".into() };
            let stand_in = holder.as_deref().map(stand_in);
            prop_assert_ne!(first_copy(&Policy::default(), &claim(&name, has_had_copy), stand_in.as_ref()), FirstCopy::Make);
        }
    }
}
