//! The kinds and objects that flags have named. The registry is made from them.

use crate::api::{Kind, Offered};
use crate::engine::Key;
use crate::translate::quantity::Amounts;
use std::collections::HashMap;

/// A namespace and a name.
pub type Named = (String, String);

#[derive(Default)]
pub struct Offers {
    /// The kinds of `--sync`, and NetworkPolicies unless `--no-sync` names them.
    pub synced: Vec<Offered>,
    /// The kinds in `--namespace-template`.
    pub stamped: Vec<Kind>,
    /// The kinds of `--mirror`.
    pub mirrored: Vec<Offered>,
    pub mirror_labels: HashMap<Kind, Vec<(String, String)>>,
    /// The kinds of `--sync-up`.
    pub coming_up: Vec<Kind>,
    pub shares: Vec<Share>,
    /// The kind of the Gateways, with `--allow-gateway`.
    pub gateway_kind: Option<Kind>,
    pub gateways: Vec<Named>,
    /// The limits of `--tenant-quota`.
    pub quota: Amounts,
}

/// One object of the platform's, and the name under which the tenant has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub kind: Kind,
    pub source: Named,
    pub target: Named,
}

impl Share {
    /// Its worker brings the source into the tenant, and then copies it down like any other original.
    pub fn key(&self) -> Key {
        Key::down(self.kind, self.target.0.as_str(), self.target.1.as_str())
    }
}

impl Offers {
    pub fn syncs(&self, kind: Kind) -> bool {
        self.synced.iter().any(|offered| offered.kind == kind)
    }

    pub fn share(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Share> {
        self.shares.iter().find(|it| it.kind == kind && it.target.0 == namespace && it.target.1 == name)
    }

    /// The kinds that the tenant may lack.
    pub fn named_kinds(&self) -> impl Iterator<Item = Kind> {
        self.synced.iter().chain(&self.mirrored).map(|offered| offered.kind).chain(self.gateway_kind)
    }
}
