//! One super namespace for each of the tenant's, set up before anything else goes into it.

use super::job::{self, Job, Part};
use super::report::is_from_super;
use super::{Error, Result, Syncer};
use crate::api::{Kind, Object, Write};
use crate::engine::{Change, Key, Priority};
use crate::translate::event::Reason;
use crate::translate::json::{self, at, object, text};
use crate::translate::marks::{self, EXTRA_KINDS, Marks, READY};
use crate::translate::{names, namespace, sent};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::Instant;

/// Lets the failures of a namespace's many keys add up to one check.
const RECHECK_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    /// Namespaces that are marked ready, and may have lost something since.
    suspect: Mutex<HashSet<Arc<str>>>,
    /// Held from counting the super namespaces to adding one.
    creating: tokio::sync::Mutex<()>,
    /// Namespaces that `--max-namespaces` keeps out.
    refused: Mutex<HashSet<Key>>,
    setup: OnceLock<String>,
}

pub fn key(namespace: &str) -> Key {
    Key::new(Kind::NAMESPACE, "", namespace)
}

impl Syncer {
    /// The tenant namespaces that have a super namespace.
    pub fn super_namespaces(&self) -> Vec<String> {
        let copies = self.shared(Kind::NAMESPACE).all();
        copies
            .iter()
            .filter_map(|copy| marks::origin(&self.rules.tenant, Kind::NAMESPACE, copy))
            .map(|origin| origin.name)
            .collect()
    }

    /// Whether the super namespace has ever been ready, and so may hold copies.
    pub fn was_set_up(&self, namespace: &str) -> bool {
        let copy = self.shared(Kind::NAMESPACE).peek("", &self.rules.tenant.namespace(namespace));
        copy.and_then(|copy| marks::origin(&self.rules.tenant, Kind::NAMESPACE, &copy))
            .is_some_and(|origin| !origin.ready.is_empty())
    }

    fn stamped_objects(&self) -> impl Iterator<Item = (Kind, Value)> {
        namespace::fixtures(&self.rules).into_iter().chain(self.settings.template.iter().cloned())
    }

    /// Changes with anything that a set-up puts into a namespace.
    fn setup(&self) -> &str {
        self.namespaces.setup.get_or_init(|| {
            let objects: Vec<Value> = self.stamped_objects().map(|(_, object)| object).collect();
            json::fingerprint(&json!([objects, self.settings.access_binding, self.rules.policy.pod_security.as_str()]))
        })
    }
}

impl Job {
    /// This key's super namespace, once new copies may go into it.
    pub fn ready_namespace(&self) -> Result<Arc<Object>> {
        let copy = self.shared(Kind::NAMESPACE).peek("", &self.super_namespace());
        copy.filter(|copy| !copy.deleting && Marks::of(copy).annotations.ready == self.setup())
            .ok_or_else(|| self.wait_for(&key(&self.key.namespace)))
    }

    /// Asks the super cluster whether this key's super namespace exists and has ever been ready.
    pub async fn has_usable_namespace(&self) -> Result<bool> {
        let live = self.host.get(Kind::NAMESPACE, "", &self.super_namespace()).await?;
        Ok(live.is_some_and(|live| !Marks::of(&live).annotations.ready.is_empty()))
    }
}

pub fn copy_changed(syncer: &Arc<Syncer>, change: &Change<'_>) {
    let Some(origin) = [Some(change.object), change.old]
        .into_iter()
        .flatten()
        .find_map(|copy| marks::origin(&syncer.rules.tenant, Kind::NAMESPACE, copy))
    else {
        return;
    };
    if change.new.is_none() || change.old.is_some_and(|old| old.uid != change.object.uid) {
        syncer.copies.forget_namespace(&origin.name);
        let refused = std::mem::take(&mut *syncer.namespaces.refused.lock());
        refused.into_iter().for_each(|key| syncer.queue.add(key, Priority::Background));
        syncer.queue.add(key(&origin.name), Priority::Fresh);
    }
    syncer.start_needed_watches(&origin.name.as_str().into());
    syncer.queue.announce(&key(&origin.name));
}

pub fn recheck(syncer: &Syncer, namespace: &Arc<str>) {
    if syncer.queue.is_open() {
        syncer.namespaces.suspect.lock().insert(namespace.clone());
        syncer.queue.add_at(key(namespace), Instant::now() + RECHECK_DELAY, Priority::Fresh);
    }
}

