//! The ports of the kubelet API that mirrors have to themselves. All mirrors share an address, so the port is all
//! that says which node a scraper means.

use super::translate::port_of;
use crate::engine::Change;
use crate::sync::{Context, PerTerm};
use crate::translate::marks::Marks;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Ports {
    /// The port that each mirror shows.
    shown: RefCell<BTreeMap<Arc<str>, u16>>,
    /// Ahead of the cache, since several mirrors are made at once.
    assigned: PerTerm<RefCell<BTreeMap<u16, Arc<str>>>>,
}

impl Ports {
    pub fn mirror_changed(&self, cx: &Context, change: &Change<'_>) {
        let name = &change.object.name;
        let mirror = change.new.filter(|node| Marks::of(node).belong_to(&cx.rules.tenant));
        match mirror.and_then(|mirror| port_of(&mirror.value().ok()?)) {
            Some(port) => drop(self.shown.borrow_mut().insert(name.clone(), port)),
            None => {
                self.shown.borrow_mut().remove(name);
                self.assigned.get(cx).borrow_mut().retain(|_, node| node != name);
            }
        }
    }

    /// The port that this mirror has, or else a free one, if one is left.
    pub fn assign(&self, cx: &Context, node: &Arc<str>) -> Option<u16> {
        let assigned = self.assigned.get(cx);
        let (mut assigned, shown, pool) = (assigned.borrow_mut(), self.shown.borrow(), &cx.rules.nodes.own_ports);
        if assigned.is_empty() {
            assigned
                .extend(shown.iter().filter(|(_, port)| pool.contains(port)).map(|(node, port)| (*port, node.clone())));
        }
        let own = assigned.iter().find(|(_, holder)| *holder == node).map(|(port, _)| port);
        let port = *own.or_else(|| pool.iter().find(|port| !assigned.contains_key(port)))?;
        assigned.insert(port, node.clone());
        Some(port)
    }

    pub fn mirror_at(&self, port: u16) -> Option<Arc<str>> {
        let shown = self.shown.borrow();
        let mut mirrors = shown.iter().filter(|(_, shown)| **shown == port).map(|(node, _)| node);
        mirrors.next().filter(|_| mirrors.next().is_none()).cloned()
    }
}
