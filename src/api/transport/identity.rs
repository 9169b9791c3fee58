//! Ties a transport to one cluster. A reloaded kubeconfig, a DNS record or an emptied etcd can each put another
//! cluster behind it, and each takes a new connection. So every new connection is asked who it leads to.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};

use super::{Error, Lane, Shared, dial::Connection, session::Session};
use crate::api::Object;

const PATH: &str = "/api/v1/namespaces/kube-system";
/// Room for the largest object that etcd takes.
const MAX_BYTES: usize = 8 << 20;

/// The UID of the cluster's `kube-system`, once it is known.
pub(super) type Pinned = OnceLock<Box<str>>;

impl Shared {
    /// A new connection that leads to the pinned cluster. No other request has been sent on it.
    pub(super) async fn connect(&self, session: &Session, lane: Lane) -> Result<Connection, Error> {
        let Some(pinned) = self.pinned.get() else { return session.connect().await };
        if lane != Lane::Lease {
            self.limiter.admit().await;
        }
        let mut connection = session.connect().await?;
        let mut request = Request::new(Bytes::new());
        *request.uri_mut() = Uri::from_static(PATH);
        let (head, body) = self.count("get", connection.send(session.address(request)?).await)?.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await.map_err(Error::caused_by)?.to_bytes();
        let namespace = serde_json::from_slice::<Object>(&body).ok().filter(|_| head.status == StatusCode::OK);
        let actual = namespace.ok_or(Error::Unidentified(head.status))?.uid;
        if actual != *pinned {
            self.moved.notify_waiters();
            return Err(Error::WrongCluster(actual.into()));
        }
        match connection.ready().await {
            Ok(()) => Ok(connection),
            // A proxy that keeps no connection open has vouched for this moment, which is all that it can.
            Err(_) => session.connect().await,
        }
    }
}
