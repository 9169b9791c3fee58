//! Secrets and ConfigMaps that the tenant gets: those of `--share`, and those of `--sync-up`.

use super::translate::{self, Fix};
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::sync::rights::Right;
use crate::sync::slot::{self, Slot, Unlisted};
use crate::sync::write::{self, Part};
use crate::sync::{Context, Declaration, Job, Place, Result, pairing, share, super_namespace, up};
use crate::translate::json::{items, put, take};
use crate::translate::marks::{self, TENANT};
use crate::translate::{Rules, names, sent};
use serde_json::Value;
use std::collections::BTreeMap;

/// By these, Kubernetes and OpenShift tie tokens and pull secrets to the super cluster's accounts.
const OF_AN_ACCOUNT: [&str; 2] =
    ["kubernetes.io/service-account.name", "openshift.io/internal-registry-auth-token.service-account"];

/// What `--sync-up` adds to a kind's declaration.
pub fn declare(declaration: Declaration) -> Declaration {
    let kind = declaration.kind;
    declaration
        .watches_everywhere(kind)
        .needs(Right::to(Place::Tenant, "create update delete", kind.resource()))
        .after_list(Place::Tenant, kind, |cx, kind, _| {
            for (namespace, cache) in cx.caches.all_copies(kind) {
                let keys = cache.all().into_iter().map(|it| Key::down(kind, namespace.clone(), it.name.clone()));
                keys.for_each(|key| cx.queue.add(key, Priority::Background));
            }
        })
}

/// Whether an object in the tenant stands for one in its super namespace, and so is no original.
pub fn has_come_up(cx: &Context, kind: Kind, object: &Object) -> bool {
    cx.settings.offers.coming_up.contains(&kind) && marks::has_come_up(object)
}

/// Makes the tenant's object what its source in the super cluster is, if this key has such a source.
pub async fn bring(job: &Job) -> Result {
    share::bring(job, async |live, source, blank| overwrite(job, live, &shared(source, blank)).await).await?;
    if job.cx.settings.offers.coming_up.contains(&job.key.kind) && is_due(job).await? {
        bring_up(job).await?;
    }
    Ok(())
}

/// Only the data: the platform's labels and annotations are meant for its own controllers.
fn shared(source: &Value, mut shared: Value) -> Value {
    ["type", "data", "binaryData"].iter().for_each(|field| put(&mut shared, field, source[field].clone()));
    translate::disown_token(&mut shared);
    shared
}

/// What the tenant is to have of an object in a super namespace, if anything.
fn desired(rules: &Rules, kind: Kind, namespace: &str, source: &Value) -> Option<Value> {
    let (metadata, name) = (&source["metadata"], source["metadata"]["name"].as_str()?);
    let is_the_clusters_own = names::copy_name(kind, name) != name
        || translate::is_token(source)
        || OF_AN_ACCOUNT.iter().any(|key| metadata["annotations"][key].is_string())
        || items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "ServiceAccount");
    // Also a duplicate that some controller has made of a copy, which could go round for ever.
    if is_the_clusters_own || metadata["labels"][TENANT].is_string() {
        return None;
    }
    let mut desired = marks::draft_up(&rules.tenant, kind, namespace, source);
    take(&mut desired, "immutable");
    sent::seal(&mut desired, BTreeMap::new());
    Some(desired)
}

/// By the caches, whose digests compare as the data would.
async fn is_due(job: &Job) -> Result<bool> {
    let Key { kind, namespace, name, .. } = &job.key;
    let known = job.original().await?;
    if known.as_ref().is_some_and(|known| known.deleting || !marks::has_come_up(known)) || !up::has_namespace(job) {
        return Ok(false);
    }
    let source = match slot::find(job, &job.key, known.is_some(), Unlisted::Wait).await? {
        Slot::Ours(_) => return Ok(false),
        Slot::Empty => None,
        Slot::Foreign(_) => job.cx.caches.peek_copy(*kind, namespace, name).map(|it| it.value()).transpose()?,
    };
    Ok(match (source.and_then(|source| desired(&job.cx.rules, *kind, namespace, &source)), known) {
        (Some(desired), Some(known)) => translate::fix(&known.value()?, &desired) != Fix::Nothing,
        (desired, known) => desired.is_some() || known.is_some(),
    })
}

async fn bring_up(job: &Job) -> Result {
    let (cx, Key { kind, namespace, name, .. }) = (&*job.cx, &job.key);
    super_namespace::ready(job)?;
    let source = cx.super_.get(*kind, &job.super_namespace(), name).await?.map(|it| it.value()).transpose()?;
    match (source.and_then(|source| desired(&cx.rules, *kind, namespace, &source)), job.live_original().await?) {
        (_, Some(own)) if own.deleting || !marks::has_come_up(&own) => Ok(()),
        (Some(desired), live) => overwrite(job, live.as_ref(), &desired).await,
        (None, Some(live)) => {
            pairing::confirm_both(cx).await?;
            Ok(job.originals(*kind).delete(&live, None).await?)
        }
        (None, None) => Ok(()),
    }
}

/// `live` is whole, and not the tenant's own.
async fn overwrite(job: &Job, live: Option<&Object>, desired: &Value) -> Result {
    let cache = job.originals(job.key.kind);
    let Some(live) = live else { return write::create(cache, desired).await.map(drop) };
    match translate::fix(&live.value()?, desired) {
        Fix::Nothing => Ok(()),
        Fix::Update(next) => write::replace(cache, Part::Body, &next).await.map(drop),
        Fix::Replace => {
            cache.delete(live, None).await?;
            write::create(cache, desired).await.map(drop)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::json::overlay;
    use serde_json::json;

    #[test]
    fn nothing_of_the_syncers_or_of_the_super_clusters_own_comes_up() {
        let comes_up = |kind: Kind, extra: Value| {
            let mut source = json!({"metadata": {"name": "tls"}, "data": {"k": "dg=="}});
            overlay(&mut source, &extra);
            desired(&Rules::example(), kind, "shop", &source).is_some()
        };
        assert!(comes_up(Kind::SECRET, json!({"metadata": {"ownerReferences": [{"kind": "Certificate"}]}})));
        assert!(!comes_up(Kind::CONFIG_MAP, json!({"metadata": {"name": "kube-root-ca.crt"}})));
        for extra in [
            json!({"metadata": {"name": "syncer.internal.token.u"}}),
            json!({"metadata": {"labels": {TENANT: "other"}}}),
            json!({"metadata": {"annotations": {OF_AN_ACCOUNT[1]: "default"}}}),
            json!({"metadata": {"ownerReferences": [{"kind": "ServiceAccount"}]}}),
            json!({"type": "kubernetes.io/service-account-token"}),
        ] {
            assert!(!comes_up(Kind::SECRET, extra.clone()), "{extra}");
        }
    }
}
