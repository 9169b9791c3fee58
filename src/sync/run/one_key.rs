//! What surrounds every run of a key: its kind's reconciler, then the reports, the retry and the counts.

use super::in_place;
use super::registry::Registry;
use crate::api;
use crate::engine::{Outcome, Priority};
use crate::sync::context::caches::Place;
use crate::sync::context::job::Job;
use crate::sync::context::refused_writes::RefusedWrites;
use crate::sync::context::super_namespace;
use crate::sync::error::Error;
use crate::sync::kind::declaration::Hook;
use crate::sync::report;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use std::rc::Rc;
use std::time::Duration;

const LAG_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];

/// What the workers have recorded.
pub struct RunCounts {
    /// From a change's arrival to the end of the run that it woke.
    pub lag: Histogram,
    /// Runs that will be tried again.
    pub failures: Counter,
}

impl Default for RunCounts {
    fn default() -> Self {
        Self { lag: Histogram::new(LAG_BUCKETS), failures: Counter::default() }
    }
}

pub(in crate::sync) async fn run(registry: Rc<Registry>, job: Job) -> Outcome {
    let Some(declaration) = registry.get(job.key.flow, job.key.kind) else {
        tracing::error!("no kind is declared for this key");
        return Outcome::Done;
    };
    let result = (declaration.reconcile)(&job).await;
    in_place::record(&job.cx, &job.key, &result);
    if matches!(result, Err(Error::Unreadable)) {
        report::unreadable(&job).await;
    }
    if result.as_ref().is_err_and(|error| error.api().is_some_and(api::Error::is_over_quota)) {
        for hook in registry.hooks(Place::Copies, job.key.kind) {
            if let Hook::FullQuota(make_room) = hook {
                make_room(&job.cx, job.key.kind, &job.key.namespace);
            }
        }
    }
    let outcome = result.as_ref().map_or_else(|error| retry(&job, error), |()| Outcome::Done);
    let (failed, counts) = (matches!(outcome, Outcome::Failed { .. }), job.cx.memory::<RunCounts>());
    report::conclude(&job, failed).await;
    if failed {
        counts.failures.inc();
        return outcome;
    }
    job.cx.term_memory::<RefusedWrites>().remove(&job.key);
    if job.priority != Priority::Background {
        counts.lag.observe(job.woken.elapsed().as_secs_f64());
    }
    outcome
}

fn retry(job: &Job, error: &Error) -> Outcome {
    super_namespace::recheck_after(job, error);
    let refused = job.cx.term_memory::<RefusedWrites>();
    error.outcome(match error {
        Error::StillRefused => refused.pause(&job.key),
        Error::Api(error) if error.is_refusal() => refused.add(&job.key, error.is_over_quota()),
        _ => Duration::ZERO,
    })
}
