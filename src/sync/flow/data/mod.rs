//! What the kinds that hold data share.

mod decide;
mod keep;

pub use decide::{Original, Step, step};
pub use keep::{
    DataObject, ask_operator, has_finalizer, held_in, look_up, put_finalizer, require_own_source, set_finalizer,
    slot_for, tell_operator, tell_successor, tidy,
};
