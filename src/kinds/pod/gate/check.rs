//! Gets the facts that the gate rules on, and acts on its rulings.

use super::decide::{Facts, Ruling, rule};
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::kinds::content::is_token;
use crate::kinds::network_policy;
use crate::kinds::pod::notes;
use crate::kinds::pod::original::Pod;
use crate::kinds::pod::wait::Wait;
use crate::sync::{Error, Job, Result, Verdict, obstacles, report, verdicts};
use crate::translate::event::Reason;
use crate::translate::json::{find, text};
use crate::translate::references::Reference;
use tokio::time::Instant;

/// One run's look at a [`Wait`].
pub struct Gate<'a> {
    job: &'a Job,
    pod: &'a Pod,
    /// The name of the ephemeral container that is held, or none for the pod itself.
    container: &'a str,
    wait: Wait,
    is_first_look: bool,
    closed: bool,
}

impl<'a> Gate<'a> {
    pub fn new(job: &'a Job, pod: &'a Pod, container: &'a str) -> Self {
        let (known, never_copied) =
            notes::with(&job.cx, &pod.object.uid, |notes| (notes.waits.remove(container), notes.never_copied));
        // A second attempt comes later, and asks again.
        let seen = if never_copied { pod.object.seen } else { Instant::now() };
        let is_first_look = known.is_none();
        let timeout = job.cx.settings.dependency_timeout;
        let mut wait = known.unwrap_or_else(|| Wait::new(seen, Instant::now(), timeout));
        // The super cluster may have been restored, and have lost what the verdicts so far were about.
        let copies = [Kind::SECRET, Kind::CONFIG_MAP].map(|kind| job.cx.caches.copies(kind, &job.key.namespace));
        if copies.iter().flatten().any(|cache| cache.may_be_set_back_since(wait.proofs_after)) {
            wait.start_over(Instant::now(), timeout);
        }
        wait.is_deadline_running = false;
        Self { job, pod, container, wait, is_first_look, closed: false }
    }

    pub fn is_first_look(&self) -> bool {
        self.is_first_look
    }

    pub fn is_open(&self) -> bool {
        !self.closed
    }

    /// Ends the look, with `checked` as the result of its checks. `Ok` means go.
    pub fn pass(self, checked: Result) -> Result {
        if checked.is_ok() && !self.closed {
            return Ok(());
        }
        let Self { job, pod, container, wait, .. } = self;
        notes::with(&job.cx, &pod.object.uid, |notes| notes.waits.insert(container.into(), wait));
        checked.and(Err(Error::Waiting))
    }

    /// Holds the pod until `needed` is announced, however long that takes. `why` is reported at once.
    pub async fn hold(&mut self, needed: &Key, reason: Reason, why: &str) {
        self.closed = true;
        self.job.wake_on(needed);
        report::event(self.job, &self.pod.object, reason, why).await;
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
        self.job.wake_on(needed);
        self.job.cx.queue.add_at(self.job.key.clone(), when, Priority::Urgent);
    }

    fn hold_until_deadline(&mut self, needed: &Key) {
        self.wait.is_deadline_running = true;
        self.hold_until(needed, self.wait.deadline);
    }

    /// No restore undoes a failure, and to ask again would retry it without a pause.
    fn ask(&self, needed: &Key) -> Option<Verdict> {
        let failure =
            verdicts::known(self.job, needed, self.wait.seen).filter(|it| matches!(it, Verdict::Failed { .. }));
        failure.or_else(|| verdicts::ask(self.job, needed, self.wait.proofs_after))
    }

    fn is_overdue(&self) -> bool {
        Instant::now() >= self.wait.deadline
    }

    /// The Secret with the pod's projected tokens.
    pub async fn require_tokens(&mut self, tokens: &Key) {
        notes::with(&self.job.cx, &self.pod.object.uid, |notes| notes.spares_tokens = None);
        // The tokens' worker keeps trying, at its own pace.
        let verdict = match obstacles::of(&self.job.cx, tokens) {
            Some(_) => verdicts::known(self.job, tokens, self.wait.proofs_after),
            None => self.ask(tokens),
        };
        if verdict == Some(Verdict::Copied) {
            return;
        }
        let account = text(&self.pod.value["spec"]["serviceAccountName"]);
        let waits = || format!("The pod waits for a token of ServiceAccount {account}");
        match obstacles::of(&self.job.cx, tokens) {
            Some(obstacle) => self.hold(tokens, obstacle.reason, &obstacle.message).await,
            None => {
                // The reads beside it mostly end sooner, and one look after the tokens finds all their verdicts.
                if self.is_first_look {
                    self.job.cx.queue.add_only_on(&self.job.key, tokens);
                }
                self.hold_quietly(tokens, Reason::WaitingForToken, waits).await
            }
        }
    }

