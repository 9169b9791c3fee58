//! What this kind keeps between runs.

use super::ports::Ports;
use std::sync::Arc;

#[derive(Default)]
pub struct Nodes {
    pub(super) ports: Ports,
}

impl Nodes {
    /// The one mirror that shows this port of the kubelet API.
    pub fn mirror_at(&self, port: u16) -> Option<Arc<str>> {
        self.ports.mirror_at(port)
    }
}
