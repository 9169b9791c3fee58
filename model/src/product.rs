//! The syncer's own decisions, compiled from its source.

// The model has no use for some of their cases, such as claims.
#![allow(dead_code)]

#[path = "../../src/kinds/content/decide.rs"]
pub mod content;
#[path = "../../src/kinds/content/ruling.rs"]
pub mod gate;
#[path = "../../src/sync/flow/occupant.rs"]
pub mod occupant;
#[path = "../../src/kinds/pod/decide.rs"]
pub mod pod;
#[path = "../../src/sync/flow/proof/decide.rs"]
pub mod proof;
#[path = "../../src/sync/order/verdict.rs"]
pub mod verdict;
