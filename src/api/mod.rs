//! Talking to one API server.

pub(crate) mod key_pair;
pub mod kubeconfig;
pub mod transport;
