//! The name servers of running pods. A pod keeps the address that it started with, and the Service of
//! `--advertise-service` gets another when it is made again. For as long as a pod has a former address, a further Service
//! beside that one holds it, and leads to the same DNS.

use crate::api::{self, Kind, Object, Write};
use crate::engine::{Change, Flow, Key, Priority};
use crate::sync::{Context, Declaration, Error, Job, PerTerm, Place, Result, Seen, report};
use crate::translate::event::Reason;
use crate::translate::json::{items, put, text};
use crate::translate::marks::{self, Marks};
use crate::translate::status::is_finished;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::OnceCell;
use tokio::time::Instant;

const TASK: Flow = Flow::Task("NameServer");
/// The names are fixed, so that the syncer needs no right to any other Service there.
const MOST_FORMER: usize = 3;
/// Nothing watches these Services, or whoever else has an address.
const RECHECK: Duration = Duration::from_secs(20);
/// Pods end in bursts.
const BATCH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct NameServers {
    /// The unfinished copies of pods that ask another name server than new ones would.
    askers: RefCell<HashMap<Key, IpAddr>>,
    /// The addresses of the further Services, as last read or written.
    held: PerTerm<OnceCell<RefCell<BTreeSet<IpAddr>>>>,
}

/// `changed` hears when [`NameServers::former_addresses`] has.
pub fn declare(servers: &'static NameServers, changed: fn(&Context)) -> Declaration {
    Declaration::new(TASK, Kind::SERVICE, async move |job: &Job| reconcile(job, servers, changed).await)
        .on_change(Place::Copies, Kind::POD, move |cx, seen, change| servers.pod_changed(cx, seen, change))
        .during_term(async |cx: &Context| wake(cx))
}

/// Whether the syncer chooses the first name server of a pod with this spec.
pub fn uses_cluster_dns(spec: &Value) -> bool {
    match text(&spec["dnsPolicy"]) {
        "ClusterFirstWithHostNet" => true,
        "ClusterFirst" | "" => spec["hostNetwork"] != true,
        _ => false,
    }
}

/// The names of the further Services beside this one.
pub fn service_names(advertised: &str) -> impl Iterator<Item = String> {
    let stem = advertised.get(..50).unwrap_or(advertised);
    (1..=MOST_FORMER).map(move |number| format!("{stem}-former-{number}"))
}

fn wake(cx: &Context) {
    cx.queue.add_at(Key::new(TASK, Kind::SERVICE, "", ""), Instant::now() + BATCH, Priority::Fresh);
}

impl NameServers {
    /// The former addresses at which the syncer's DNS still answers.
    pub async fn former_addresses(&self, cx: &Context) -> Result<BTreeSet<IpAddr>> {
        let read = async || Ok::<_, Error>(RefCell::new(addresses(cx, &read_all(cx).await?)));
        Ok(self.held.get(cx).get_or_try_init(read).await?.borrow().clone())
    }

    fn pod_changed(&self, cx: &Context, seen: &Seen<'_>, change: &Change<'_>) {
        let Some((current, _)) = cx.rules.kubelet_address.filter(|_| cx.settings.advertised_service.is_some()) else {
            return;
        };
        let (mut askers, key) = (self.askers.borrow_mut(), seen.key(Flow::Down));
        let before = askers.remove(&key);
        // A pod's name servers never change.
        if before.is_none() && change.old.is_some() && !change.has_ended() {
            return;
        }
        let copy = change.new.and_then(|copy| copy.value().ok()).filter(|copy| !is_finished(copy));
        let asked = copy.and_then(|copy| text(&copy["spec"]["dnsConfig"]["nameservers"][0]).parse().ok());
        let former = asked.filter(|asked| *asked != current && Some(*asked) != cx.rules.cluster_dns);
        askers.extend(former.map(|address| (key, address)));
        if former != before {
            wake(cx);
        }
    }

    /// The tenant's pods, by the former address that the syncer gave them. Forgets those whose server the tenant chose.
    fn askers(&self, cx: &Context) -> BTreeMap<IpAddr, Vec<Rc<Object>>> {
        let mut askers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.askers.borrow_mut().retain(|key, address| {
            let Some(copy) = cx.caches.peek_copy(Kind::POD, &key.namespace, &key.name) else { return false };
            let original = cx.caches.originals(Kind::POD).peek(&key.namespace, &key.name);
            let Some(original) = original.filter(|it| *it.uid == Marks::of(&copy).annotations.uid) else { return true };
            let is_ours = original.value().is_ok_and(|pod| uses_cluster_dns(&pod["spec"]));
            if is_ours {
                askers.entry(*address).or_default().push(original);
            }
            is_ours
        });
        askers
    }
}

/// Fails unless the caches show every pod and its copy. Their next list then wakes the job.
fn require_all_pods(job: &Job) -> Result {
    job.require_current(job.originals(Kind::POD))?;
    job.require_current(job.cx.caches.in_super(Kind::NAMESPACE))?;
    job.require_all_current(Kind::POD)
}

