//! Holds a pod, or a new ephemeral container, until what it needs is in the super cluster. See `docs/ordering.md`.

use super::Pod;
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::sync::job::Job;
use crate::sync::order::Verdict;
use crate::sync::{Error, Result};
use crate::translate::content::is_token;
use crate::translate::event::Reason;
use crate::translate::json::{find, text};
use crate::translate::references::Reference;
use std::collections::HashSet;
use std::time::Duration;
use tokio::time::Instant;

/// How long a wait for something that is on its way goes unreported.
const QUIET_WAIT: Duration = Duration::from_secs(10);

/// One pod's wait, across the runs that it takes.
pub struct Wait {
    /// What is being held. Something else starts a new wait.
    purpose: String,
    /// Only reads that start after this count.
    seen: Instant,
    deadline: Instant,
    quiet_until: Instant,
    /// Passed, one way or another, and not to be waited for again.
    settled: HashSet<Key>,
    /// Found to be token Secrets by this pod's own read.
    tokens: HashSet<Key>,
}

/// One run's look at a [`Wait`].
pub struct Gate<'a> {
    job: &'a Job,
    pod: &'a Pod,
    wait: Wait,
    closed: bool,
}

impl<'a> Gate<'a> {
    pub fn new(job: &'a Job, pod: &'a Pod, purpose: String) -> Self {
        let (known, newborn) = job.pods.with_notes(&job.key, |notes| (notes.wait.take(), notes.newborn));
        let wait = known.filter(|wait| wait.purpose == purpose).unwrap_or_else(|| Wait {
            purpose,
            // A second attempt comes later, and asks again.
            seen: if newborn { pod.object.seen } else { Instant::now() },
            deadline: Instant::now() + job.settings.dependency_timeout,
            quiet_until: Instant::now() + QUIET_WAIT,
            settled: HashSet::new(),
            tokens: HashSet::new(),
        });
        Self { job, pod, wait, closed: false }
    }

    /// Ends the look, with `checked` as the result of its checks. `Ok` means go.
    pub fn pass(self, checked: Result) -> Result {
        if checked.is_ok() && !self.closed {
            return Ok(());
        }
        let Self { job, pod, wait, .. } = self;
        // The pod may have been replaced during an await, and this wait is not its successor's.
        if job.originals(Kind::POD).peek(&job.key.namespace, &job.key.name).is_some_and(|now| now.uid == pod.object.uid)
        {
            job.pods.with_notes(&job.key, |notes| notes.wait = Some(wait));
        }
        checked.and(Err(Error::Waiting))
    }

    /// Holds the pod until `needed` is announced, however long that takes. `why` is reported at once.
    pub async fn hold(&mut self, needed: &Key, reason: Reason, why: &str) {
        self.closed = true;
        self.job.wake_on_verdict(needed);
        self.job.report(&self.pod.object, reason, why).await;
    }

    /// As [`Self::hold`], for something that normally arrives in a moment: it is reported only if it does not.
    pub async fn hold_quietly(&mut self, needed: &Key, reason: Reason, why: impl FnOnce() -> String) {
        if Instant::now() >= self.wait.quiet_until {
            self.hold(needed, reason, &why()).await;
        } else {
            self.hold_until(needed, self.wait.quiet_until);
        }
    }

    fn hold_until(&mut self, needed: &Key, when: Instant) {
        self.closed = true;
        self.job.wake_on_verdict(needed);
        self.job.queue.add_at(self.job.key.clone(), when, Priority::Urgent);
    }

    fn is_overdue(&self) -> bool {
        Instant::now() >= self.wait.deadline
    }

    /// The Secret with the pod's projected tokens.
    pub async fn require_tokens(&mut self, tokens: &Key) {
        if self.job.verdict_on(tokens, self.wait.seen) != Some(Verdict::Copied) {
            let account = text(&self.pod.value["spec"]["serviceAccountName"]);
            self.hold_quietly(tokens, Reason::WaitingForToken, || {
                format!("The pod waits for a token of ServiceAccount {account}")
            })
            .await;
        }
    }

    /// A Service without a copy, whose address the kubelet is to put into the pod's variables.
    pub fn prefer_service(&mut self, service: &Key) {
        if !self.is_overdue() && self.job.verdict_on(service, self.wait.seen).is_none() {
            self.hold_until(service, self.wait.deadline);
        }
    }

