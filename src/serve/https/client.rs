//! The reads and reviews behind a request. They bypass the write switch: a standby serves too.

use bytes::Bytes;
use http::{Request, StatusCode, header, request::Builder};
use serde_json::Value;
use tracing::warn;

use super::denial::Denial;
use crate::api::{
    kubeconfig::Side,
    transport::{Lane, Transport},
};

#[derive(Clone)]
pub struct Client {
    pub side: Side,
    pub transport: Transport,
}

impl Client {
    /// `Null` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Value, Denial> {
        self.call(Request::get(path), Bytes::new()).await
    }

    /// The status of a TokenReview or SubjectAccessReview.
    pub async fn review(&self, path: &str, review: &Value) -> Result<Value, Denial> {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        Ok(self.call(request, review.to_string().into()).await?["status"].clone())
    }

    async fn call(&self, request: Builder, body: Bytes) -> Result<Value, Denial> {
        let request = request.body(body).map_err(|error| self.failed(&error))?;
        let (method, uri) = (request.method().clone(), request.uri().clone());
        self.transport.admit().await;
        let response = self.transport.send(Lane::Request, request).await.map_err(|error| self.failed(&error))?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(Value::Null),
            status if status.is_success() => {
                serde_json::from_slice(response.body()).map_err(|_| self.failed(&"its answer is not JSON"))
            }
            status => Err(self.failed(&format_args!("it answered {status} to {method} {uri}"))),
        }
    }

    /// Tells the operator why, and the caller, who may be anyone, only that.
    pub fn failed(&self, cause: &dyn std::fmt::Display) -> Denial {
        warn!("the kubelet API cannot use the {} API server: {cause}", self.side);
        let message = format!("the syncer cannot use the {} API server; its log says why", self.side);
        Denial::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}