/// Each name, and the Service that has it.
async fn read_all(cx: &Context) -> Result<Vec<(String, Option<Object>)>> {
    let Some((namespace, advertised)) = &cx.settings.advertised_service else { return Ok(Vec::new()) };
    let mut all = Vec::new();
    for name in service_names(advertised) {
        let live = cx.super_.get(Kind::SERVICE, namespace, &name).await?;
        all.push((name, live));
    }
    Ok(all)
}

/// `None` for a Service that is not the syncer's.
fn address(cx: &Context, service: &Object) -> Option<IpAddr> {
    let address = text(&service.value().ok()?["spec"]["clusterIP"]).parse().ok();
    address.filter(|_| Marks::of(service).belong_to(&cx.rules.tenant))
}

fn addresses(cx: &Context, services: &[(String, Option<Object>)]) -> BTreeSet<IpAddr> {
    services.iter().filter_map(|(_, service)| address(cx, service.as_ref()?)).collect()
}

async fn reconcile(job: &Job, servers: &NameServers, changed: fn(&Context)) -> Result {
    let cx = &*job.cx;
    let Some((namespace, advertised)) = &cx.settings.advertised_service else { return Ok(()) };
    let (known, askers) = (servers.former_addresses(cx).await?, servers.askers(cx));
    if known.is_empty() && askers.is_empty() {
        return Ok(());
    }
    let is_complete = require_all_pods(job).is_ok();
    cx.queue.add_at(job.key.clone(), Instant::now() + RECHECK, Priority::Background);
    let mut services = read_all(cx).await?;
    for (_, service) in &mut services {
        let is_unused = |it: &Object| address(cx, it).is_some_and(|address| !askers.contains_key(&address));
        if let Some(unused) = service.take_if(|it| is_complete && is_unused(it)) {
            cx.super_.delete(Kind::SERVICE, &unused, None).await?;
        }
    }
    // Until it is back, there is nothing to lead to.
    let front = cx.super_.get(Kind::SERVICE, namespace, advertised).await?.map(|it| it.value()).transpose()?;
    for (asked, pods) in &askers {
        let Some(front) = &front else { break };
        if let Err(why) = hold(cx, front, *asked, &mut services).await? {
            tell(job, *asked, pods, &why).await;
        }
    }
    let held = addresses(cx, &services);
    if held != known {
        tracing::info!(addresses = ?held, "answering DNS at these former addresses");
        servers.held.get(cx).get().iter().for_each(|known| drop(known.replace(held.clone())));
        changed(cx);
    }
    Ok(())
}

/// Sees to it that one of `services` has the address. The inner error says why none can.
async fn hold(
    cx: &Context,
    front: &Value,
    asked: IpAddr,
    services: &mut [(String, Option<Object>)],
) -> Result<std::result::Result<(), String>> {
    let has_it = |service: &Option<Object>| service.as_ref().is_some_and(|it| address(cx, it) == Some(asked));
    if services.iter().any(|(_, service)| has_it(service)) {
        return Ok(Ok(()));
    }
    if front["spec"]["selector"].is_null() {
        return Ok(Err("the syncer's Service has no selector".into()));
    }
    let Some((name, place)) = services.iter_mut().find(|(_, service)| service.is_none()) else {
        return Ok(Err(format!("the syncer keeps no more than {MOST_FORMER} former addresses")));
    };
    let namespace = text(&front["metadata"]["namespace"]);
    let service = desired(marks::blank(&cx.rules.tenant, Kind::SERVICE, namespace, name), front, asked);
    // This creates a Service too, and unlike a POST it takes only the right to this name.
    match cx.super_.write(Kind::SERVICE, namespace, name, Write::Replace(&service)).await {
        Ok(stored) => *place = Some(stored),
        Err(error) => return why_refused(&error).map(Err).ok_or(error.into()),
    }
    Ok(Ok(()))
}

fn why_refused(error: &api::Error) -> Option<String> {
    match error.answer()? {
        answer if answer.message.contains("already allocated") => {
            Some("another Service of the super cluster has taken it".into())
        }
        _ => error.is_refusal().then(|| "the super cluster refuses a Service with it".into()),
    }
}

/// It goes with `front`, and so with an uninstall.
fn desired(mut service: Value, front: &Value, address: IpAddr) -> Value {
    let ports = items(&front["spec"]["ports"]).iter().filter(|port| port["port"] == 53).map(|port| {
        json!({"name": port["name"], "port": 53, "protocol": port["protocol"], "targetPort": port["targetPort"]})
    });
    let (name, uid) = (&front["metadata"]["name"], &front["metadata"]["uid"]);
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid});
    put(&mut service["metadata"], "ownerReferences", json!([owner]));
    let spec = json!({"clusterIP": address, "selector": front["spec"]["selector"], "ports": Vec::from_iter(ports)});
    put(&mut service, "spec", spec);
    service
}

async fn tell(job: &Job, address: IpAddr, pods: &[Rc<Object>], why: &str) {
    tracing::warn!(pods = pods.len(), "running pods ask the former address {address} for DNS, and {why}");
    let message = format!(
        "The pod's name server {address} is a former address of the syncer's, and {why}. Replace the pod to give it DNS"
    );
    for pod in pods {
        report::event_on(job, Kind::POD, pod, Reason::AddressChanged, &message).await;
    }
}
