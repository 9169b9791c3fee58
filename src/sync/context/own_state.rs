//! How a kind keeps state of its own. It makes that state when it is declared, and hands it to its own hooks and to
//! the kinds that may ask it. Nothing else can reach it.

use super::shared::Context;
use super::state::Term;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// A value that lasts as long as the process, as the registry does, so that any hook can hold a plain reference to it.
pub fn lasting<T>(state: T) -> &'static T {
    Box::leak(Box::new(state))
}

/// State that is true only while this replica is the one that writes. It starts empty in each term.
#[derive(Default)]
pub struct PerTerm<T>(RefCell<(Weak<Term>, Rc<T>)>);

impl<T: Default> PerTerm<T> {
    pub fn get(&self, cx: &Context) -> Rc<T> {
        let (term, mut kept) = (Rc::downgrade(&cx.term()), self.0.borrow_mut());
        if !kept.0.ptr_eq(&term) {
            *kept = (term, Rc::default());
        }
        kept.1.clone()
    }
}
