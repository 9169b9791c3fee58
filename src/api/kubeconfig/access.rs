//! Turns a profile into a server address, a TLS configuration and the headers of every request.

use std::{convert::Infallible, env, sync::Arc};

use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header, uri::Scheme};
use hyper_util::client::proxy::matcher::Intercept;
use jiff::Timestamp;
use kube::{Config, client::ConfigExt};
use rustls::{ClientConfig, pki_types::ServerName, sign::SingleCertAndKey};
use tower::{ServiceBuilder, ServiceExt};

use super::profile::{BAD_AUTHORITY, BAD_SERVER, Credentials};
use super::url::{bare_host, has_address};
use super::{Cause, Error, Profile, plugin, proxy};
use crate::api::key_pair::{self, Flaw};

const USER_AGENT: &str = concat!("syncer/", env!("CARGO_PKG_VERSION"));

/// Everything that it takes to call one API server.
pub(crate) struct Access {
    /// Has a scheme and an authority, and perhaps a path prefix.
    pub(crate) server: Uri,
    pub(crate) proxy: Option<Intercept>,
    /// None for an `http://` server.
    pub(crate) tls: Option<(ServerName<'static>, ClientConfig)>,
    pub(crate) headers: HeaderMap,
    pub(crate) namespace: String,
    /// Whether running the plugin again may give other credentials.
    pub(crate) from_plugin: bool,
    pub(crate) expiry: Option<Timestamp>,
}

impl Access {
    /// Checks `profile`, and runs its plugin if it has no credentials of its own.
    pub(crate) async fn new(profile: &Profile) -> Result<Self, Error> {
        Self::build(profile).await.map_err(|cause| profile.error(cause))
    }

    async fn build(Profile { config, cluster, credentials, .. }: &Profile) -> Result<Self, Cause> {
        check(config)?;
        let (mut config, mut credentials) = (config.clone(), credentials.clone());
        let variable = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let proxy = proxy::choose(&config.cluster_url, cluster.proxy_url.clone(), variable)?;
        // Like kubectl, and unlike kube, send no credentials in the clear.
        let is_https = config.cluster_url.scheme() == Some(&Scheme::HTTPS);
        let needs_plugin = is_https && credentials.token.is_none() && credentials.certificate.is_none();
        let (exec, mut expiry) = (config.auth_info.exec.take().filter(|_| needs_plugin), None);
        if let Some(exec) = &exec {
            (credentials, expiry) = plugin::run(exec, cluster).await?;
        }
        let tls = is_https.then(|| tls(&config, &credentials)).transpose()?;
        config.auth_info.token = credentials.token.as_deref().map(Into::into);
        if !is_https {
            config.auth_info = Default::default();
        } else if credentials.token.is_some_and(|token| HeaderValue::from_str(&token).is_err()) {
            // kube would panic.
            return Err(Cause::Field("token", "has a line break or another control character"));
        }
        let headers = headers(&config).ok_or(Cause::Field("user", "has an `as` field that is not plain text"))?;
        let Config { cluster_url: server, default_namespace: namespace, .. } = config;
        Ok(Self { server, proxy, tls, headers, namespace, from_plugin: exec.is_some(), expiry })
    }
}

/// Refuses the mistakes that kube lets pass.
fn check(Config { cluster_url: url, root_cert, accept_invalid_certs, .. }: &Config) -> Result<(), Cause> {
    if !matches!(url.scheme_str(), Some("http" | "https")) || !has_address(url) {
        Err(BAD_SERVER)
    } else if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        Err(Cause::Field("server", "has a user name in its URL, which belongs under `users`"))
    } else if root_cert.as_ref().is_some_and(Vec::is_empty) {
        Err(BAD_AUTHORITY)
    } else if root_cert.is_some() && *accept_invalid_certs {
        Err(Cause::Field("cluster", "has both a certificate-authority and insecure-skip-tls-verify"))
    } else {
        Ok(())
    }
}

/// The client certificate is added here: kube refuses one of X.509 version 1, which Kubernetes takes.
fn tls(config: &Config, credentials: &Credentials) -> Result<(ServerName<'static>, ClientConfig), Cause> {
    let (field, name) = match &config.tls_server_name {
        Some(name) => ("tls-server-name", name.as_str()),
        None => ("server", bare_host(&config.cluster_url)),
    };
    let name =
        name.to_owned().try_into().map_err(|_| Cause::Field(field, "has neither a DNS name nor an IP address"))?;
    let mut tls = config.rustls_client_config().map_err(|error| Cause::Tls(error.to_string()))?;
    let pair = match (&credentials.certificate, &credentials.key) {
        (Some(certificate), Some(key)) => key_pair::parse(certificate.as_bytes(), key.as_bytes()).map_err(|flaw| {
            Cause::Field(if flaw == Flaw::Certificate { "client-certificate" } else { "client-key" }, flaw.describe())
        })?,
        (Some(_), None) => return Err(Cause::Field("client-certificate", "has no client-key")),
        (None, Some(_)) => return Err(Cause::Field("client-key", "has no client-certificate")),
        (None, None) => return Ok((name, tls)),
    };
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
    Ok((name, tls))
}

/// Passes one empty request through kube's layers, so that the real ones need not.
fn headers(config: &Config) -> Option<HeaderMap> {
    let mut headers = ServiceBuilder::new()
        .option_layer(config.auth_layer().ok()?)
        .layer(config.extra_headers_layer().ok()?)
        .map_err(tower::BoxError::from)
        .service_fn(|request: Request<String>| async {
            Ok::<_, Infallible>(Response::new(request.into_parts().0.headers))
        })
        .oneshot(Request::default())
        .now_or_never()?
        .ok()?
        .into_body();
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    Some(headers)
}
