//! `syncer status` and `syncer explain`. They read the two clusters, and so work whether or not a syncer runs.

mod differences;
pub mod explain;
mod state;
pub mod status;

use super::connect::{self, Clusters};
use super::flags::Flags;
use super::{Error, settings};
use crate::api::{Cluster, Kind, Object};
use crate::sync::Settings;
use crate::translate::Rules;
use crate::translate::event::Reason;
use crate::translate::json::text;
use crate::translate::marks::{self, Marks};
use std::collections::HashMap;

/// Both clusters, and what the syncer has said about the tenant's objects.
struct Inspector {
    tenant: Cluster,
    host: Cluster,
    rules: Rules,
    settings: Settings,
    /// By the name of the super namespace.
    namespaces: HashMap<String, Object>,
    /// The syncer's own Events, oldest first, by the UID of their subject.
    reports: HashMap<String, Vec<(Reason, String)>>,
}

impl Inspector {
    /// Reads the Events of one namespace, or with an empty one, of all.
    async fn new(flags: &Flags, namespace: &str) -> Result<Self, Error> {
        let clusters = connect::once(&flags.connection).await?;
        let namespaces =
            clusters.own_namespaces().await?.into_iter().map(|copy| (copy.name.to_string(), copy)).collect();
        let (rules, settings) = settings::resolve(flags, &clusters).await?;
        let Clusters { tenant, host, name, .. } = clusters;
        let query = [("labelSelector", &*marks::selector(&name)), ("fieldSelector", "source=syncer")];
        let mut events = tenant.list(Kind::EVENT, namespace, &query).await?;
        events.sort_by_key(|event| event.version);
        let mut reports: HashMap<String, Vec<_>> = HashMap::new();
        for event in events.iter().filter_map(|event| event.value().ok()) {
            let report = Reason::named(text(&event["reason"])).map(|reason| (reason, text(&event["message"]).into()));
            reports.entry(text(&event["involvedObject"]["uid"]).into()).or_default().extend(report);
        }
        Ok(Self { tenant, host, rules, settings, namespaces, reports })
    }

    /// The super namespace, if it may hold copies. Only then does the syncer have rights in it.
    fn readable_namespace(&self, namespace: &str) -> Option<&str> {
        let copy = self.namespaces.get(&self.rules.tenant.namespace(namespace))?;
        (!copy.deleting && !Marks::of(copy).annotations.ready.is_empty()).then_some(&copy.name)
    }

    fn reports_on(&self, original: &Object) -> &[(Reason, String)] {
        self.reports.get(&*original.uid).map_or(&[], Vec::as_slice)
    }
}
