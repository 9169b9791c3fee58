//! What is in use on a node, beyond what the tenant's scheduler can count from the tenant's own pods.

use super::usage::Usage;
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::sync::{Context, super_namespace};
use crate::translate::marks;
use crate::translate::quantity::{Amounts, combine};
use crate::translate::resources::requests;
use crate::translate::status::is_finished;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Other tenants' pods are not watched, which would cost every syncer every event of the cluster.
const INTERVAL: Duration = Duration::from_secs(15);
/// Each write of a mirror wakes its key again.
const FRESH_FOR: Duration = Duration::from_secs(5);
const FORBIDDEN_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Measurements {
    last: RefCell<HashMap<Arc<str>, (Instant, Amounts)>>,
    forbidden_at: Cell<Option<Instant>>,
}

impl Measurements {
    /// Has each mirror measured again, from time to time.
    pub async fn keep_measuring(&self, cx: &Context) {
        if !cx.rules.nodes.tenant_schedules {
            return;
        }
        loop {
            sleep(INTERVAL).await;
            let mirrors = cx.caches.originals(Kind::NODE);
            self.last.borrow_mut().retain(|node, _| mirrors.peek("", node).is_some());
            mirrors
                .all()
                .iter()
                .for_each(|mirror| cx.queue.add(Key::up(Kind::NODE, "", &*mirror.name), Priority::Background));
        }
    }

    /// Without the right to list all pods, it knows only what the super cluster has added to the tenant's own.
    pub async fn taken_on(&self, cx: &Context, usage: &Usage, node: &Arc<str>) -> Amounts {
        let last = match self.last.borrow().get(node).cloned() {
            Some((at, taken)) if at.elapsed() < FRESH_FOR => return taken,
            last => last.map(|(_, taken)| taken),
        };
        let mut pods = usage.copies_on(node);
        if self.forbidden_at.get().is_none_or(|at| at.elapsed() > FORBIDDEN_FOR) {
            let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
            // From the server's cache, which has an index by node.
            match cx.super_.page(Kind::POD, "", &[("fieldSelector", &selector), ("resourceVersion", "0")]).await {
                Ok(page) => pods = page.items.into_iter().map(Rc::new).collect(),
                Err(error) if error.is_unauthorized() => self.forbidden_at.set(Some(Instant::now())),
                Err(_) => return last.unwrap_or_default(),
            }
        }
        let mut taken = Amounts::new();
        pods.iter().for_each(|pod| combine(&mut taken, &unseen(cx, pod), i128::saturating_add));
        self.last.borrow_mut().insert(node.clone(), (Instant::now(), taken.clone()));
        taken
    }
}

/// All that a stranger asks for, and what a copy asks for beyond its original.
fn unseen(cx: &Context, pod: &Object) -> Amounts {
    let Some(value) = pod.value().ok().filter(|value| !is_finished(value)) else { return Amounts::new() };
    let mut asked = requests(&value);
    let namespace = super_namespace::tenant_namespace(cx, &pod.namespace);
    let Some((namespace, origin)) = namespace.zip(marks::origin(&cx.rules.tenant, Kind::POD, pod)) else {
        return asked;
    };
    let original = cx.caches.originals(Kind::POD).peek(&namespace, &origin.name).filter(|it| *it.uid == origin.uid);
    // A copy without its original is gone in a moment.
    let Some(original) = original.and_then(|original| original.value().ok()) else { return Amounts::new() };
    combine(&mut asked, &requests(&original), |copy, original| (copy - original).max(0));
    asked
}
