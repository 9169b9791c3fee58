//! The ports of the kubelet API that mirrors have to themselves. All mirrors share an address, so the port is all
//! that says which node a scraper means.

use super::translate::port_of;
use crate::engine::Change;
use crate::sync::{Context, Seen};
use crate::translate::marks::Marks;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Ahead of the cache, since several mirrors are made at once.
#[derive(Default)]
struct Assigned(RefCell<BTreeMap<u16, Arc<str>>>);

/// The port that each mirror shows.
#[derive(Default)]
struct Shown(RefCell<BTreeMap<Arc<str>, u16>>);

pub fn mirror_changed(cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
    let (name, shown) = (&seen.object.name, cx.memory::<Shown>());
    let mirror = change.new.filter(|node| Marks::of(node).belong_to(&cx.rules.tenant));
    match mirror.and_then(|mirror| port_of(&mirror.value().ok()?)) {
        Some(port) => drop(shown.0.borrow_mut().insert(name.clone(), port)),
        None => {
            shown.0.borrow_mut().remove(name);
            cx.term_memory::<Assigned>().0.borrow_mut().retain(|_, node| node != name);
        }
    }
}

/// The port that this mirror has, or else a free one, if one is left.
pub fn assign(cx: &Context, node: &Arc<str>) -> Option<u16> {
    let (assigned, shown) = (cx.term_memory::<Assigned>(), cx.memory::<Shown>());
    let (mut assigned, shown, pool) = (assigned.0.borrow_mut(), shown.0.borrow(), &cx.rules.nodes.own_ports);
    if assigned.is_empty() {
        assigned.extend(shown.iter().filter(|(_, port)| pool.contains(port)).map(|(node, port)| (*port, node.clone())));
    }
    let own = assigned.iter().find(|(_, holder)| *holder == node).map(|(port, _)| port);
    let port = *own.or_else(|| pool.iter().find(|port| !assigned.contains_key(port)))?;
    assigned.insert(port, node.clone());
    Some(port)
}

/// The one mirror that shows this port.
pub fn mirror_at(cx: &Context, port: u16) -> Option<Arc<str>> {
    let shown = cx.memory::<Shown>();
    let shown = shown.0.borrow();
    let mut mirrors = shown.iter().filter(|(_, shown)| **shown == port).map(|(node, _)| node);
    mirrors.next().filter(|_| mirrors.next().is_none()).cloned()
}
