//! Talking to one API server.

pub mod kubeconfig;
pub mod transport;
