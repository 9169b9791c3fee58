use super::*;
use crate::api::Kind;
use futures::FutureExt;
use proptest::prelude::*;
use std::time::Duration;

fn key(namespace: &str, name: &str) -> Key {
    Key::down(Kind::POD, namespace, name)
}

fn open(share: usize) -> Queue {
    let queue = Queue::new(share);
    queue.open();
    queue
}

fn take(queue: &Queue) -> Option<Key> {
    queue.next().now_or_never().map(|run| run.key)
}

fn drain(queue: &Queue) -> Vec<String> {
    std::iter::from_fn(|| take(queue).inspect(|key| queue.done(key))).map(|key| key.name.to_string()).collect()
}

#[test]
fn fresh_work_goes_first_and_namespaces_take_turns() {
    let queue = open(9);
    queue.add(key("a", "old"), Priority::Background);
    queue.add(key("a", "promoted"), Priority::Background);
    for (namespace, name) in [("a", "a1"), ("a", "a2"), ("a", "a1"), ("b", "b1")] {
        queue.add(key(namespace, name), Priority::Fresh);
    }
    queue.add(key("a", "promoted"), Priority::Urgent);
    assert_eq!(drain(&queue), ["promoted", "a1", "b1", "a2", "old"]);
}

#[test]
fn a_key_that_is_always_due_starves_nothing() {
    let queue = open(9);
    queue.add(key("a", "fresh"), Priority::Fresh);
    queue.add(key("a", "old"), Priority::Background);
    let mut ran = HashSet::new();
    for _ in 0..2 * LOWER_PRIORITY_PERIOD {
        queue.add(key("a", "busy"), Priority::Urgent);
        let key = take(&queue).unwrap();
        queue.done(&key);
        ran.insert(key);
    }
    assert_eq!(ran.len(), 3);
}

#[test]
fn namespaces_that_hold_the_whole_pool_keep_no_other_waiting() {
    let queue = open(24);
    for number in 0..2000 {
        queue.add(key(&format!("hung-{}", number / 100), &number.to_string()), Priority::Urgent);
        while take(&queue).is_some() {}
    }
    assert_eq!(queue.state.borrow().running.len(), POOL + 18 * ASSURED);
    queue.add(key("well", "1"), Priority::Background);
    assert_eq!(take(&queue), Some(key("well", "1")));
}

#[test]
fn a_namespace_holds_only_its_share_of_the_workers() {
    let queue = open(1);
    queue.add(key("a", "1"), Priority::Urgent);
    queue.add(key("a", "2"), Priority::Urgent);
    queue.add(key("b", "3"), Priority::Background);
    assert_eq!([take(&queue), take(&queue), take(&queue)], [Some(key("a", "1")), Some(key("b", "3")), None]);
    queue.done(&key("a", "1"));
    assert_eq!(take(&queue), Some(key("a", "2")));
}

#[test]
fn a_wait_lasts_until_the_announcement_or_the_next_run() {
    let (queue, pod, secret) = (open(9), key("a", "pod"), key("a", "secret"));
    queue.add_on(&pod, &secret, Priority::Urgent);
    assert_eq!(take(&queue), None);
    queue.announce(&secret);
    assert_eq!(drain(&queue), ["pod"]);

    queue.add_on(&pod, &secret, Priority::Urgent);
    queue.add(pod, Priority::Fresh);
    assert_eq!(drain(&queue), ["pod"]);
    assert!(!queue.is_awaited(&secret));
}

#[tokio::test(start_paused = true)]
async fn the_earliest_timer_wins_and_fires_once() {
    let (queue, start) = (open(9), Instant::now());
    for seconds in [30, 10, 20] {
        queue.add_at(key("a", "1"), start + Duration::from_secs(seconds), Priority::Fresh);
    }
    queue.done(&queue.next().await.key);
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    assert!(tokio::time::timeout(Duration::from_secs(60), queue.next()).await.is_err());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_key_runs_twice_at_once_and_no_wake_is_lost(steps in prop::collection::vec((0..3u8, 0..6usize, 0..3usize), 0..200)) {
        let queue = open(2);
        let (mut running, mut owed) = (Vec::new(), HashSet::new());
        for (step, n, priority) in steps {
            match step {
                0 => {
                    let key = key(["a", "b"][n % 2], &n.to_string());
                    queue.add(key.clone(), PRIORITIES[priority]);
                    owed.insert(key.name.to_string());
                }
                1 => if let Some(key) = take(&queue) {
                    prop_assert!(!running.contains(&key));
                    prop_assert!(owed.remove(&*key.name), "ran without a wake");
                    running.push(key);
                },
                _ if running.is_empty() => {}
                _ => queue.done(&running.remove(n % running.len())),
            }
        }
        running.iter().for_each(|key| queue.done(key));
        let rest = drain(&queue);
        prop_assert_eq!(rest.len(), owed.len());
        prop_assert_eq!(rest.into_iter().collect::<HashSet<_>>(), owed);
    }
}
