//! What goes into a super namespace before any copy.

use super::translate;
use crate::api::{Kind, Object, Write};
use crate::sync::{Error, Job, Result, SetUp};
use crate::translate::json::{self, at, fields, fingerprint, satisfies, text};
use crate::translate::marks::{self, Marks};
use crate::translate::{Rules, names};
use serde_json::{Value, json};

/// `template` has the operator's objects.
pub fn plan(rules: &Rules, access_binding: Option<Value>, template: Vec<(Kind, Value)>) -> SetUp {
    let objects = Vec::from_iter(translate::fixtures(rules).into_iter().chain(template));
    let bodies = Vec::from_iter(objects.iter().map(|(_, object)| object));
    let fingerprint = fingerprint(&json!([bodies, access_binding, rules.policy.pod_security.as_str()]));
    SetUp { access_binding, objects, fingerprint }
}

pub async fn apply(job: &Job, name: &str, is_new: bool) -> Result {
    bind(job, name, is_new).await?;
    let stamped = async {
        for (kind, template) in &job.cx.settings.set_up.objects {
            ensure(job, *kind, translate::stamp(&job.cx.rules, *kind, template, name), is_new).await?;
        }
        // A quota is not in force until its controller has counted. `used` never gets what nothing can count.
        for quota in job.cx.super_.list(Kind::QUOTA, name, &[]).await? {
            let quota = quota.value()?;
            if fields(&quota["spec"]["hard"]).any(|(resource, _)| quota["status"]["hard"][resource].is_null()) {
                return Err(Error::Behind("a ResourceQuota's status"));
            }
        }
        Ok(())
    };
    match stamped.await {
        Err(Error::Api(error))
            if is_new && error.is_unauthorized() && job.cx.settings.set_up.access_binding.is_some() =>
        {
            tracing::debug!(%error, "the new RoleBinding is not in force yet");
            Err(Error::Behind("the super cluster's authorizer"))
        }
        other => other,
    }
}

/// Lets the syncer into a super namespace. A binding's role cannot change, so another role takes a new binding.
pub async fn bind(job: &Job, namespace: &str, is_new: bool) -> Result {
    let Some(binding) = &job.cx.settings.set_up.access_binding else { return Ok(()) };
    let (kind, name) = (Kind::ROLE_BINDING, names::ACCESS_BINDING);
    let desired = translate::stamp(&job.cx.rules, kind, binding, namespace);
    let create = || job.cx.super_.write(kind, namespace, name, Write::Create(&desired));
    if is_new {
        match create().await {
            Err(error) if error.is_conflict() => {}
            other => return Ok(other.map(drop)?),
        }
    }
    if let Some(live) = job.cx.super_.get(kind, namespace, name).await? {
        if satisfies(&live.value()?, &desired) {
            return Ok(());
        }
        job.cx.super_.delete(kind, &live, None).await?;
    }
    Ok(create().await.map(drop)?)
}

/// These names are the operator's and the syncer's, so whatever else has one gives way.
async fn ensure(job: &Job, kind: Kind, mut desired: Value, is_new: bool) -> Result {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&desired["metadata"][field]).to_owned());
    let mut live = if is_new { None } else { job.cx.super_.get(kind, &namespace, &name).await? };
    if live.is_none() {
        match job.cx.super_.write(kind, &namespace, &name, Write::Create(&desired)).await {
            Err(error) if error.is_conflict() => live = job.cx.super_.get(kind, &namespace, &name).await?,
            other => return warn_of_dropped_fields(kind, &desired, &other?),
        }
    }
    let live = live.ok_or(Error::Behind("an object of the namespace's set-up"))?;
    let is_stamped =
        Marks::of(&live).belong_to(&job.cx.rules.tenant) && marks::origin(&job.cx.rules.tenant, kind, &live).is_none();
    if !is_stamped || !satisfies(&live.value()?, &desired) {
        *at(&mut desired, "metadata/resourceVersion") = live.version.to_string().into();
        let stored = job.cx.super_.write(kind, &namespace, &name, Write::Replace(&desired)).await?;
        return warn_of_dropped_fields(kind, &desired, &stored);
    }
    Ok(())
}

/// A misspelt field would silently weaken a quota or a network policy.
fn warn_of_dropped_fields(kind: Kind, desired: &Value, stored: &Object) -> Result {
    let fields = json::dropped(desired, &stored.value()?);
    if !fields.is_empty() {
        let object = format!("{kind} {}/{}", stored.namespace, stored.name);
        tracing::warn!(
            object,
            fields = Vec::from_iter(fields).join(", "),
            "the super cluster dropped fields of --namespace-template; check their spelling"
        );
    }
    Ok(())
}
