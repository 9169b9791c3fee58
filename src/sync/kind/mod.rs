//! What a kind declares.

pub mod declaration;
pub mod inspect;
pub mod rights;
