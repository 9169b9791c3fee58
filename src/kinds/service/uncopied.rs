//! Which Services have no copy yet, so that a pod need not look at all the others.

use super::api_server::is_api;
use super::reservation::has_copy;
use crate::api::Kind;
use crate::engine::{Change, Flow, Key};
use crate::sync::{Context, Seen};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Namespace and name.
#[derive(Default)]
struct Uncopied(RefCell<BTreeSet<(Arc<str>, Arc<str>)>>);

/// Takes in a change to a Service in either cluster.
pub fn changed(cx: &Context, seen: &Seen<'_>, _: &Change<'_>) {
    let (key, uncopied) = (seen.key(Flow::Down), cx.memory::<Uncopied>());
    let exists = cx.caches.originals(Kind::SERVICE).peek(&key.namespace, &key.name).is_some();
    if exists && !is_api(&key) && !has_copy(cx, &key) {
        uncopied.0.borrow_mut().insert((key.namespace, key.name));
    } else {
        uncopied.0.borrow_mut().remove(&(key.namespace, key.name));
    }
}

/// The keys of those in one namespace, without the API server's.
pub fn without_copies(cx: &Context, namespace: &Arc<str>) -> Vec<Key> {
    let uncopied = cx.memory::<Uncopied>();
    let uncopied = uncopied.0.borrow();
    let here = uncopied.range((namespace.clone(), "".into())..).take_while(|(other, _)| other == namespace);
    here.map(|(_, name)| Key::down(Kind::SERVICE, namespace.clone(), name.clone())).collect()
}
