//! All that the tenant calls at `--kubelet-port`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use futures::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use rustls::ClientConfig;
use tokio::net::TcpListener;

use super::admission::Webhook;
use super::allowance::Allowance;
use super::https::{self, Acceptor, Auth, Body, Caller, Certificate, Denial, Error, Handler};
use super::kubelet::Streams;
use super::resource_metrics::{self, ResourceMetrics};
use super::stats::{self, Stats};
use crate::kinds::Served;
use crate::kinds::service::reservation::PATH_PREFIX;
use crate::sync::{Context, Feature};

/// Where and as whom to serve.
pub struct Options {
    pub listen: Vec<SocketAddr>,
    /// The address in a self-signed certificate.
    pub advertise: IpAddr,
    /// A PEM certificate chain to serve instead, and its key.
    pub files: Option<(PathBuf, PathBuf)>,
    /// Which certificates the real kubelets may show, if not those of the super cluster's authority.
    pub kubelet_trust: Option<ClientConfig>,
}

struct Routes {
    streams: Streams,
    metrics: ResourceMetrics,
    stats: Option<Stats>,
    webhook: Option<Rc<Webhook>>,
}

impl Handler for Routes {
    async fn handle(&self, request: Request<Incoming>, caller: &Caller) -> Response<Body> {
        let path = request.uri().path();
        if path.starts_with(resource_metrics::ROOT) {
            return self.metrics.handle(&request, caller).await;
        }
        let answer = if let Some(webhook) = self.webhook.as_ref().filter(|_| path.starts_with(PATH_PREFIX)) {
            webhook.answer(request).await
        } else if let Some((stats, route)) = self.stats.as_ref().zip(stats::Route::of(&request)) {
            stats.answer(route, &request, caller).await
        } else {
            self.streams.answer(request, caller).await
        };
        answer.unwrap_or_else(Denial::into_response)
    }
}

/// Reads or makes the serving certificate, and listens nowhere.
pub async fn check(options: &Options) -> Result<(), Error> {
    acceptor(options, None).await.map(drop)
}

async fn acceptor(options: &Options, webhook: Option<Rc<Webhook>>) -> Result<Acceptor, Error> {
    let supplier = webhook.map(|webhook| {
        Box::new(move || {
            let webhook = webhook.clone();
            async move { webhook.new_certificate().await }.boxed_local()
        }) as _
    });
    Acceptor::new(
        options.files.clone().map_or(Certificate::SelfSigned(options.advertise, supplier), Certificate::Files),
    )
    .await
}

/// Takes the ports. The future serves until dropped.
pub async fn bind(options: Options, cx: Rc<Context>, served: Served) -> Result<impl Future<Output = ()>, Error> {
    let auth = Rc::new(Auth::new(&cx.tenant));
    let webhook =
        cx.settings.has(Feature::ReserveAddresses).then(|| Rc::new(Webhook::new(cx.clone(), served.services)));
    let (acceptor, mut listeners) = (acceptor(&options, webhook.clone()).await?, Vec::new());
    for address in options.listen {
        listeners.push(TcpListener::bind(address).await.map_err(|error| Error::Bind(address, error))?);
    }
    let routes = Routes {
        streams: Streams { auth: auth.clone(), cx: cx.clone() },
        stats: cx
            .settings
            .has(Feature::KubeletStats)
            .then(|| Stats::new(cx.clone(), served.nodes, auth.clone(), options.kubelet_trust)),
        metrics: ResourceMetrics { cx, nodes: served.nodes, auth, allowance: Allowance::default() },
        webhook,
    };
    Ok(https::serve(listeners, acceptor, routes))
}
