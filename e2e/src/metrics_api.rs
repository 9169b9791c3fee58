//! The super cluster's `metrics.k8s.io`, with this process in the place of metrics-server.
//!
//! It reads the real kubelets, and answers as metrics-server does: CPU is the rate between the last two samples, a
//! pod is left out until all its containers have two, and a pod without figures is "not found" as `NAMESPACE/NAME`.
//! It takes no selector, and leaves it to the API server in front of it to authorise callers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::backend::backend;
use crate::client::Client;
use crate::kinds::{API_SERVICE, ENDPOINTS, Kind, NODE, NODE_METRICS, POD_METRICS, SERVICE};
use crate::kubeconfig::crypto;
use crate::objects::{condition, items, merged, name, named, text, unique};
use crate::runtime::{self, Task};

/// The name of the APIService, in any cluster.
pub const METRICS_API: &str = "v1beta1.metrics.k8s.io";

#[derive(Clone, Copy, Default)]
struct Sample {
    milliseconds: i64,
    cpu_seconds: f64,
    memory_bytes: f64,
}

/// Namespace, pod and container. A node has only the middle one.
type Subject = [String; 3];
/// The last two samples of each, the older first.
type Samples = Mutex<BTreeMap<Subject, (Option<Sample>, Sample)>>;

/// A cluster has one at a time. Its APIService goes on drop.
pub struct MetricsApi {
    super_: Client,
    _tasks: [Task; 2],
}

impl MetricsApi {
    /// A test holds this for as long as it has one in the shared super cluster, or relies on there being none.
    pub async fn turn() -> tokio::sync::MutexGuard<'static, ()> {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        TURN.lock().await
    }

    /// Registers it, and waits until the API server passes requests on.
    pub async fn start(super_: &Client) -> Self {
        let (samples, tls) = (Arc::<Samples>::default(), acceptor());
        let scraper = Task::spawn(scrape(super_.clone(), samples.clone()));
        let (server, address) = Task::serve_at(&backend().host_address().expect("a network"), move |stream| {
            let (samples, tls) = (samples.clone(), tls.clone());
            async move {
                let service = service_fn(async |request: http::Request<_>| {
                    let (status, body) = answer(request.uri().path(), &samples);
                    let response = Response::builder().status(status).header("content-type", "application/json");
                    Ok::<_, Infallible>(response.body(Full::<Bytes>::from(body.to_string())).expect("a response"))
                });
                http1::Builder::new().serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service).await.ok()
            }
        });
        let (system, service, ports) =
            (super_.within("kube-system"), unique("metrics"), json!([{"port": address.port()}]));
        system.create(SERVICE, merged(named(&service), json!({"spec": {"ports": ports}}))).await;
        let subsets = json!([{"addresses": [{"ip": address.ip()}], "ports": ports}]);
        system.create(ENDPOINTS, merged(named(&service), json!({"subsets": subsets}))).await;
        let spec = json!({
            "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": service, "port": address.port()}, "insecureSkipTLSVerify": true,
        });
        super_.create(API_SERVICE, merged(named(METRICS_API), json!({"spec": spec}))).await;
        let running = Self { super_: super_.clone(), _tasks: [scraper, server] };
        super_.wait(API_SERVICE, METRICS_API, |api| condition(api, "Available")["status"] == "True").await;
        running
    }
}

impl Drop for MetricsApi {
    fn drop(&mut self) {
        let super_ = self.super_.clone();
        runtime::block_on(async move { drop(super_.try_delete(API_SERVICE, METRICS_API, json!({})).await) });
    }
}

fn acceptor() -> TlsAcceptor {
    let identity = rcgen::generate_simple_self_signed(["metrics".to_owned()]).expect("a certificate");
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls =
        ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().expect("TLS versions");
    let tls = tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key.into());
    Arc::new(tls.expect("the key fits")).into()
}

