//! The end-to-end suite: one binary, so that there is one link and one shared tenant. A module for each topic.

mod bad_input;
mod content;
mod harness;
mod kubeconfig;
mod kubelet;
mod namespaces;
mod order;
mod process;
mod tokens;
mod workloads;