/// Somebody may have deleted the binding or the pods' account, and neither is watched.
pub fn recheck_after(job: &Job, error: &Error) {
    let Some(error) = error.api().filter(|error| is_from_super(error) && !job.key.namespace.is_empty()) else { return };
    if error.is_unauthorized() || error.to_string().contains(names::POD_ACCOUNT) {
        recheck(job, &job.key.namespace);
    }
}

pub async fn reconcile(job: &Job) -> Result {
    let (tenant, name) = (&job.rules.tenant, job.rules.tenant.namespace(&job.key.name));
    let original = job.original().await?;
    let copy = job.shared(Kind::NAMESPACE).current("", &name).await?;
    let origin = copy.as_ref().and_then(|copy| marks::origin(tenant, Kind::NAMESPACE, copy));
    let origin = origin.filter(|origin| origin.identity == job.rules.identity);
    match (original, copy, origin) {
        (_, Some(copy), Some(_)) if copy.deleting => Ok(()),
        (Some(original), Some(copy), Some(origin)) => {
            if origin.uid != *original.uid {
                // The same name again. Each copy in it has its own original to answer to, so the namespace can stay.
                job.confirm_gone(Kind::NAMESPACE, &job.key.name, &origin.uid).await?;
            }
            job.reported(&original, update(job, &original, &copy, &origin.ready).await).await
        }
        (Some(original), Some(_), None) => {
            job.report_blocked(&original).await;
            // It lacks our label, so no watch will tell when it goes.
            Err(Error::Behind("a namespace that is in the way"))
        }
        (Some(original), None, _) if !original.deleting => job.reported(&original, create(job, &original).await).await,
        (None, Some(copy), Some(origin)) => delete(job, &copy, !origin.ready.is_empty()).await,
        _ => Ok(()),
    }
}

async fn create(job: &Job, original: &Object) -> Result {
    let _turn = job.namespaces.creating.lock().await;
    let (copies, most) = (job.shared(Kind::NAMESPACE), job.settings.max_namespaces);
    // Every pod needs the API server's Service in `default`.
    if copies.all().len() >= most && &*original.name != "default" {
        job.namespaces.refused.lock().insert(job.key.clone());
        let message =
            format!("Nothing in this namespace will run: the operator allows {most} namespaces (--max-namespaces)");
        job.report(original, Reason::PolicyRefused, &message).await;
        return Ok(());
    }
    job::create(copies, &namespace::wish(&job.rules, &original.value()?)).await.map(drop)
}

async fn update(job: &Job, original: &Object, copy: &Object, ready: &str) -> Result {
    let suspect = job.namespaces.suspect.lock().remove(&job.key.name);
    let set_up = match ready == job.setup() && !suspect {
        true => Ok(()),
        false => set_up(job, &copy.name, ready.is_empty()).await,
    };
    if set_up.is_err() && suspect {
        job.namespaces.suspect.lock().insert(job.key.name.clone());
    }
    let mut wish = namespace::wish(&job.rules, &original.value()?);
    let ready = if set_up.is_ok() { job.setup() } else { ready };
    if !ready.is_empty() {
        object(at(&mut wish, "metadata/annotations")).insert(READY.into(), ready.into());
    }
    let extra_kinds = Vec::from_iter(job.settings.extra_kinds.iter().map(|extra| extra.kind.resource()));
    if !extra_kinds.is_empty() {
        object(at(&mut wish, "metadata/annotations")).insert(EXTRA_KINDS.into(), extra_kinds.join(",").into());
    }
    job.converge(job.shared(Kind::NAMESPACE), Part::Body, &copy.value()?, |live| sent::merge_metadata(live, &wish))
        .await?;
    set_up
}

