//! The end-to-end suite: one binary, so that there is one link and one shared tenant. A module for each topic.

mod any_kind;
mod bad_input;
mod budgets;
mod chaos;
mod content;
mod deploy;
mod harness;
mod helm;
mod kubeconfig;
mod kubelet;
mod lists;
mod namespaces;
mod network;
mod operations;
mod order;
mod pods;
mod process;
mod storage;
mod tokens;
mod untrusted;
mod workloads;
