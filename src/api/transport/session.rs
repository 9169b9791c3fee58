//! One generation of credentials, and the connections made with it.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use jiff::Timestamp;
use rustls::ClientConfig;

use super::{
    Error, Lane,
    dial::{Connection, Dialer, for_http1},
    pool::Pool,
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

    pub(super) fn pool(&self, lane: Lane) -> &Pool {
        &self.pools[lane as usize]
    }

    pub(super) async fn connect(&self) -> Result<Connection, Error> {
        self.dialer.connect().await
    }

    pub(super) async fn send_alone(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let request = for_http1(self.address(request)?);
        self.dialer.connect_http1().await?.send_request(request).await.map_err(Error::caused_by)
    }

    pub(super) async fn get_from_peer(
        &self,
        peer: SocketAddr,
        trust: Option<&ClientConfig>,
        path: &str,
    ) -> Result<Response<Incoming>, Error> {
        let request = Request::get(format!("https://{peer}{path}")).body(Full::default());
        let mut request = request.map_err(Error::caused_by)?;
        *request.headers_mut() = self.headers.clone();
        let mut connection = self.dialer.for_peer(peer, trust)?.connect_http1().await?;
        connection.send_request(for_http1(request)).await.map_err(Error::caused_by)
    }

    pub(super) fn trim(&self) {
        self.pools.iter().for_each(Pool::trim);
    }

    /// Gives a request whose URI is a path and query the server and the credentials.
    pub(super) fn address(&self, request: Request<Bytes>) -> Result<Request<Full<Bytes>>, Error> {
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
