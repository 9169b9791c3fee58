//! Why a worker stopped short, and when its key runs again.

use crate::api;
use crate::engine::{Key, Outcome};
use std::time::Duration;

/// So that both sides agree soon after an outage.
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// A quota or a webhook can relent at any time, and nothing tells of it.
const LONGEST_REFUSED_RETRY: Duration = Duration::from_secs(20);
const LONGEST_INVALID_RETRY: Duration = Duration::from_secs(120);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No failure: the worker has arranged to be woken.
    #[error("waiting")]
    Waiting,
    #[error("{0} has not caught up yet")]
    Behind(&'static str),
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error("the object is nested too deeply to be read")]
    Unreadable,
    #[error("the tenant's API server now has another identity")]
    WrongIdentity,
}

impl From<serde_json::Error> for Error {
    fn from(_: serde_json::Error) -> Self {
        Self::Unreadable
    }
}

impl Error {
    pub fn api(&self) -> Option<&api::Error> {
        match self {
            Self::Api(error) => Some(error),
            _ => None,
        }
    }

    /// Logs the failure and says when to try again.
    pub fn outcome(&self, key: &Key) -> Outcome {
        let answer = self.api().and_then(api::Error::answer);
        let at_most = match self {
            Self::Waiting => return Outcome::Waiting,
            Self::Unreadable | Self::Api(api::Error::InvalidName) => LONGEST_INVALID_RETRY,
            Self::Api(error) if error.code() == Some(422) => LONGEST_INVALID_RETRY,
            Self::Api(error) if error.is_refusal() => LONGEST_REFUSED_RETRY,
            _ => LONGEST_RETRY,
        };
        // An outage or a halt fails every key, and has one line of its own elsewhere.
        let notable =
            matches!(self, Self::Unreadable) || self.api().is_some_and(|error| answer.is_some() && !error.is_stale());
        if notable {
            tracing::warn!(object = %key, error = ?self.to_string(), "will try again");
        } else {
            tracing::debug!(object = %key, error = ?self.to_string(), "will try again");
        }
        let asked = answer.and_then(|answer| answer.retry_after).unwrap_or_default().min(LONGEST_RETRY_AFTER);
        let refused = self.api().is_some_and(api::Error::is_refusal);
        Outcome::Failed { at_least: asked.max(Duration::from_secs(refused.into())), at_most }
    }
}

/// The outcome of two steps that must not block each other. A failure outranks a wait, as only it is retried.
pub fn both(first: Result, second: Result) -> Result {
    match first {
        Ok(()) => second,
        Err(Error::Waiting) => second.and(first),
        Err(_) => first,
    }
}