async fn scrape(super_: Client, samples: Arc<Samples>) {
    loop {
        let mut latest = BTreeMap::new();
        for node in super_.try_list(NODE, "").await.unwrap_or_default() {
            let path = format!("/api/v1/nodes/{}/proxy/metrics/resource", name(&node));
            let exposition = super_.request(Method::GET, &path, None).await.unwrap_or_default();
            text(&exposition).lines().for_each(|line| _ = take_in(&mut latest, name(&node), line));
        }
        if !latest.is_empty() {
            let mut samples = samples.lock();
            let with_earlier = |(subject, new): (Subject, Sample)| {
                let earlier = samples
                    .get(&subject)
                    .and_then(|&(older, last)| if last.milliseconds < new.milliseconds { Some(last) } else { older });
                (subject, (earlier, new))
            };
            *samples = latest.into_iter().map(with_earlier).collect();
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn take_in(latest: &mut BTreeMap<Subject, Sample>, node: &str, line: &str) -> Option<()> {
    let [series, value, time] = Vec::from_iter(line.split(' '))[..] else { return None };
    let label = |name: &str| Some(series.split_once(&format!("{name}=\""))?.1.split_once('"')?.0.to_owned());
    let (subject, metric) = match series.split('{').next()?.split_once('_')? {
        ("node", metric) => (["", node, ""].map(str::to_owned), metric),
        ("container", metric) => ([label("namespace")?, label("pod")?, label("container")?], metric),
        _ => return None,
    };
    let sample = latest.entry(subject).or_default();
    match metric {
        "cpu_usage_seconds_total" => {
            (sample.cpu_seconds, sample.milliseconds) = (value.parse().ok()?, time.parse().ok()?)
        }
        "memory_working_set_bytes" => sample.memory_bytes = value.parse().ok()?,
        _ => {}
    }
    Some(())
}

/// The PodMetrics of a namespace, or with an empty one, the NodeMetrics.
fn figures(namespace: &str, samples: &Samples) -> Vec<Value> {
    let mut objects: BTreeMap<String, Option<Value>> = BTreeMap::new();
    for ([_, name, container], (earlier, last)) in samples.lock().iter().filter(|(subject, _)| subject[0] == namespace)
    {
        let Some(earlier) = earlier else {
            objects.insert(name.clone(), None);
            continue;
        };
        let seconds = (last.milliseconds - earlier.milliseconds) as f64 / 1e3;
        let nanocores = ((last.cpu_seconds - earlier.cpu_seconds) / seconds * 1e9) as u64;
        let usage = json!({"cpu": format!("{nanocores}n"), "memory": format!("{}Ki", last.memory_bytes as u64 / 1024)});
        let time = format!("{:.0}", Timestamp::from_millisecond(last.milliseconds).expect("a time"));
        let new = json!({
            "metadata": {"name": name, "namespace": namespace, "creationTimestamp": time},
            "timestamp": time, "window": format!("{seconds}s"),
        });
        match objects.entry(name.clone()).or_insert(Some(new)) {
            Some(node) if namespace.is_empty() => node["usage"] = usage,
            Some(pod) => {
                let containers = [items(&pod["containers"]), &[json!({"name": container, "usage": usage})]];
                pod["containers"] = containers.concat().into();
            }
            None => {}
        }
    }
    objects.into_values().flatten().collect()
}

fn answer(path: &str, samples: &Samples) -> (u16, Value) {
    let not_found = |name: &str| {
        let status = json!({"status": "Failure", "reason": "NotFound", "code": 404, "details": {"name": name}});
        (404, merged(status, json!({"kind": "Status", "apiVersion": "v1"})))
    };
    let Some(rest) = path.strip_prefix("/apis/metrics.k8s.io/v1beta1") else { return not_found("") };
    let (kind, namespace, wanted) = match Vec::from_iter(rest.split('/').skip(1))[..] {
        [] => {
            let resource = |kind: Kind| json!({"name": kind.plural, "singularName": "", "kind": kind.name, "namespaced": kind.namespaced, "verbs": ["get", "list"]});
            let resources = [NODE_METRICS, POD_METRICS].map(resource);
            return (
                200,
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": POD_METRICS.api_version, "resources": resources}),
            );
        }
        ["nodes", ref name @ ..] => (NODE_METRICS, "", name.first().copied()),
        ["namespaces", namespace, "pods", ref name @ ..] => (POD_METRICS, namespace, name.first().copied()),
        _ => return not_found(""),
    };
    let items = figures(namespace, samples);
    let Some(wanted) = wanted else {
        return (
            200,
            json!({"kind": format!("{}List", kind.name), "apiVersion": kind.api_version, "metadata": {}, "items": items}),
        );
    };
    match items.into_iter().find(|item| name(item) == wanted) {
        Some(item) => (200, merged(item, json!({"kind": kind.name, "apiVersion": kind.api_version}))),
        None => not_found(format!("{namespace}/{wanted}").trim_start_matches('/')),
    }
}
