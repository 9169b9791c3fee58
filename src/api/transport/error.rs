//! Why a request got no answer.

use std::{io, iter, time::Duration};

use tower::BoxError;

/// A request that got no answer, or only part of one. The message has the whole chain of causes.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server, or the proxy, took too long.
    #[error("no answer within {0:?}")]
    Deadline(Duration),
    /// The server's certificate does not verify.
    #[error("{0}")]
    Certificate(String),
    /// The connection could not be made, or broke.
    #[error("{0}")]
    Connection(String),
    /// The server, or a proxy, broke off this one request.
    #[error("{0}")]
    Reset(String),
    /// The write was not sent.
    #[error("a cluster has been out of sight since this was decided")]
    EpochOver,
    /// The answer has more than this many bytes.
    #[error("its answer is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// A new connection leads to the cluster with this identity, and not to the pinned one.
    #[error("it is now another cluster, with identity {}", .0.escape_debug())]
    WrongCluster(String),
    /// The server of a new connection did not say which cluster it is.
    #[error("it answered {0} when asked for its namespace kube-system")]
    Unidentified(http::StatusCode),
}

impl Error {
    /// Whether it takes a person to mend this, and not just time.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Certificate(_) | Self::WrongCluster(_))
    }

    pub(super) fn caused_by(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let chain = || iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let mut causes: Vec<_> = chain().map(ToString::to_string).collect();
        causes.dedup_by(|cause, effect| effect.contains(cause.as_str()));
        let message = causes.join(": ");
        // `io::Error::source` skips the error that it wraps.
        let is_certificate = chain()
            .filter_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
            .any(|error| matches!(error, rustls::Error::InvalidCertificate(_)));
        let is_reset = chain().filter_map(|error| error.downcast_ref::<h2::Error>()).any(|error| error.is_remote());
        match (is_certificate, is_reset) {
            (true, _) => Self::Certificate(message),
            (_, true) => Self::Reset(message),
            _ => Self::Connection(message),
        }
    }
}
