//! A pod waits for the Service of the tenant's API server. Until the timeout, it also waits for the Services of its
//! namespace, whose addresses the kubelet is to put into its variables.

use super::api_server::{api_ip, api_key, is_api};
use super::directory::Directory;
use crate::api::Kind;
use crate::engine::Key;
use crate::sync::{Context, Gate, Job, Result, Waiter};
use crate::translate::event::Reason;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The namespace and name of each Service without a copy, so that a pod need not look at all the others.
#[derive(Default)]
pub struct Uncopied(RefCell<BTreeSet<(Arc<str>, Arc<str>)>>);

/// Takes in a change to a Service in either cluster, after the directory has.
pub fn changed(uncopied: &Uncopied, directory: &Directory, cx: &Context, key: Key) {
    let exists = cx.caches.originals(Kind::SERVICE).peek(&key.namespace, &key.name).is_some();
    if exists && !is_api(&key) && directory.copy(&key.namespace, &key.name).is_none() {
        uncopied.0.borrow_mut().insert((key.namespace, key.name));
    } else {
        uncopied.0.borrow_mut().remove(&(key.namespace, key.name));
    }
}

pub async fn check(uncopied: &Uncopied, job: &Job, waiter: &Waiter<'_>, gate: &mut Gate<'_>) -> Result {
    let (cx, namespace) = (&*job.cx, &job.key.namespace);
    if cx.rules.api_address.is_none() && api_ip(cx).is_none() {
        let why = "The pod waits for the copy of Service default/kubernetes".into();
        gate.hold_quietly(&api_key(), Reason::WaitingForDependency, why);
    }
    if waiter.value["spec"]["enableServiceLinks"] == false || gate.is_overdue() {
        return Ok(());
    }
    for (_, name) in uncopied.0.borrow().range((namespace.clone(), "".into())..).take_while(|it| it.0 == *namespace) {
        let service = job.key.sibling(Kind::SERVICE, name.clone());
        if cx.obstacle_of(&service).is_none() && gate.ask(&service).is_none() {
            gate.hold_until_deadline(&service);
        }
    }
    Ok(())
}