    /// The NetworkPolicies that were written before the pod. There is no timeout, since a pod cannot unsend a packet.
    pub async fn require_policies(&mut self) {
        let (job, reason) = (self.job, Reason::WaitingForDependency);
        let Some(barrier) = network_policy::barrier(&job.cx) else { return };
        if self.ask(&barrier) != Some(Verdict::Copied) {
            let why = || "The pod waits for the NetworkPolicies that were written before it".to_owned();
            return self.hold_quietly(&barrier, reason, why).await;
        }
        let Some(policy) = network_policy::uncopied_in(&job.cx, &job.key.namespace) else { return };
        let waits = format!("The pod waits for NetworkPolicy {}", policy.name);
        match obstacles::of(&job.cx, &policy) {
            Some(obstacle) => self.hold(&policy, reason, &format!("{waits}: {}", obstacle.message)).await,
            None => self.hold_quietly(&policy, reason, || waits).await,
        }
    }

    /// A Service without a copy, whose address the kubelet is to put into the pod's variables.
    pub fn prefer_service(&mut self, service: &Key) {
        let is_coming = !self.is_overdue() && obstacles::of(&self.job.cx, service).is_none();
        if is_coming && self.ask(service).is_none() {
            self.hold_until_deadline(service);
        }
    }

    pub async fn require_all(&mut self, references: &[Reference]) -> Result {
        for reference in references {
            let key = self.job.key.sibling(reference.kind, reference.name.as_str());
            if !self.wait.passed.contains(&key) && self.require(&key, reference).await? {
                self.wait.passed.insert(key);
            }
        }
        Ok(())
    }

    /// Returns whether this reference holds the pod no longer.
    async fn require(&mut self, key: &Key, reference: &Reference) -> Result<bool> {
        let (job, pod, at_token_path) = (self.job, &self.pod.object, reference.at_token_path);
        if job.cx.settings.dependency_timeout.is_zero() && !at_token_path && !self.find_token(key).await {
            return Ok(true);
        }
        let verdict = self.ask(key);
        // It takes parsing a Secret, and a verdict mostly makes it moot.
        let is_undecided = matches!(verdict, None | Some(Verdict::Failed { .. }));
        let known_as_token = is_undecided.then(|| self.known_as_token(key)).flatten();
        let named = format!("{} {}", key.kind, key.name);
        let token = |state: &str| format!("The pod waits for the token {named}{state}");
        match rule(Facts { verdict: verdict.as_ref(), at_token_path, known_as_token, is_overdue: self.is_overdue() }) {
            Ruling::Pass => return Ok(true),
            Ruling::OvertakeRefused { cause } => {
                let message = format!("The pod goes ahead of {named}, which the super cluster refused: {cause}");
                return report::event_first(job, pod, Reason::DependencyRefused, &message).await.map(|()| true);
            }
            Ruling::OvertakeOverdue => {
                let message =
                    format!("The pod goes ahead of {named}, whose current version could not be copied in time");
                return report::event_first(job, pod, Reason::DependencyTimeout, &message).await.map(|()| true);
            }
            Ruling::HoldIfAccountListsIt => {
                job.wake_on(key);
                if !self.account_lists(&reference.name).await? {
                    return Ok(true);
                }
                self.hold(key, Reason::WaitingForToken, &token(", which does not exist yet")).await;
            }
            Ruling::HoldForUnfilledToken => {
                self.hold(key, Reason::WaitingForToken, &token(", which has no token yet")).await
            }
            Ruling::HoldForToken { cause: None } => self.hold_quietly(key, Reason::WaitingForToken, || token("")).await,
            Ruling::HoldForToken { cause: Some(cause) } => {
                self.hold(key, Reason::WaitingForToken, &token(&format!(": {cause}"))).await
            }
            Ruling::HoldUntilDeadline { cause } => {
                self.hold_until_deadline(key);
                if let Some(cause) = cause {
                    let message = format!("The pod waits for {named}: {cause}");
                    report::event(job, pod, Reason::WaitingForDependency, &message).await;
                }
            }
        }
        Ok(false)
    }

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
            && let Ok(Some(secret)) = self.job.cx.tenant.get(Kind::SECRET, &key.namespace, &key.name).await
            && is_token_secret(&secret)
        {
            self.wait.tokens.insert(key.clone());
        }
        self.known_as_token(key) == Some(true)
    }

    async fn account_lists(&self, secret: &str) -> Result<bool> {
        let account = text(&self.pod.value["spec"]["serviceAccountName"]);
        let account = self.job.cx.tenant.get(Kind::SERVICE_ACCOUNT, &self.job.key.namespace, account).await?;
        let account = account.map(|account| account.value()).transpose()?.unwrap_or_default();
        Ok(find(&account["secrets"], "name", &secret.into()).is_some())
    }
}

fn is_token_secret(secret: &Object) -> bool {
    secret.value().is_ok_and(|secret| is_token(&secret))
}
