//! Talking to one API server: credentials, connections, the rate limit, verbs and the raw object.

mod cluster;
mod discovery;
mod error;
mod gate;
pub(crate) mod key_pair;
mod kind;
pub mod kubeconfig;
mod object;
pub mod transport;

pub use cluster::{Cluster, Write};
pub use discovery::Offered;
pub use error::Error;
pub use gate::Gate;
pub use kind::{Kind, Resource};
pub use object::Object;
