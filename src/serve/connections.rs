//! Accepts a server's connections, up to a limit that idle callers cannot use to keep others out.

use futures::{StreamExt, stream};
use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

const WHILE_ALL_ARE_BUSY: Duration = Duration::from_millis(20);

/// It counts against the limit until dropped, and is idle unless a [`Busy`] is held.
pub struct Connection {
    busy: Cell<usize>,
    idle_since: Cell<Instant>,
    evicted: CancellationToken,
}

pub struct Busy(Rc<Connection>);

impl Connection {
    pub fn busy(self: &Rc<Self>) -> Busy {
        self.busy.update(|count| count + 1);
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.update(|count| count - 1);
        self.0.idle_since.set(Instant::now());
    }
}

/// Runs `converse` for each connection, in a task of its own. Those end when this is dropped, and it never ends itself.
pub async fn serve<F>(
    name: &'static str,
    listeners: &[TcpListener],
    most: usize,
    converse: impl Fn(TcpStream, Rc<Connection>) -> F,
) where
    F: Future<Output = Result<(), BoxError>> + 'static,
{
    let accepted = listeners.iter().map(|listener| stream::poll_fn(|cx| listener.poll_accept(cx).map(Some)));
    let (mut accepted, mut open, mut tasks) = (stream::select_all(accepted), Vec::new(), JoinSet::new());
    while let Some(next) = accepted.next().await {
        let Ok((socket, peer)) = next.inspect_err(|error| tracing::warn!("{name} cannot accept a connection: {error}"))
        else {
            // Most likely out of file descriptors, which trying again at once does not mend.
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let connection = admit(&mut open, most).await;
        let conversation = converse(socket, connection.clone());
        while tasks.try_join_next().is_some() {}
        tasks.spawn_local(async move {
            if let Some(Err(error)) = connection.evicted.run_until_cancelled(conversation).await {
                tracing::debug!(%peer, "a connection to {name} ended: {error}");
            }
        });
    }
}

/// Adds one to those that are `open`. At the limit, the one that has been idle longest is closed first.
async fn admit(open: &mut Vec<Weak<Connection>>, most: usize) -> Rc<Connection> {
    loop {
        open.retain(|connection| connection.strong_count() > 0);
        if open.len() < most {
            break;
        }
        let idle = open.iter().filter_map(Weak::upgrade).filter(|it| it.busy.get() == 0);
        match idle.min_by_key(|it| it.idle_since.get()).map(|longest| longest.evicted.cancel()) {
            // Its task has to run before it is gone.
            Some(()) => yield_now().await,
            None => sleep(WHILE_ALL_ARE_BUSY).await,
        }
    }
    let connection =
        Rc::new(Connection { busy: 0.into(), idle_since: Instant::now().into(), evicted: CancellationToken::new() });
    open.push(Rc::downgrade(&connection));
    connection
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::pin::pin;

    #[tokio::test]
    async fn the_longest_idle_makes_room_and_a_busy_one_never_does() {
        let mut open = Vec::new();
        let [busy, used, idle] = [(); 3].map(|()| admit(&mut open, 3).now_or_never().unwrap());
        let _request = busy.busy();
        sleep(Duration::from_millis(1)).await;
        drop(used.busy());
        let mut next = pin!(admit(&mut open, 3));
        for _ in 0..3 {
            assert!(next.as_mut().now_or_never().is_none());
        }
        assert_eq!([&busy, &used, &idle].map(|it| it.evicted.is_cancelled()), [false, false, true]);
        drop(idle);
        assert!(next.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn while_all_are_busy_a_caller_waits_for_the_first_to_rest() {
        let mut open = Vec::new();
        let only = admit(&mut open, 1).await;
        let (request, mut next) = (only.busy(), pin!(admit(&mut open, 1)));
        assert!(next.as_mut().now_or_never().is_none() && !only.evicted.is_cancelled());
        drop(request);
        sleep(2 * WHILE_ALL_ARE_BUSY).await;
        assert!(next.now_or_never().is_none() && only.evicted.is_cancelled());
    }
}
