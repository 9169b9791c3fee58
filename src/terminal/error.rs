use crate::api::{self, kubeconfig};

/// Why the command ends early. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kubeconfig(#[from] kubeconfig::Error),
    #[error(transparent)]
    Dns(#[from] crate::serve::dns::Error),
    #[error(transparent)]
    Kubelet(#[from] crate::serve::Error),
    #[error("{source}. Check the server, certificate authority, credentials and rights in --{}-kubeconfig", .side.label())]
    Access { side: kubeconfig::Side, source: api::Error },
    #[error(
        "both kubeconfigs lead to the same cluster. Point --tenant-kubeconfig at the tenant and --super-kubeconfig at the super cluster"
    )]
    SameCluster,
    #[error("there is no --tenant-kubeconfig, and no other way to the tenant")]
    NoWayToTenant,
    #[error(transparent)]
    WrongPairing(#[from] crate::translate::pairing::Mismatch),
    #[error("{0}, so the syncer ends to be restarted")]
    Died(String),
    #[error("{flag}: {problem}")]
    Flag { flag: String, problem: String },
    #[error(transparent)]
    Request(#[from] api::Error),
    #[error("{0}")]
    Refused(String),
    #[error("cannot start: {0}")]
    System(#[from] std::io::Error),
}

impl Error {
    /// `flag` is as it was given, with its value if that helps.
    pub fn flag(flag: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Flag { flag: flag.into(), problem: problem.into() }
    }

    /// A failed request of a step that is mainly about `cluster`.
    pub fn access(cluster: &api::Cluster, source: api::Error) -> Self {
        Self::Access { side: source.side().unwrap_or(cluster.side), source }
    }
}
