//! Network faults that last for a while, and the count of those that met a request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::history::Side;
use super::tally::Tally;
use crate::kinds::{Kind, POD};
use crate::proxy::{ApiRequest, Fault, Injection, Proxy};

/// How far behind a stale list is.
pub const STALENESS: Duration = Duration::from_secs(2);
/// Long enough for the list that follows a cut watch.
const RELIST_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    Delay,
    Throttle,
    Error,
    Unavailable,
    LostReply,
    Held,
    Cut,
    Stale,
    ThrottledPages,
    SilentRequests,
    SilentWatches,
}

/// One fault, on one kind or on all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strike {
    pub side: Side,
    pub network: Network,
    pub kind: Option<Kind>,
    pub lasts: Duration,
}

impl Strike {
    /// The tenant's next changes reach the syncer only through lists.
    pub const NO_WATCHES: Self = Self { side: Side::Tenant, network: Network::Cut, kind: None, lasts: STALENESS };

    pub fn silence(side: Side, watches: bool) -> Self {
        let network = if watches { Network::SilentWatches } else { Network::SilentRequests };
        Self { side, network, kind: watches.then_some(POD), lasts: RELIST_TIME }
    }
}

type Filter = fn(&ApiRequest) -> bool;

struct Active {
    /// What it counts as, if it hits. A rule that only prepares another has no name.
    name: Option<&'static str>,
    injection: Injection,
    until: Instant,
}

/// The faults in force.
#[derive(Default)]
pub struct Weather {
    active: Vec<Active>,
    pub tally: Tally,
}

impl Weather {
    /// `past` gives the revision for a stale list.
    pub fn strike(&mut self, proxy: &Proxy, strike: Strike, past: impl FnOnce() -> u64) {
        let Strike { network, kind, lasts, .. } = strike;
        let mut add = |name, fault, lasts, applies: Filter| {
            let (once, spent) = (fault == Fault::Silence, AtomicBool::new(false));
            let injection = proxy.inject(fault, move |request| {
                kind.is_none_or(|kind| request.resource.split('/').next() == Some(kind.plural))
                    && applies(request)
                    && !spent.swap(once, Ordering::Relaxed)
            });
            self.active.push(Active { name, injection, until: Instant::now() + lasts });
        };
        let (any, watch): (Filter, Filter) = (|_| true, |request| request.verb == "watch");
        match network {
            Network::Delay => add(Some("delay"), Fault::Delay(lasts / 2), lasts, any),
            Network::Throttle => add(Some("429"), Fault::Refuse(429), lasts, any),
            Network::Error => add(Some("500"), Fault::Refuse(500), lasts, any),
            Network::Unavailable => add(Some("503"), Fault::Refuse(503), lasts, any),
            Network::LostReply => add(Some("lost reply"), Fault::LoseReply, lasts, ApiRequest::is_write),
            Network::Held => add(Some("held watch"), Fault::HoldEvents, lasts * 2, watch),
            Network::Cut | Network::Stale | Network::ThrottledPages => {
                add(None, Fault::CutWatch, lasts / 2, watch);
                add(Some("cut watch and 410"), Fault::Expire, lasts / 2, watch);
                if network == Network::Stale {
                    add(Some("stale list"), Fault::StaleList(past()), lasts / 2 + RELIST_TIME, fills_a_cache);
                }
                if network == Network::ThrottledPages {
                    add(None, Fault::ShortPage, lasts / 2 + RELIST_TIME, fills_a_cache);
                    add(Some("throttled page"), Fault::Refuse(429), lasts / 2 + RELIST_TIME, is_later_page);
                }
            }
            Network::SilentRequests => add(Some("silent connection"), Fault::Silence, lasts, ApiRequest::is_write),
            Network::SilentWatches => {
                add(None, Fault::CutWatch, lasts, watch);
                add(Some("silent connection"), Fault::Silence, lasts, watch);
            }
        }
    }

    /// Lifts the faults that have run out by `now`, or all.
    pub fn lift(&mut self, now: Option<Instant>) {
        for active in self.active.extract_if(.., |active| now.is_none_or(|now| active.until <= now)) {
            let hits = active.injection.hits();
            if let Some(name) = active.name.filter(|_| hits > 0) {
                self.tally.add_fault(name);
                self.tally.add("requests and watch events hit by a fault", hits);
            }
        }
    }
}

/// The first page of a list that a watch follows. Only those lists of the syncer name an empty version.
pub fn fills_a_cache(request: &ApiRequest) -> bool {
    request.verb == "list" && !is_later_page(request) && request.query.split('&').any(|pair| pair == "resourceVersion=")
}

fn is_later_page(request: &ApiRequest) -> bool {
    request.query.split('&').any(|pair| pair.strip_prefix("continue=").is_some_and(|token| !token.is_empty()))
}
