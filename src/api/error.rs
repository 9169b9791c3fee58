//! Why a request failed, and what that means for trying again.

use super::kubeconfig::Side;
use super::transport;
use bytes::Bytes;
use http::Response;
use serde_json::Value;
use std::time::Duration;

/// A request that did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the {0} API server: {1}")]
    Unreachable(Side, transport::Error),
    #[error("the {} API server answered {}: {}", .0.side, .0.code, .0.message)]
    Answer(Box<Answer>),
    #[error("the {0} API server sent something that is not a Kubernetes object")]
    Undecodable(Side),
    #[error("no object can have this name")]
    InvalidName,
    #[error("not writing: {0}")]
    GateClosed(String),
}

/// An API server's "no".
#[derive(Debug)]
pub struct Answer {
    pub side: Side,
    pub code: u16,
    pub reason: String,
    pub message: String,
    /// The object that the answer is about, if the server named one.
    pub subject: String,
    pub retry_after: Option<Duration>,
}

impl Error {
    pub(super) fn from_response(side: Side, response: &Response<Bytes>) -> Self {
        let status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let retry_after = response.headers().get(http::header::RETRY_AFTER);
        Self::Answer(Box::new(Answer {
            side,
            code: response.status().as_u16(),
            reason: text(&status["reason"]).unwrap_or_default(),
            message: text(&status["message"]).unwrap_or_else(|| response.status().to_string()),
            subject: text(&status["details"]["name"]).unwrap_or_default(),
            retry_after: retry_after.and_then(|value| value.to_str().ok()?.parse().ok()).map(Duration::from_secs),
        }))
    }

    pub fn answer(&self) -> Option<&Answer> {
        match self {
            Self::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.answer().map(|answer| answer.code)
    }

    /// The server says that this very object does not exist. A proxy's 404, or a missing resource's, is not that.
    pub fn is_not_found(&self, name: &str) -> bool {
        self.answer().is_some_and(|answer| answer.code == 404 && answer.reason == "NotFound" && answer.subject == name)
    }

    /// The request was based on an outdated view.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// RBAC said no, which is also what a namespace says just before its binding is known and just after it is gone.
    pub fn is_unauthorized(&self) -> bool {
        self.answer().is_some_and(|answer| {
            answer.code == 401
                || answer.code == 403 && answer.message.contains("User \"") && answer.message.contains("\" cannot ")
        })
    }

    /// Validation or admission said no: the same request will fail until somebody changes something.
    pub fn is_refusal(&self) -> bool {
        self.answer().is_some_and(|answer| {
            matches!(answer.code, 400 | 403 | 413 | 422) && !answer.message.contains("status unknown for quota")
        }) && !self.is_unauthorized()
    }

    /// The write certainly did not happen, and says nothing against the cached object.
    pub fn changed_nothing(&self) -> bool {
        matches!(self, Self::GateClosed(_) | Self::InvalidName)
            || matches!(self.code(), Some(400 | 401 | 403 | 413 | 422 | 429))
    }
}
