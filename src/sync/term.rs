//! The time in which this replica is the one that writes.

use super::job::Job;
use super::{Result, Syncer, WORKERS, claim, class, content, copies, endpoints, event, ingress};
use super::{eviction_guard, namespace, node, plain, pod, service, token};
use crate::api::Kind;
use crate::engine::{self, Key, Outcome, Priority};
use std::panic::resume_unwind;
use std::sync::Arc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

impl Syncer {
    /// Syncs until `stop`, then finishes the writes in flight. `took_over` says that another replica has been
    /// writing since the caches were filled.
    pub async fn lead(self: &Arc<Self>, stop: &CancellationToken, took_over: bool) {
        let begin = async {
            self.until_listed().await;
            self.pods.begin_term(&self.tenant).await;
        };
        if stop.run_until_cancelled(begin).await.is_none() {
            return;
        }
        if took_over {
            self.copies.distrust_content();
        }
        self.queue.open();
        self.wake_everything();
        tracing::info!(tenant = %self.rules.tenant, "syncing");
        // In a task: the runtime makes a system call each time before it polls its main future.
        let work = AbortOnDropHandle::new(tokio::spawn(self.clone().work(stop.clone())));
        // A leader whose queue has died must not go on beating, and keep a standby out.
        let work = async { work.await.unwrap_or_else(|error| resume_unwind(error.into_panic())) };
        tokio::join!(work, stop.run_until_cancelled(node::beat(self)));
        self.queue.close();
        self.pods.end_term();
        self.seen_deleted.lock().clear();
        self.vitals.end_term();
    }

    async fn work(self: Arc<Self>, stop: CancellationToken) {
        let run = |key, priority, woken| run(Job { syncer: self.clone(), key, priority }, woken);
        engine::work(&self.queue, WORKERS, &stop, run).await;
    }
}

async fn run(job: Job, woken: Instant) -> Outcome {
    let outcome = match reconcile(&job).await {
        Ok(()) => Outcome::Done,
        Err(error) => {
            namespace::recheck_after(&job, &error);
            error.outcome(&job.key)
        }
    };
    job.vitals.ran(&job.key, job.priority, woken, &outcome);
    outcome
}

/// Each arm is boxed, so that a task takes the memory of its own kind and not of the largest.
async fn reconcile(job: &Job) -> Result {
    let Key { kind, .. } = job.key;
    match kind {
        _ if kind == Kind::POD => Box::pin(pod::reconcile(job)).await,
        _ if kind == token::TOKENS => Box::pin(token::reconcile(job)).await,
        _ if kind == Kind::SECRET || kind == Kind::CONFIG_MAP => Box::pin(content::reconcile(job)).await,
        _ if kind == Kind::EVENT => Box::pin(event::reconcile(job)).await,
        _ if kind == Kind::NAMESPACE => Box::pin(namespace::reconcile(job)).await,
        _ if kind == Kind::NODE => Box::pin(node::reconcile(job)).await,
        _ if kind == Kind::ADMISSION_POLICY => Box::pin(eviction_guard::reconcile(job)).await,
        _ if kind == Kind::SERVICE => Box::pin(service::reconcile(job)).await,
        _ if kind == Kind::ENDPOINTS || kind == Kind::ENDPOINT_SLICE => Box::pin(endpoints::reconcile(job)).await,
        _ if kind == Kind::CLAIM => Box::pin(claim::reconcile(job)).await,
        _ if kind == Kind::VOLUME => Box::pin(claim::reconcile_stand_in(job)).await,
        _ if kind == Kind::STORAGE_CLASS || kind == Kind::INGRESS_CLASS => Box::pin(class::reconcile(job)).await,
        _ if kind == Kind::INGRESS => Box::pin(ingress::reconcile(job)).await,
        _ if kind == Kind::BUDGET => Box::pin(plain::reconcile_budget(job)).await,
        _ if kind == Kind::NETWORK_POLICY => Box::pin(plain::warn_of_network_policy(job)).await,
        _ if kind == copies::SWEEP => Box::pin(copies::sweep(job)).await,
        _ => Box::pin(plain::reconcile(job)).await,
    }
}

impl Syncer {
    /// Treats everything in the caches as if it had just been listed.
    fn wake_everything(self: &Arc<Self>) {
        for (kind, cache) in &self.originals {
            cache.all().iter().for_each(|object| self.wake_for_original(*kind, object, Priority::Background));
        }
        for (kind, cache) in &self.shared {
            cache.all().iter().for_each(|object| self.wake_for_shared(*kind, object, Priority::Background));
        }
        for (kind, namespace, cache) in self.copies.all() {
            cache.all().iter().for_each(|object| self.wake_for_copy(kind, &namespace, object, Priority::Background));
        }
        for namespace in self.super_namespaces() {
            self.queue.add(Key::new(copies::SWEEP, namespace, ""), Priority::Background);
        }
    }
}
