//! Sends a request in one piece. hyper hands over a body only after its headers have been written, so each write
//! would otherwise take two TLS records and two packets, and wake the server twice.

use std::{
    io::{IoSlice, Result},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// Holds a flush back until the tasks that are ready now have run once. It never waits for time.
pub(super) struct Cork<S> {
    stream: BufWriter<S>,
    has_yielded: bool,
}

impl<S: AsyncWrite> Cork<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream: BufWriter::new(stream), has_yielded: false }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Cork<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Cork<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if !self.stream.buffer().is_empty() && !std::mem::replace(&mut self.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        self.has_yielded = false;
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::Full;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::net::UnixDatagram;

    use super::*;

    /// Each write is one datagram.
    struct Packets(UnixDatagram);

    impl AsyncRead for Packets {
        fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
            self.0.poll_recv(cx, buffer)
        }
    }

    impl AsyncWrite for Packets {
        fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
            self.0.poll_send(cx, bytes)
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    /// Whether the packet with a request's header holds its body too.
    async fn sends_both_at_once<S>(wrap: impl Fn(Packets) -> S) -> bool
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        const HEADERS: u8 = 1;
        let (near, far) = UnixDatagram::pair().unwrap();
        let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(wrap(Packets(near))));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let mut packet = [0; 1024];
        // The preface, and then the settings.
        let mut greeting = 0;
        while greeting <= 24 {
            greeting += far.recv(&mut packet).await.unwrap();
        }
        let request = http::Request::post("https://server/").body(Full::new(Bytes::from("the body"))).unwrap();
        tokio::spawn(sender.send_request(request));
        let length = far.recv(&mut packet).await.unwrap();
        assert_eq!(packet[3], HEADERS);
        packet[..length].ends_with(b"the body")
    }

    #[tokio::test]
    async fn headers_and_body_leave_together() {
        assert!(sends_both_at_once(Cork::new).await);
        assert!(!sends_both_at_once(|plain| plain).await, "hyper now does this itself");
    }
}
