//! Keeps the syncer's memory from following the size of the objects that it works on.

use crate::sync::context::job::Job;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A worker holds an object several times over, so only this many bytes of large ones are under way at once.
const MOST_BYTES_AT_ONCE: usize = 2 << 20;
const LARGE_BYTES: usize = 32 << 10;

struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_BYTES_AT_ONCE)))
    }
}

/// Waits for room to work on this job's original, if that is large. Hold the result meanwhile.
pub async fn room(job: &Job) -> Option<OwnedSemaphorePermit> {
    let size = job.originals(job.key.kind).peek(&job.key.namespace, &job.key.name)?.size;
    let bytes = Some(size.min(MOST_BYTES_AT_ONCE)).filter(|bytes| *bytes > LARGE_BYTES)?;
    job.cx.memory::<Room>().0.clone().acquire_many_owned(bytes as u32).await.ok()
}
