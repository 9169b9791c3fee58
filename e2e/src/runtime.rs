//! Each test has a runtime that ends with it. Connections and proxies outlive tests, so they live on this one.

use std::net::SocketAddr;
use std::sync::LazyLock;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{AbortHandle, JoinHandle, JoinSet};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime starts"));

pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    RUNTIME.spawn(future)
}

/// Waits for a future from a destructor, where `await` is not to be had.
pub fn block_on(future: impl Future<Output = ()> + Send + 'static) {
    let (done, finished) = std::sync::mpsc::channel::<()>();
    spawn(async move {
        future.await;
        drop(done);
    });
    let _ = finished.recv();
}

/// Waits for a future from work that [`unblock`] runs.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.handle().block_on(future)
}

/// Runs blocking work without stalling the caller's other tasks, and passes its panic on.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// A background task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(spawn(future).abort_handle())
    }

    /// Listens on a free port of loopback. The connections end with the task.
    pub fn serve<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> (Self, SocketAddr)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        Self::serve_at("127.0.0.1", handle)
    }

    /// As [`Self::serve`], at another address of this host.
    pub fn serve_at<F>(address: &str, handle: impl Fn(TcpStream) -> F + Send + 'static) -> (Self, SocketAddr)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind((address, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket option");
        let address = listener.local_addr().expect("an address");
        let server = Self::spawn(async move {
            let listener = TcpListener::from_std(listener).expect("a runtime");
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(handle(stream));
            }
        });
        (server, address)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
