//! The I/O behind a cache and its informer. The unit tests script it.

use crate::api::{Cluster, Collection, Epoch, Error, Kind, Object, Write};
use futures::StreamExt;
use futures::stream::LocalBoxStream;
use kube::runtime::watcher::Event;

pub type Events = LocalBoxStream<'static, Result<Event<Object>, Error>>;

pub trait Server {
    fn epoch(&self) -> Epoch;
    fn watch(&self, collection: &Collection, epoch: Epoch) -> Events;
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Object>, Error>;
    async fn write(&self, kind: Kind, namespace: &str, name: &str, write: Write<'_>) -> Result<Object, Error>;
}

impl Server for Cluster {
    fn epoch(&self) -> Epoch {
        self.epochs.current()
    }

    fn watch(&self, collection: &Collection, epoch: Epoch) -> Events {
        self.watch(collection, epoch).boxed_local()
    }

    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
        self.get(kind, namespace, name).await
    }

    async fn write(&self, kind: Kind, namespace: &str, name: &str, write: Write<'_>) -> Result<Object, Error> {
        self.write(kind, namespace, name, write).await
    }
}
