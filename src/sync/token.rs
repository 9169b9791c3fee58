//! The Secret with one pod's projected tokens. It has a key of its own, so that a renewal waits for nothing.

use super::job::{Haste, Job};
use super::order::Verdict;
use super::{Error, Result, content};
use crate::api::{Kind, Object, Resource, Write};
use crate::engine::{Cache, Key, Priority, Queue};
use crate::translate::event::Reason;
use crate::translate::json::{at, text};
use crate::translate::pod::status::is_finished;
use crate::translate::token::{self, Minted, Request, Schedule};
use crate::translate::{marks, names};
use jiff::Timestamp;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub const TOKENS: Kind = Kind(&Resource { group: "syncer.internal", version: "", plural: "tokens", name: "Tokens" });

pub fn key(namespace: &Arc<str>, pod_name: &str, pod_uid: &str) -> Key {
    Key::new(TOKENS, namespace.clone(), format!("{pod_name}/{pod_uid}"))
}

pub async fn reconcile(job: &Job) -> Result {
    let (started, owed) = (Instant::now(), job.owes_verdict());
    let (pod_name, uid) = job.key.name.rsplit_once('/').unwrap_or_default();
    let pod = served_pod(job, pod_name, uid)?;
    let cache = job.copy_cache(Kind::SECRET, pod.is_some(), if owed { Haste::Now } else { Haste::CanWait })?;
    let secret = match &cache {
        Some(cache) => cache.current(&cache.scope.namespace, &names::token_secret(uid)).await?,
        None => None,
    };
    if secret.as_ref().is_some_and(|secret| token::owner(&job.rules.tenant, secret).is_none()) {
        // Its removal wakes no key of ours, so this is one to retry.
        return if pod.is_some() { Err(Error::Behind("a Secret in the place of the pod's tokens")) } else { Ok(()) };
    }
    let Some(pod) = pod else {
        return match (cache, secret) {
            (Some(cache), Some(secret)) => delete(job, &cache, &secret, pod_name, uid).await,
            _ => Ok(()),
        };
    };
    let value = pod.value()?;
    if is_finished(&value) || secret.is_none() && !owed && !has_copy(job, pod_name, uid) {
        return Ok(());
    }
    renew(job, &pod, uid, &value["spec"], cache.zip(secret)).await?;
    if job.owes_verdict() {
        job.give_verdict(started, &Ok(Verdict::Copied), Some(true));
    }
    Ok(())
}

/// The tenant's pod that the Secret of this UID is for: the one with that UID, or the one that has adopted its copy.
fn served_pod(job: &Job, pod_name: &str, uid: &str) -> Result<Option<Arc<Object>>> {
    let pod = job.originals(Kind::POD).peek(&job.key.namespace, pod_name);
    let Some(other) = pod.as_ref().filter(|pod| *pod.uid != *uid) else { return Ok(pod) };
    job.copy_cache(Kind::POD, true, Haste::CanWait)?;
    let adopted = has_copy(job, pod_name, &other.uid) && has_copy(job, pod_name, uid);
    Ok(pod.filter(|_| adopted))
}

/// Whether there is a copy of the pod with this UID, or one that was first made for it.
fn has_copy(job: &Job, pod_name: &str, uid: &str) -> bool {
    job.copies.peek(Kind::POD, &job.key.namespace, pod_name).is_some_and(|copy| {
        marks::origin(&job.rules.tenant, Kind::POD, &copy).is_some_and(|origin| {
            origin.uid == uid || copy.value().is_ok_and(|copy| token::mounted_uid(&copy) == Some(uid))
        })
    })
}

async fn delete(job: &Job, cache: &Cache, secret: &Object, pod_name: &str, uid: &str) -> Result {
    // The end of the pod's copy wakes this key again.
    if !has_copy(job, pod_name, uid) && !secret.deleting {
        job.confirm_gone(Kind::POD, pod_name, uid).await?;
        cache.delete(secret, None).await?;
    }
    Ok(())
}

