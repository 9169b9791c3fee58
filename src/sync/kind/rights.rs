//! The rights that the syncer uses. `syncer check` asks for them, and a test holds the shipped roles to them.

use crate::sync::context::caches::Place;
use crate::sync::context::settings::Feature;

pub const READ: &str = "get list watch";
pub const READ_WRITE: &str = "get list watch create update delete";

/// Verbs on resources. Both are lists with spaces, and a resource is `RESOURCE[.GROUP][/SUBRESOURCE]`.
#[derive(Clone, Debug)]
pub struct Right {
    pub place: Place,
    pub verbs: &'static str,
    pub resources: String,
    /// Empty for all, and for [`Place::Copies`].
    pub namespace: String,
    /// Empty for all.
    pub name: String,
    /// What fails without it, if the syncer works otherwise.
    pub only_for: Option<&'static str>,
    /// The right is used only while this is on.
    pub feature: Option<Feature>,
}

impl Right {
    pub fn to(place: Place, verbs: &'static str, resources: impl Into<String>) -> Self {
        let (namespace, name) = Default::default();
        Self { place, verbs, resources: resources.into(), namespace, name, only_for: None, feature: None }
    }

    pub fn with(self, feature: Feature) -> Self {
        Self { feature: Some(feature), ..self }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn only_for(self, feature: &'static str) -> Self {
        Self { only_for: Some(feature), ..self }
    }
}
