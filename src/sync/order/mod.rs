//! What keeps a pod behind the writes that came before it. Nothing here does I/O.

pub mod verdict;
pub mod verdicts;
