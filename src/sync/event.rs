//! The Events of copies, repeated on their originals.

use super::Result;
use super::job::{Haste, Job, Slot};
use crate::api::{Kind, Write};
use crate::translate::json::text;
use crate::translate::{event, names, references};

pub async fn reconcile(job: &Job) -> Result {
    if job.send_unsent().await? {
        return Ok(());
    }
    let Some(source) = job.copies.peek(Kind::EVENT, &job.key.namespace, &job.key.name) else { return Ok(()) };
    let source = source.value()?;
    let subject = &source["involvedObject"];
    let (group, _) = text(&subject["apiVersion"]).split_once('/').unwrap_or_default();
    let is_subjects = |kind: &Kind| subject["kind"] == kind.name() && group == kind.0.group;
    let Some(kind) =
        job.settings.copied_kinds().find(is_subjects).filter(|_| source["source"]["component"] != "syncer")
    else {
        return Ok(());
    };
    let key = job.key.sibling(kind, names::original_name(text(&subject["name"])));
    let Slot::Ours(copy) = job.slot(&key, false, Haste::CanWait).await? else { return Ok(()) };
    let original = job.originals(kind).peek(&key.namespace, &key.name);
    let Some(original) = original.filter(|original| *original.uid == copy.of && subject["uid"] == *copy.object.uid)
    else {
        return Ok(());
    };

    let relayed = event::relay(&job.rules.tenant, kind, &original, &source);
    let tenant_events = job.originals(Kind::EVENT);
    let known = tenant_events.peek(&key.namespace, &job.key.name);
    if known.as_ref().is_some_and(|known| known.value().is_ok_and(|known| known["count"] == relayed["count"])) {
        return Ok(());
    }
    // A container that the tenant does not know of stays hidden, unless it is why the pod does not run.
    if let Some(container) = event::container(&source).filter(|_| source["type"] == "Normal")
        && !references::containers(&original.value()?["spec"]).any(|own| own["name"] == container)
    {
        return Ok(());
    }
    if known.is_none() {
        return job.create_event(&job.key, &relayed).await;
    }
    let patched = tenant_events.write(&key.namespace, &job.key.name, Write::Patch(&relayed)).await;
    tenant_events.forget_doubt(&key.namespace, &job.key.name);
    match patched {
        Err(error) if !error.is_refusal() => Err(error.into()),
        _ => Ok(()),
    }
}
