//! Claims. A copy holds data, so it goes only when that very claim was seen being deleted, and is never made twice.

mod decide;
mod declare;
mod reconcile;
mod retained;
mod stand_in;
mod translate;

pub use decide::FINALIZER;
pub use declare::declare;
pub use stand_in::declare as declare_stand_ins;
pub use translate::DRIVER;
