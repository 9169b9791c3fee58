//! Keeps the syncer's memory from following the size of the objects that it works on.

use crate::sync::context::job::Job;
use crate::sync::context::state::ROOM_FOR_LARGE;
use tokio::sync::SemaphorePermit;

const LARGE_BYTES: usize = 32 << 10;

/// Waits for room to work on this job's original, if that is large. Hold the result meanwhile.
pub async fn room(job: &Job) -> Option<SemaphorePermit<'_>> {
    let size = job.originals(job.key.kind).peek(&job.key.namespace, &job.key.name)?.size;
    let bytes = Some(size.min(ROOM_FOR_LARGE)).filter(|bytes| *bytes > LARGE_BYTES)?;
    job.cx.state.room.0.acquire_many(bytes as u32).await.ok()
}
