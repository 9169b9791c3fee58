//! The upstreams' answers, for as long as they say, within a limit of time and of memory.

use std::cell::RefCell;

use hickory_proto::{
    op::ResponseCode,
    rr::{RData, Record},
    serialize::binary::BinEncodable,
};
use quick_cache::{Weighter, unsync::Cache};
use tokio::time::Instant;

use super::{forward::Question, zone::Answer};

/// As in a plain cluster's CoreDNS.
const LONGEST_SECONDS: u32 = 30;
const MOST_BYTES: u64 = 2 << 20;

pub(super) struct AnswerCache(RefCell<Cache<Question, Entry, ByBytes>>);

struct Entry {
    answer: Answer,
    stored: Instant,
    seconds: u32,
    bytes: usize,
}

struct ByBytes;

impl Weighter<Question, Entry> for ByBytes {
    fn weight(&self, _: &Question, entry: &Entry) -> u64 {
        entry.bytes as u64
    }
}

impl Default for AnswerCache {
    fn default() -> Self {
        Self(RefCell::new(Cache::with_weighter(MOST_BYTES, ByBytes)))
    }
}

impl AnswerCache {
    /// The answer, with the time that it has left.
    pub fn get(&self, question: &Question) -> Option<Answer> {
        let cache = self.0.borrow();
        let entry = cache.get(question)?;
        let left = entry.seconds.checked_sub(entry.stored.elapsed().as_secs().try_into().ok()?).filter(|it| *it > 0)?;
        let mut answer = entry.answer.clone();
        let sections = [&mut answer.answers, &mut answer.authorities, &mut answer.additionals];
        sections.into_iter().flatten().for_each(|record| record.ttl = left);
        Some(answer)
    }

    pub fn put(&self, question: &Question, answer: &Answer) {
        let Some(seconds) = lifetime(answer) else { return };
        let size = |record: &Record| size_of::<Record>() + record.to_bytes().map_or(0, |bytes| bytes.len());
        let bytes = size_of::<(Question, Entry)>() + question.name.len() + records(answer).map(size).sum::<usize>();
        let entry = Entry { answer: answer.clone(), stored: Instant::now(), seconds, bytes };
        self.0.borrow_mut().insert(question.clone(), entry);
    }
}

fn records(answer: &Answer) -> impl Iterator<Item = &Record> {
    answer.answers.iter().chain(&answer.authorities).chain(&answer.additionals)
}

/// Only an SOA says how long a name stays missing (RFC 2308). A failure is not kept.
fn lifetime(answer: &Answer) -> Option<u32> {
    let minimum = |record: &Record| if let RData::SOA(soa) = &record.data { Some(soa.minimum) } else { None };
    let missing_for = answer.authorities.iter().find_map(minimum);
    let longest = match answer.code {
        ResponseCode::NoError if !answer.answers.is_empty() => missing_for.unwrap_or(LONGEST_SECONDS),
        ResponseCode::NoError | ResponseCode::NXDomain => missing_for?,
        _ => return None,
    };
    records(answer).map(|record| record.ttl).chain([longest, LONGEST_SECONDS]).min().filter(|seconds| *seconds > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use hickory_proto::rr::{Name, RecordType, rdata};
    use std::time::Duration;

    fn question(name: &str) -> Question {
        let name = Name::from_ascii(name).unwrap();
        Question { name, kind: RecordType::A, dnssec_ok: false, checking_disabled: false }
    }

    fn found(ttl: u32) -> Answer {
        Answer::found(vec![Record::from_rdata(Name::root(), ttl, RData::A(rdata::A::new(192, 0, 2, 1)))])
    }

    #[test]
    fn an_answer_is_kept_no_longer_than_it_says() {
        let soa = RData::SOA(rdata::SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, 7));
        let with_soa = |code| Answer {
            authorities: vec![Record::from_rdata(Name::root(), 60, soa.clone())],
            ..Answer::error(code)
        };
        assert_eq!([0, 9, 3600].map(|ttl| lifetime(&found(ttl))), [None, Some(9), Some(30)]);
        let codes = [ResponseCode::NXDomain, ResponseCode::NoError, ResponseCode::ServFail];
        assert_eq!(codes.map(|code| lifetime(&with_soa(code))), [Some(7), Some(7), None]);
        assert_eq!(codes.map(|code| lifetime(&Answer::error(code))), [None; 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_counts_down_and_ends() {
        let (cache, mut left) = (AnswerCache::default(), Vec::new());
        cache.put(&question("a.example."), &found(8));
        for _ in 0..3 {
            left.push(cache.get(&question("A.example.")).map(|answer| answer.answers[0].ttl));
            tokio::time::advance(Duration::from_secs(4)).await;
        }
        assert_eq!(left, [Some(8), Some(4), None]);
    }

    #[test]
    fn a_flood_of_names_stays_within_the_limit() {
        let cache = AnswerCache::default();
        (0..20_000).for_each(|number| cache.put(&question(&format!("n{number}.example.")), &found(30)));
        assert!((1000..MOST_BYTES as usize / size_of::<Record>()).contains(&cache.0.borrow().len()));
    }
}
