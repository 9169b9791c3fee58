//! All that a decision needs to know of what is in a copy's place.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occupant<'a> {
    Nothing,
    Foreign,
    Ours { of: &'a str, deleting: bool },
}
