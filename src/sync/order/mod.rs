//! What keeps a pod behind the writes that came before it. Nothing here does I/O.
//!
//! Two watches have no common order, so no cache can show that a Secret's last write has been copied. A consistent
//! read that starts after the pod was seen can. So the pod's worker asks the Secret's worker for a *verdict*:
//!
//! ```text
//! the pod's key      gate: ask ──────────────────────────▶ gate: the verdict is in, so go
//! the Secret's key          └─▶ read, write the copy, give ─┘
//! ```
//! A pod names its Secrets, but any NetworkPolicy may concern it. For such kinds, the *backlog* has the work that is
//! still to do.

pub mod backlog;
pub mod gate;
#[cfg(test)]
mod tests;
pub mod verdict;
pub mod verdicts;
