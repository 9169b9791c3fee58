//! After the refusal of an update, sends all that the super cluster will take of it.

use super::write::{self, Part};
use crate::api::Object;
use crate::engine::Cache;
use crate::sync::error::Result;
use crate::translate::json::at;
use crate::translate::pieces::{self, Piece, Splitting};
use serde_json::Value;

/// Enough to find one refused piece among thousands, or to try sixteen refused ones.
const MOST_WRITES: usize = 32;

/// Halves the update from `live` to `next` until each half is taken or is a single piece. `complete` gets the last
/// word on each body. Returns the copy, if it has changed.
pub async fn send(
    cache: &Cache,
    part: Part,
    splitting: Splitting,
    live: &Value,
    next: &Value,
    complete: impl Fn(Value) -> Value,
) -> Result<Option<Object>> {
    let all = pieces::between(splitting, live, next);
    let (mut open, mut accepted, mut stored) = (halves(&all), live.clone(), None);
    for _ in 0..MOST_WRITES {
        let Some(chosen) = open.pop() else { break };
        let body = pieces::apply(splitting, &accepted, next, &all, chosen);
        if pieces::between(splitting, &accepted, &body).is_empty() {
            continue;
        }
        let body = complete(body);
        match write::replace(cache, part, &body).await {
            Ok(copy) => {
                // Not the answer, in which the cache has put digests for a Secret's values.
                accepted = body;
                *at(&mut accepted, "metadata/resourceVersion") = copy.version.to_string().into();
                stored = Some(copy);
            }
            Err(error) if error.is_refusal() => open.extend(halves(chosen)),
            Err(error) => return Err(error),
        }
    }
    Ok(stored)
}

/// The first half last, as a stack has it. None for a single piece.
fn halves(pieces: &[Piece]) -> Vec<&[Piece]> {
    let (first, second) = pieces.split_at(pieces.len() / 2);
    if first.is_empty() { Vec::new() } else { vec![second, first] }
}
