//! Ways in from outside, for pods that the operator's policies have closed.
//!
//! A **pattern** is a policy of the template's that selects no pod, and says who may come in. A
//! **door** says where: to the pods and ports of one exposed Service, or to all. An **opening** is a policy made of the
//! two: one for the pods that the tenant leaves open, and one more for each of the tenant's policies that lets them in.
//!
//! ```text
//! Services, slices, pods ─▶ door ─┐
//! Nodes ─▶ pod_network ───────────┼▶ plan ─▶ reconcile ─▶ the openings
//! patterns, the tenant's policies ┘
//! ```

mod declare;
mod door;
mod plan;
mod pod_label;
mod pod_network;
mod reconcile;
mod sources;

pub use declare::{declare, is_key, key};
pub use pod_label::EXPOSED;
pub use pod_network::is_tunnel_address;
pub use reconcile::{Openings, is_opening, outlives_a_policy};

#[cfg(test)]
mod tests;
