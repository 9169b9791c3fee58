//! Claims. A copy has the data of the volume that the tenant sees its claim bound to.
//!
//! ```text
//! tenant   claim ── spec.volumeName ──▶ stand-in
//!                                          ▲ syncer.internal/volume
//! super                                  copy ── spec.volumeName ──▶ real volume
//! ```
//!
//! The tenant's binder chooses the first arrow, which never changes afterwards. Until it has, a copy is undecided: no
//! pod mounts it, so it can be thrown away. A copy that outlives its claim is kept, for the stand-in's next claim.

mod binding;
mod decide;
mod declare;
mod dependency;
mod guard;
mod kept;
mod mounts;
mod reconcile;
mod stand_in;
mod state;
mod translate;

pub use decide::{FINALIZER, fit};
pub use declare::declare;
pub use stand_in::declare as declare_stand_ins;
pub use state::Claims;
pub use translate::{AWAITS, DRIVER, UNUSED, bare_copy, class, has_picked, is_retained, is_unused, stand_in_name};
