//! What the syncer writes while a cache is being listed can be deleted before any list or watch shows it. No change
//! tells of that, so each list wakes the keys whose objects it should have had.

use super::Syncer;
use super::watches::Place;
use crate::api::{Kind, Object};
use crate::engine::{Key, Priority};
use crate::translate::names;
use std::sync::Arc;

pub fn wake_after_list(syncer: &Syncer, kind: Kind, place: &Place) {
    let wake = |kind: Kind, object: &Arc<Object>| {
        syncer.queue.add(Key::new(kind, object.namespace.clone(), object.name.clone()), Priority::Background);
    };
    match place {
        Place::Copies(namespace) if kind == Kind::EVENT || syncer.copies.get(kind, namespace).is_none() => {}
        Place::Copies(namespace) => {
            let lacks = |name: &str| syncer.copies.peek(kind, namespace, name).is_none();
            let originals = syncer.originals(kind).in_namespace(namespace);
            originals.iter().filter(|it| lacks(&names::copy_name(kind, &it.name))).for_each(|it| wake(kind, it));
            if kind == Kind::SECRET {
                let pods = syncer.originals(Kind::POD).in_namespace(namespace);
                pods.iter().filter(|pod| lacks(&names::token_secret(&pod.uid))).for_each(|pod| wake(Kind::POD, pod));
            }
        }
        Place::Shared if kind == Kind::NAMESPACE => syncer.originals(kind).all().iter().for_each(|it| wake(kind, it)),
        Place::Tenant if kind == Kind::VOLUME => {
            syncer.originals(Kind::CLAIM).all().iter().for_each(|claim| wake(Kind::CLAIM, claim));
        }
        // Mirrors.
        Place::Tenant if kind != Kind::NAMESPACE => {
            syncer.shared.get(&kind).iter().flat_map(|sources| sources.all()).for_each(|it| wake(kind, &it));
        }
        Place::Shared | Place::Tenant => {}
    }
}
