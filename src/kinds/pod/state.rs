//! What this kind keeps between runs, and what one run knows of its pod.

use super::notes::{Notebook, Notes};
use crate::api::{Kind, Object};
use crate::kinds::network_policy::Policies;
use crate::kinds::node::Nodes;
use crate::sync::{Context, PerTerm};
use serde_json::Value;
use std::rc::Rc;

pub struct Pods {
    pub notebook: PerTerm<Notebook>,
    pub nodes: &'static Nodes,
    pub policies: &'static Policies,
}

/// The tenant's pod, in both its forms.
pub struct Pod {
    pub object: Rc<Object>,
    pub value: Value,
    pub notes: Rc<Notes>,
    pub nodes: &'static Nodes,
    pub policies: &'static Policies,
}

impl Pods {
    /// The notes on a pod that has left the cache are not kept, since nothing would ever remove them.
    pub fn notes(&self, cx: &Context, pod: &Object) -> Rc<Notes> {
        let cached = cx.caches.originals(Kind::POD).peek(&pod.namespace, &pod.name);
        if cached.is_some_and(|cached| cached.uid == pod.uid) {
            self.notebook.get(cx).of(&pod.uid)
        } else {
            Rc::default()
        }
    }
}