async fn set_up(job: &Job, name: &str, is_new: bool) -> Result {
    bind(job, name, is_new).await?;
    let stamped = async {
        for (kind, template) in job.stamped_objects() {
            ensure(job, kind, namespace::stamp(&job.rules, kind, &template, name), is_new).await?;
        }
        // A quota is not in force until its controller has counted. `used` never gets what nothing can count.
        for quota in job.host.list(Kind::QUOTA, name, &[]).await? {
            let quota = quota.value()?;
            if json::fields(&quota["spec"]["hard"]).any(|(resource, _)| quota["status"]["hard"][resource].is_null()) {
                return Err(Error::Behind("a ResourceQuota's status"));
            }
        }
        Ok(())
    };
    match stamped.await {
        Err(Error::Api(error)) if is_new && error.is_unauthorized() && job.settings.access_binding.is_some() => {
            tracing::debug!(%error, "the new RoleBinding is not in force yet");
            Err(Error::Behind("the super cluster's authorizer"))
        }
        other => other,
    }
}

/// Lets the syncer into a super namespace. A binding's role cannot change, so another role takes a new binding.
async fn bind(job: &Job, namespace: &str, is_new: bool) -> Result {
    let Some(binding) = &job.settings.access_binding else { return Ok(()) };
    let (kind, name) = (Kind::ROLE_BINDING, names::ACCESS_BINDING);
    let wish = namespace::stamp(&job.rules, kind, binding, namespace);
    let create = || job.host.write(kind, namespace, name, Write::Create(&wish));
    if is_new {
        match create().await {
            Err(error) if error.code() == Some(409) => {}
            other => return Ok(other.map(drop)?),
        }
    }
    if let Some(live) = job.host.get(kind, namespace, name).await? {
        if json::satisfies(&live.value()?, &wish) {
            return Ok(());
        }
        job.host.delete(kind, &live, None).await?;
    }
    Ok(create().await.map(drop)?)
}

/// These names are the operator's and the syncer's, so whatever else has one gives way.
async fn ensure(job: &Job, kind: Kind, mut wish: Value, is_new: bool) -> Result {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&wish["metadata"][field]).to_owned());
    let mut live = if is_new { None } else { job.host.get(kind, &namespace, &name).await? };
    if live.is_none() {
        match job.host.write(kind, &namespace, &name, Write::Create(&wish)).await {
            Err(error) if error.code() == Some(409) => live = job.host.get(kind, &namespace, &name).await?,
            other => return warn_of_dropped_fields(kind, &wish, &other?),
        }
    }
    let live = live.ok_or(Error::Behind("an object of the namespace's set-up"))?;
    let is_stamped =
        Marks::of(&live).belong_to(&job.rules.tenant) && marks::origin(&job.rules.tenant, kind, &live).is_none();
    if !is_stamped || !json::satisfies(&live.value()?, &wish) {
        *at(&mut wish, "metadata/resourceVersion") = live.version.to_string().into();
        let stored = job.host.write(kind, &namespace, &name, Write::Replace(&wish)).await?;
        return warn_of_dropped_fields(kind, &wish, &stored);
    }
    Ok(())
}

/// A misspelt field would silently weaken a quota or a network policy.
fn warn_of_dropped_fields(kind: Kind, wish: &Value, stored: &Object) -> Result {
    let fields = json::dropped(wish, &stored.value()?);
    if !fields.is_empty() {
        let object = format!("{kind} {}/{}", stored.namespace, stored.name);
        tracing::warn!(%object, ?fields, "the super cluster dropped fields of --namespace-template; check their spelling");
    }
    Ok(())
}

async fn delete(job: &Job, copy: &Object, was_ready: bool) -> Result {
    if job.originals(Kind::NAMESPACE).live("", &job.key.name).await?.is_some() {
        return Err(Error::Behind("the tenant's cache"));
    }
    job.confirm_identity().await?;
    if was_ready {
        bind(job, &copy.name, false).await?;
        let claims = job.host.list(Kind::CLAIM, &copy.name, &[]).await.inspect_err(|_| recheck(job, &job.key.name))?;
        let is_kept =
            |claim: &&Object| !claim.deleting && marks::origin(&job.rules.tenant, Kind::CLAIM, claim).is_some();
        if let Some(claim) = claims.iter().find(is_kept) {
            tracing::warn!(namespace = %copy.name, claim = ?claim.name, "keeping a deleted namespace's copy for the data of a claim");
            job.syncer.follow(Kind::CLAIM, &job.key.name);
            return Ok(());
        }
    }
    job.namespaces.suspect.lock().remove(&job.key.name);
    Ok(job.shared(Kind::NAMESPACE).delete(copy, None).await?)
}
