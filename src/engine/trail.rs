//! What it takes to go on with a watch that broke: a landmark that it passed, and the events since.
//!
//! If the cluster still has the landmark in its history, and tells the same events again, the cache is right.

use crate::api::Line;
use std::collections::VecDeque;
use std::sync::Arc;

/// With more than this since the last landmark, a list is about as cheap.
const MOST_EVENTS: usize = 4096;

pub struct Trail {
    /// The landmarks of the history that the watch is known to follow.
    line: Arc<Line>,
    /// The digests of all events after this version, each with its own.
    start: u64,
    events: VecDeque<(u64, u64)>,
    /// Set if `start` is a landmark.
    voucher: Option<Arc<Line>>,
}

impl Trail {
    /// After a list at `version`, which began while `line` was growing.
    pub fn new(line: Arc<Line>, version: u64) -> Self {
        Self { line, start: version, events: VecDeque::new(), voucher: None }
    }

    /// The watch has reached `version`, with an event or with a bookmark.
    pub fn pass(&mut self, version: u64, digest: Option<u64>) {
        if version == 0 || self.events.len() == MOST_EVENTS || self.line.is_empty() {
            *self = Self::new(self.line.clone(), version);
            return;
        }
        self.events.extend(digest.map(|digest| (version, digest)));
        if let Some(landmark) = self.line.last_up_to(version).filter(|landmark| *landmark >= self.start) {
            (self.start, self.voucher) = (landmark, Some(self.line.clone()));
            self.events.drain(..self.events.partition_point(|(version, _)| *version <= landmark));
            if self.events.is_empty() {
                self.events.shrink_to_fit();
            }
        }
    }

    /// The last landmark's version, and the line that vouches for it.
    pub fn landmark(&self) -> Option<(u64, &Line)> {
        Some((self.start, self.voucher.as_deref()?))
    }

    pub fn digests(&self) -> impl Iterator<Item = u64> {
        self.events.iter().map(|(_, digest)| *digest)
    }

    /// The version of the last event, or else of the landmark.
    pub fn end(&self) -> u64 {
        self.events.back().map_or(self.start, |(version, _)| *version)
    }

    /// The watch has been proved to follow the history in which `line` grows.
    pub fn join(&mut self, line: Arc<Line>) {
        self.line = line;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Landmarks;

    fn way_back(trail: &Trail) -> Option<(u64, Vec<u64>)> {
        trail.landmark().map(|(version, _)| (version, trail.digests().collect()))
    }

    #[test]
    fn a_landmark_counts_once_the_watch_has_passed_it_and_not_from_before_the_list() {
        let landmarks = Landmarks::default();
        landmarks.extend(&Landmarks::lease(5, "a"));
        let mut trail = Trail::new(landmarks.line(), 10);
        trail.pass(11, Some(111));
        landmarks.extend(&Landmarks::lease(13, "a"));
        trail.pass(12, Some(112));
        assert_eq!(way_back(&trail), None);
        trail.pass(14, Some(114));
        trail.pass(15, None);
        landmarks.extend(&Landmarks::lease(16, "a"));
        assert_eq!((way_back(&trail), trail.end()), (Some((13, vec![114])), 14));
        trail.pass(17, None);
        assert_eq!((way_back(&trail), trail.end()), (Some((16, vec![])), 16));
    }

    #[test]
    fn a_landmark_of_another_line_does_not_count() {
        let landmarks = Landmarks::default();
        landmarks.extend(&Landmarks::lease(11, "a"));
        let mut trail = Trail::new(landmarks.line(), 10);
        landmarks.sight(&Landmarks::lease(13, "a"));
        trail.pass(12, Some(112));
        trail.pass(14, None);
        assert_eq!(way_back(&trail), Some((11, vec![112])));
    }

    #[test]
    fn too_many_events_end_the_way_back() {
        let landmarks = Landmarks::default();
        landmarks.extend(&Landmarks::lease(1, "a"));
        let mut trail = Trail::new(landmarks.line(), 1);
        (2..MOST_EVENTS as u64 + 9).for_each(|version| trail.pass(version, Some(version)));
        assert_eq!(way_back(&trail), None);
        assert!(trail.digests().count() < 9);
    }
}
