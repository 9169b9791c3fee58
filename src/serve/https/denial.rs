//! An answer that is not the stream asked for.

use http::{Response, StatusCode};

use super::listener::{Body, respond};
use crate::api;

/// A status and a line of plain text, which is what an API server expects of a kubelet and shows to its user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub status: StatusCode,
    pub message: String,
}

impl Denial {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn into_response(self) -> Response<Body> {
        respond(self.status, "text/plain; charset=utf-8", self.message)
    }
}

impl From<api::Error> for Denial {
    /// Tells the operator why, and the caller, who may be anyone, only that.
    fn from(error: api::Error) -> Self {
        tracing::warn!(error = error.to_string(), "cannot answer a request at the kubelet port");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the syncer cannot use an API server just now; its log says why")
    }
}
