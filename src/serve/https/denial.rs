//! An answer that is not the stream asked for.

use http::{Response, StatusCode};

use super::listener::{Body, respond};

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
