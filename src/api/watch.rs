//! One request for the changes to a collection, read event by event.

use super::transport::{self, MAX_OBJECT_BYTES, WatchBody};
use super::{Cluster, Error, Kind, Object};
use bytes::{Buf, Bytes};
use http::Response;
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use std::hash::{DefaultHasher, Hasher};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
    Added,
    Modified,
    Deleted,
    /// Nothing has changed up to the object's version.
    Bookmark,
    Error,
}

#[derive(Deserialize)]
pub struct Event {
    pub r#type: EventType,
    pub object: Object,
    /// Of the event as it was sent.
    #[serde(skip)]
    pub digest: u64,
}

/// A watch that has been accepted.
pub struct Events<'a> {
    cluster: &'a Cluster,
    body: WatchBody,
    lines: Lines,
}

impl Cluster {
    /// `query` has the version to start after, and any selectors.
    pub async fn watch(&self, kind: Kind, namespace: &str, query: &[(&str, &str)]) -> Result<Events<'_>, Error> {
        let query = [&[("watch", "true"), ("allowWatchBookmarks", "true")], query].concat();
        let answer = self.transport.watch(super::cluster::read_collection(kind, namespace, &query)?).await;
        let (head, body) = answer.map_err(|cause| Error::Unreachable(self.side, cause))?.into_parts();
        if head.status.is_success() {
            return Ok(Events { cluster: self, body, lines: Lines::default() });
        }
        let body = Limited::new(body, MAX_OBJECT_BYTES).collect().await.unwrap_or_default();
        Err(Error::from_response(self.side, &Response::from_parts(head, body.to_bytes())))
    }
}

impl Events<'_> {
    /// `None` once the server has ended the watch. An event of the type `Error` comes as an error.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        let side = self.cluster.side;
        loop {
            if let Some(line) = self.lines.next().map_err(|cause| Error::Unreachable(side, cause))? {
                return self.parse(&line).map(Some);
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.lines.unread = frame.map_err(|cause| Error::Unreachable(side, cause))?.into_data().unwrap_or_default();
        }
    }

    fn parse(&self, line: &[u8]) -> Result<Event, Error> {
        let event: Event = self.cluster.decode(line)?;
        if event.r#type == EventType::Error {
            return Err(Error::from_status(self.cluster.side, &event.object.view()));
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(line);
        Ok(Event { digest: hasher.finish(), ..event })
    }
}

/// Cuts a stream into lines. An idle one holds no buffer, since there are hundreds.
#[derive(Default)]
struct Lines {
    begun: Vec<u8>,
    unread: Bytes,
}

impl Lines {
    fn next(&mut self) -> Result<Option<Bytes>, transport::Error> {
        let end = memchr::memchr(b'\n', &self.unread);
        let piece = self.unread.split_to(end.unwrap_or(self.unread.len()));
        self.unread.advance(end.map_or(0, |_| 1));
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        if self.begun.len() + piece.len() > MAX_OBJECT_BYTES {
            return Err(transport::Error::TooLarge(MAX_OBJECT_BYTES));
        }
        if end.is_some() && self.begun.is_empty() {
            return Ok(Some(piece));
        }
        self.begun.extend_from_slice(&piece);
        Ok(end.map(|_| std::mem::take(&mut self.begun).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_stream_is_cut_and_one_that_is_cut_short_is_none() {
        let stream = b"one\ntwo and more\n3\nunfinished";
        for size in 1..=stream.len() {
            let (mut lines, mut read) = (Lines::default(), Vec::new());
            for chunk in stream.chunks(size) {
                lines.unread = Bytes::from_static(chunk);
                read.extend(std::iter::from_fn(|| lines.next().unwrap()));
            }
            assert_eq!(read, ["one", "two and more", "3"], "{size}");
        }
    }

    #[test]
    fn a_line_without_end_is_refused() {
        let mut lines = Lines { begun: vec![b'x'; MAX_OBJECT_BYTES], unread: Bytes::from_static(b"x") };
        assert!(matches!(lines.next(), Err(transport::Error::TooLarge(_))));
    }
}