    pub async fn require_all(&mut self, references: &[Reference]) -> Result {
        for reference in references {
            let key = self.job.key.sibling(reference.kind, reference.name.as_str());
            if !self.wait.settled.contains(&key) && self.require(&key, reference).await? {
                self.wait.settled.insert(key);
            }
        }
        Ok(())
    }

    /// Returns whether this reference holds the pod no longer.
    async fn require(&mut self, key: &Key, reference: &Reference) -> Result<bool> {
        let named = format!("{} {}", key.kind, key.name);
        if self.job.settings.dependency_timeout.is_zero() && !reference.at_token_path && !self.find_token(key).await {
            return Ok(true);
        }
        let (is_token, failure) = match self.job.verdict_on(key, self.wait.seen) {
            Some(Verdict::Copied) => return Ok(true),
            Some(Verdict::Absent) if !reference.at_token_path => return Ok(true),
            Some(Verdict::Absent) => {
                self.job.wake_on_verdict(key);
                if !self.account_lists(&reference.name).await? {
                    return Ok(true);
                }
                self.hold(
                    key,
                    Reason::WaitingForToken,
                    &format!("The pod waits for the token {named}, which does not exist yet"),
                )
                .await;
                return Ok(false);
            }
            Some(Verdict::Unfilled) => {
                self.hold(
                    key,
                    Reason::WaitingForToken,
                    &format!("The pod waits for the token {named}, which has no token yet"),
                )
                .await;
                return Ok(false);
            }
            Some(Verdict::Failed { is_token, is_final, cause }) => (is_token, Some((is_final, cause))),
            None => (None, None),
        };
        let is_token = is_token.or_else(|| self.known_as_token(key)).unwrap_or(reference.at_token_path);
        match (is_token, failure) {
            (true, None) => {
                self.hold_quietly(key, Reason::WaitingForToken, || format!("The pod waits for the token {named}")).await
            }
            (true, Some((_, cause))) => {
                self.hold(key, Reason::WaitingForToken, &format!("The pod waits for the token {named}: {cause}")).await
            }
            (false, Some((true, cause))) => {
                let message = format!("The pod goes ahead of {named}, which the super cluster refused: {cause}");
                self.job.report_first(&self.pod.object, Reason::DependencyRefused, &message).await?;
                return Ok(true);
            }
            (false, _) if self.is_overdue() => {
                let message =
                    format!("The pod goes ahead of {named}, whose current version could not be copied in time");
                self.job.report_first(&self.pod.object, Reason::DependencyTimeout, &message).await?;
                return Ok(true);
            }
            (false, failure) => {
                self.hold_until(key, self.wait.deadline);
                if let Some((_, cause)) = failure {
                    self.job
                        .report(
                            &self.pod.object,
                            Reason::WaitingForDependency,
                            &format!("The pod waits for {named}: {cause}"),
                        )
                        .await;
                }
            }
        }
        Ok(false)
    }

    /// What the cache, or an earlier read, says. It matters only until there is a verdict.
    fn known_as_token(&self, key: &Key) -> Option<bool> {
        if key.kind != Kind::SECRET || self.wait.tokens.contains(key) {
            return Some(key.kind == Kind::SECRET);
        }
        self.job.originals(Kind::SECRET).peek(&key.namespace, &key.name).map(|secret| is_token_secret(&secret))
    }

    /// Without a timeout nothing but tokens is waited for, and only a read can tell which Secrets those are.
    async fn find_token(&mut self, key: &Key) -> bool {
        if key.kind == Kind::SECRET
            && self.known_as_token(key) != Some(true)
            && let Ok(Some(secret)) = self.job.tenant.get(Kind::SECRET, &key.namespace, &key.name).await
            && is_token_secret(&secret)
        {
            self.wait.tokens.insert(key.clone());
        }
        self.known_as_token(key) == Some(true)
    }

    async fn account_lists(&self, secret: &str) -> Result<bool> {
        let account = text(&self.pod.value["spec"]["serviceAccountName"]);
        let account = self.job.tenant.get(Kind::SERVICE_ACCOUNT, &self.job.key.namespace, account).await?;
        let account = account.map(|account| account.value()).transpose()?.unwrap_or_default();
        Ok(find(&account["secrets"], "name", &secret.into()).is_some())
    }
}

fn is_token_secret(secret: &Object) -> bool {
    secret.value().is_ok_and(|secret| is_token(&secret))
}