/// Makes the tokens that are missing or due, and sets the time for the next.
async fn renew(job: &Job, pod: &Object, uid: &str, spec: &Value, held: Option<(Arc<Cache>, Arc<Object>)>) -> Result {
    let (cache, secret) = held.unzip();
    let secret = secret.as_deref();
    let stored = secret.map(Object::value).transpose()?;
    let schedule = stored.as_ref().map(token::schedule).unwrap_or_default();
    // One reading of the clock, or a token could be neither due nor yet to come.
    let now = Timestamp::now();
    let due = due(token::requests(spec), &schedule, now);
    if due.is_empty() {
        set_timer(&job.queue, &job.key, &schedule, now);
        return Ok(());
    }
    // A running pod's tokens do not wait for a change to its namespace's set-up.
    let cache = cache.map_or_else(|| job.destination(Kind::SECRET), Ok)?;
    let (mut minted, mut outcome) = (Vec::new(), Ok(()));
    for (key, request) in &due {
        match mint(job, pod, text(&spec["serviceAccountName"]), key, request).await {
            Ok(token) => minted.push(token),
            // One refused audience must not let a running pod's other tokens expire.
            Err(error) if secret.is_some() => outcome = Err(error),
            Err(error) => return Err(error),
        }
    }
    if !minted.is_empty() {
        let mut body = token::secret(&job.rules.tenant, &pod.name, uid, schedule, &minted);
        let write = match secret {
            Some(secret) => {
                *at(&mut body, "metadata/resourceVersion") = secret.version.to_string().into();
                Write::Patch(&body)
            }
            None => Write::Create(&body),
        };
        let written = content::write(&cache, &body, write).await;
        if let Some(error) = written.as_ref().err().filter(|error| error.api().is_some_and(|error| error.is_refusal()))
        {
            let message =
                format!("The super cluster refused the Secret with the pod's tokens: {}", job.for_tenant(error));
            job.report_on(Kind::POD, pod, Reason::CopyRefused, &message).await;
        }
        set_timer(&job.queue, &job.key, &token::schedule(&written?.value()?), now);
    }
    outcome
}

async fn mint(job: &Job, pod: &Object, account: &str, key: &str, request: &Request) -> Result<Minted> {
    let account = if account.is_empty() { "default" } else { account };
    let error = match job.tenant.post(Kind::SERVICE_ACCOUNT, &pod.namespace, account, "token", &request.body(pod)).await
    {
        Ok(answer) => {
            return Minted::from_answer(key, &answer, Timestamp::now())
                .ok_or(Error::Behind("the tenant's token issuer"));
        }
        Err(error) => Error::from(error),
    };
    // A pod that has just been deleted gets no token, and needs none.
    let pod_is_gone = error.api().is_some_and(|error| error.is_not_found(&pod.name) && *pod.name != *account);
    if !pod_is_gone && error.api().and_then(|error| error.code()).is_some() {
        let message = format!("The pod waits for a token of ServiceAccount {account}: {}", job.for_tenant(&error));
        job.report_on(Kind::POD, pod, Reason::TokenRequestFailed, &message).await;
    }
    Err(error)
}

fn due(mut requests: Vec<(String, Request)>, schedule: &Schedule, now: Timestamp) -> Vec<(String, Request)> {
    requests.retain(|(key, _)| schedule.get(key).is_none_or(|times| times.renew <= now.as_second()));
    requests
}

/// A token that is overdue has failed, and is left to the backoff.
fn set_timer(queue: &Queue, key: &Key, schedule: &Schedule, now: Timestamp) {
    let waits = schedule.values().filter_map(|times| u32::try_from(times.renew.saturating_sub(now.as_second())).ok());
    if let Some(seconds) = waits.filter(|seconds| *seconds > 0).min() {
        let wait =
            Duration::from_secs(seconds.into()) - Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
        queue.add_at(key.clone(), Instant::now() + wait, Priority::Urgent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Outcome, work};
    use parking_lot::Mutex;
    use serde_json::json;
    use tokio_util::sync::CancellationToken;

    #[tokio::test(start_paused = true)]
    async fn each_token_is_renewed_on_its_own_schedule_across_a_restart() {
        let sources = [600, 1000].map(|life| json!({"serviceAccountToken": {"expirationSeconds": life}}));
        let requests = token::requests(&json!({"volumes": [{"projected": {"sources": sources}}]}));
        let pod = Object::parse(r#"{"metadata":{"name":"p","uid":"u"}}"#).unwrap();
        let (start, stored, renewals) = (Instant::now(), Mutex::new(json!({})), Mutex::new(Vec::new()));

        // Only the Secret outlives the first queue.
        for until in [450, 1300] {
            let (queue, stop) = (Queue::new(1), CancellationToken::new());
            queue.open();
            queue.add(key(&"n".into(), "p", "u"), Priority::Background);
            let worked = work(&queue, 1, &stop, |key, _, _| {
                let (now, mut stored) = (Timestamp::UNIX_EPOCH + start.elapsed(), stored.lock());
                for (name, request) in due(requests.clone(), &token::schedule(&stored), now) {
                    let life = Duration::from_secs(request.body(&pod)["spec"]["expirationSeconds"].as_u64().unwrap());
                    let answer = json!({"status": {"token": "t", "expirationTimestamp": (now + life).to_string()}});
                    let minted = [Minted::from_answer(&name, &answer, now).unwrap()];
                    let patch = token::secret(&"acme".parse().unwrap(), "p", "u", token::schedule(&stored), &minted);
                    crate::translate::json::overlay(&mut stored, &patch);
                    renewals.lock().push((life.as_secs(), now.as_second()));
                }
                set_timer(&queue, &key, &token::schedule(&stored), now);
                async { Outcome::Done }
            });
            tokio::time::timeout_at(start + Duration::from_secs(until), worked).await.unwrap_err();
        }
        assert_eq!(
            *renewals.lock(),
            [(600, 0), (1000, 0), (600, 300), (600, 600), (1000, 700), (600, 900), (600, 1200)]
        );
    }
}
