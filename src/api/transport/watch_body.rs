//! Breaks off watches when the kubeconfig names another server. Otherwise caches would go on
//! describing the old one while reads and writes go to the new, which may be another cluster.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use tokio::sync::futures::OwnedNotified;

use super::{Error, pool};

pub struct WatchBody {
    pub(super) events: pool::Body,
    pub(super) moved: Pin<Box<OwnedNotified>>,
}

impl Body for WatchBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if self.moved.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(Error::Connection("the kubeconfig leads to another server now".to_owned()))));
        }
        Pin::new(&mut self.events).poll_frame(cx)
    }
}
