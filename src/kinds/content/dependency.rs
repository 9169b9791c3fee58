//! A pod waits for the current version of each Secret and ConfigMap that it names. [`rule`] says for how long.

use super::ruling::{Facts, Ruling, rule};
use super::translate::is_token;
use crate::api::{Kind, Object};
use crate::engine::Key;
use crate::sync::{Gate, Job, Result, Verdict, Waiter, report};
use crate::translate::event::Reason;
use crate::translate::json::{find, text};
use crate::translate::references::Reference;

/// For both kinds at once.
pub async fn check(job: &Job, waiter: &Waiter<'_>, gate: &mut Gate<'_>) -> Result {
    let references = job.cx.catalog.get(job.key.kind).and_then(|traits| traits.references);
    for reference in references.map(|references| (references.of)(waiter.value)).unwrap_or_default() {
        let key = job.key.sibling(reference.kind, reference.name.as_str());
        if gate.passed(&key).is_none() && lets_pass(job, waiter, gate, &key, &reference).await? {
            gate.pass(&key);
        }
    }
    Ok(())
}

async fn lets_pass(
    job: &Job,
    waiter: &Waiter<'_>,
    gate: &mut Gate<'_>,
    key: &Key,
    reference: &Reference,
) -> Result<bool> {
    let at_token_path = reference.at_token_path;
    if job.cx.settings.dependency_timeout.is_zero() && !at_token_path && !find_token(job, gate, key).await {
        return Ok(true);
    }
    let verdict = gate.ask(key);
    // It takes parsing a Secret, and a verdict mostly makes it moot.
    let is_undecided = matches!(verdict, None | Some(Verdict::Failed { .. }));
    let known_as_token = is_undecided.then(|| known_as_token(job, gate, key)).flatten();
    let named = format!("{} {}", key.kind, key.name);
    let waits_for_token = |state: &str| format!("The pod waits for the token {named}{state}");
    match rule(Facts { verdict: verdict.as_ref(), at_token_path, known_as_token, is_overdue: gate.is_overdue() }) {
        Ruling::Pass => return Ok(true),
        Ruling::OvertakeRefused { cause } => {
            let message = format!("The pod goes ahead of {named}, which the super cluster refused: {cause}");
            return report::event_first(job, waiter.pod, Reason::DependencyRefused, &message).await.map(|()| true);
        }
        Ruling::OvertakeOverdue => {
            let message = format!("The pod goes ahead of {named}, whose current version could not be copied in time");
            return report::event_first(job, waiter.pod, Reason::DependencyTimeout, &message).await.map(|()| true);
        }
        Ruling::HoldIfAccountListsIt => {
            // Before the read, so that a Secret which arrives during it is not missed.
            job.wake_on(key);
            if !account_lists(job, text(&waiter.value["spec"]["serviceAccountName"]), &reference.name).await? {
                return Ok(true);
            }
            gate.hold(key, Reason::WaitingForToken, waits_for_token(", which does not exist yet"));
        }
        Ruling::HoldForUnfilledToken => {
            gate.hold(key, Reason::WaitingForToken, waits_for_token(", which has no token yet"));
        }
        Ruling::HoldForToken { cause: None } => gate.hold_quietly(key, Reason::WaitingForToken, waits_for_token("")),
        Ruling::HoldForToken { cause: Some(cause) } => {
            gate.hold(key, Reason::WaitingForToken, waits_for_token(&format!(": {cause}")));
        }
        Ruling::HoldUntilDeadline { cause } => {
            gate.hold_until_deadline(key);
            if let Some(cause) = cause {
                gate.hold(key, Reason::WaitingForDependency, format!("The pod waits for {named}: {cause}"));
            }
        }
    }
    Ok(false)
}

/// What the cache, or an earlier read, says.
fn known_as_token(job: &Job, gate: &Gate<'_>, key: &Key) -> Option<bool> {
    if key.kind != Kind::SECRET || gate.is_required(key) {
        return Some(key.kind == Kind::SECRET);
    }
    job.originals(Kind::SECRET).peek(&key.namespace, &key.name).map(|secret| is_token_secret(&secret))
}

/// Without a timeout nothing but tokens is waited for, and only a read can tell which Secrets those are.
async fn find_token(job: &Job, gate: &mut Gate<'_>, key: &Key) -> bool {
    if key.kind == Kind::SECRET
        && known_as_token(job, gate, key) != Some(true)
        && let Ok(Some(secret)) = job.cx.tenant.get(Kind::SECRET, &key.namespace, &key.name).await
        && is_token_secret(&secret)
    {
        gate.require(key);
    }
    known_as_token(job, gate, key) == Some(true)
}

async fn account_lists(job: &Job, account: &str, secret: &str) -> Result<bool> {
    let account = job.cx.tenant.get(Kind::SERVICE_ACCOUNT, &job.key.namespace, account).await?;
    let account = account.map(|account| account.value()).transpose()?.unwrap_or_default();
    Ok(find(&account["secrets"], "name", &secret.into()).is_some())
}

fn is_token_secret(secret: &Object) -> bool {
    secret.value().is_ok_and(|secret| is_token(&secret))
}
