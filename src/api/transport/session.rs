//! One generation of credentials, and the connections made with it.

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use jiff::Timestamp;

use super::{
    Error, Lane,
    dial::Dialer,
    pool::{Body, Pool, for_http1},
};
use crate::api::kubeconfig::Access;

/// When it is replaced, each of its connections closes after its last stream.
pub(super) struct Session {
    server: Uri,
    namespace: String,
    headers: HeaderMap,
    dialer: Dialer,
    pools: [Pool; 3],
    pub(super) from_plugin: bool,
    /// When to ask the plugin again.
    pub(super) renew_at: Option<Timestamp>,
}

impl Session {
    pub(super) fn new(Access { server, proxy, tls, headers, namespace, from_plugin, expiry }: Access) -> Self {
        let now = Timestamp::now();
        let renew_at = expiry.map(|expiry| expiry - now.duration_until(expiry) / 5);
        let dialer = Dialer::new(&server, proxy, tls);
        Self { server, namespace, headers, dialer, pools: Default::default(), from_plugin, renew_at }
    }

    pub(super) fn server(&self) -> &Uri {
        &self.server
    }

    pub(super) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(super) async fn send(&self, lane: Lane, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        self.pools[lane as usize].send(&self.dialer, self.address(request)?).await
    }

    pub(super) async fn send_alone(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let request = for_http1(self.address(request)?);
        self.dialer.connect_http1().await?.send_request(request).await.map_err(Error::caused_by)
    }

    pub(super) fn trim(&self) {
        self.pools.iter().for_each(Pool::trim);
    }

    fn address(&self, request: Request<Bytes>) -> Result<Request<Full<Bytes>>, Error> {
        let (mut head, body) = request.into_parts();
        let mut uri = self.server.clone().into_parts();
        uri.path_and_query = match (self.server.path().trim_end_matches('/'), head.uri.into_parts().path_and_query) {
            ("", path) | (_, path @ None) => path,
            (prefix, Some(path)) => Some(format!("{prefix}{path}").try_into().map_err(Error::caused_by)?),
        };
        head.uri = Uri::from_parts(uri).map_err(Error::caused_by)?;
        for (name, value) in &self.headers {
            head.headers.append(name, value.clone());
        }
        Ok(Request::from_parts(head, Full::new(body)))
    }
}
