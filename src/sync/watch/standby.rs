//! A replica that stands by for long gives up watches, and takes them up again when it leads or is asked for figures.

use super::copies;
use super::lean::{Leanness, is_lean};
use crate::api::Kind;
use crate::sync::context::caches::Place;
use crate::sync::context::shared::Context;
use crate::sync::context::watch::{Urgency, Watch};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const LIST_PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::sync) fn set_lean(cx: &Context, is_lean: bool) {
    if cx.memory::<Leanness>().is_lean.replace(is_lean) != is_lean {
        tracing::debug!(is_lean, "changing what is watched");
        adjust(cx);
    }
}

/// Starts and stops watches to agree with [`super::lean::keeps`].
pub(in crate::sync) fn adjust(cx: &Context) {
    copies::stop_unkept(cx);
    for namespace in cx.caches.originals(Kind::NAMESPACE).all() {
        copies::start_needed(cx, &namespace.name);
    }
    cx.memory::<Leanness>().changed.notify_waiters();
}

/// Comes before an answer that takes the caches of pods and nodes, which a lean replica has to fill first.
pub async fn prepare_for_figures(cx: &Context) {
    let leanness = cx.memory::<Leanness>();
    let had_figures = leanness.keeps_figures();
    leanness.figures_asked.set(Some(Instant::now()));
    if !is_lean(cx) {
        return;
    }
    if !had_figures {
        adjust(cx);
    }
    let is_listed = |watch: &Watch| match watch.place {
        Place::Super => cx.caches.in_super(watch.kind).is_listed(),
        Place::Tenant | Place::Copies => cx.caches.are_copies_listed(watch.kind),
    };
    let listed = async {
        while !cx.catalog.watches.iter().filter(|watch| watch.urgency == Urgency::Early).all(is_listed) {
            sleep(LIST_PATIENCE / 500).await;
        }
    };
    // One namespace that cannot be listed must not hide the figures of the others.
    let _ = timeout(LIST_PATIENCE, listed).await;
}
