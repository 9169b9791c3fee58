//! The Endpoints of Services without a selector, and EndpointSlices that no controller of Kubernetes' manages.

mod declare;
mod pod_addresses;
mod reconcile;
mod translate;

pub use declare::declare;
