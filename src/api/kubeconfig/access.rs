//! Turns a profile into a server address, a TLS configuration and the headers of every request.

use std::{convert::Infallible, env, sync::Arc};

use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header, uri::Scheme};
use jiff::Timestamp;
use kube::{
    Config,
    client::ConfigExt,
    config::{AuthInfo, Cluster, Context, Kubeconfig, KubeconfigError, NamedCluster, NamedContext},
};
use rustls::{ClientConfig, pki_types::ServerName, sign::SingleCertAndKey};
use tower::{ServiceBuilder, ServiceExt};

use super::{
    Cause, Error, Profile,
    files::present,
    plugin,
    profile::Credentials,
    proxy,
    url::{bare_host, has_address},
};
use crate::api::key_pair::{self, Flaw};

const USER_AGENT: &str = concat!("syncer/", env!("CARGO_PKG_VERSION"));

/// Everything that it takes to call one API server.
pub(crate) struct Access {
    /// Has a scheme and an authority, and perhaps a path prefix.
    pub(crate) server: Uri,
    pub(crate) proxy: Option<Uri>,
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

    async fn build(Profile { cluster, user, credentials, namespace, .. }: &Profile) -> Result<Self, Cause> {
        let mut config = cluster_config(cluster)?;
        let variable = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let mut access = Self {
            server: config.cluster_url.clone(),
            proxy: proxy::choose(&config.cluster_url, cluster.proxy_url.clone(), variable)?,
            tls: None,
            headers: HeaderMap::new(),
            namespace: namespace.clone(),
            from_plugin: false,
            expiry: None,
        };
        // Like kubectl, send no credentials in the clear.
        if access.server.scheme() == Some(&Scheme::HTTPS) {
            let mut credentials = credentials.clone();
            if let (Some(exec), None, None) = (&user.exec, &credentials.token, &credentials.certificate) {
                (credentials, access.expiry) = plugin::run(exec, cluster).await?;
                access.from_plugin = true;
            }
            access.tls = Some((server_name(&config)?, tls(&config, &credentials)?));
            config.auth_info = header_credentials(user, credentials.token)?;
        }
        access.headers = headers(&config).ok_or(Cause::Field("user", "has an `as` field that is not plain text"))?;
        Ok(access)
    }
}

fn cluster_config(cluster: &Cluster) -> Result<Config, Cause> {
    const BAD_SERVER: Cause = Cause::Field("server", "is not a URL like https://host:6443");
    let server = present(cluster.server.clone()).ok_or(Cause::Field("cluster", "has no server"))?;
    let server = if server.contains("://") { server } else { format!("https://{server}") };
    // Without one, kube reads $HTTPS_PROXY, and may fail on a value that does not apply to this server.
    let proxy_url = Some("unused".to_owned());
    let name = String::from("chosen");
    let config = Config::try_from(Kubeconfig {
        clusters: vec![NamedCluster {
            name: name.clone(),
            cluster: Some(Cluster { server: Some(server), proxy_url, ..cluster.clone() }),
            ..NamedCluster::default()
        }],
        contexts: vec![NamedContext {
            name: name.clone(),
            context: Some(Context { cluster: name.clone(), ..Context::default() }),
            ..NamedContext::default()
        }],
        current_context: Some(name),
        ..Kubeconfig::default()
    })
    .map_err(|error| match error {
        KubeconfigError::ParseCertificates(_) => BAD_AUTHORITY,
        _ => BAD_SERVER,
    })?;
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) || !has_address(&config.cluster_url) {
        return Err(BAD_SERVER);
    }
    if config.cluster_url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err(Cause::Field("server", "has a user name in its URL, which belongs under `users`"));
    }
    match &config.root_cert {
        Some(roots) if roots.is_empty() => Err(BAD_AUTHORITY),
        Some(_) if config.accept_invalid_certs => {
            Err(Cause::Field("cluster", "has both a certificate-authority and insecure-skip-tls-verify"))
        }
        _ => Ok(config),
    }
}

const BAD_AUTHORITY: Cause = Cause::Field("certificate-authority", "holds no PEM certificate");

fn server_name(config: &Config) -> Result<ServerName<'static>, Cause> {
    let (field, name) = match present(config.tls_server_name.clone()) {
        Some(name) => ("tls-server-name", name),
        None => ("server", bare_host(&config.cluster_url).to_owned()),
    };
    name.try_into().map_err(|_| Cause::Field(field, "has neither a DNS name nor an IP address"))
}

fn tls(config: &Config, credentials: &Credentials) -> Result<ClientConfig, Cause> {
    let mut tls = config.rustls_client_config().map_err(|error| Cause::Tls(error.to_string()))?;
    let (certificate, key) = match (&credentials.certificate, &credentials.key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (Some(_), None) => return Err(Cause::Field("client-certificate", "has no client-key")),
        (None, Some(_)) => return Err(Cause::Field("client-key", "has no client-certificate")),
        (None, None) => return Ok(tls),
    };
    let pair = key_pair::parse(certificate, key).map_err(|flaw| {
        Cause::Field(if flaw == Flaw::Certificate { "client-certificate" } else { "client-key" }, flaw.describe())
    })?;
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
    Ok(tls)
}

/// Leaves kube nothing to fetch or refresh.
fn header_credentials(user: &AuthInfo, token: Option<String>) -> Result<AuthInfo, Cause> {
    if token.as_ref().is_some_and(|token| HeaderValue::from_str(token).is_err()) {
        return Err(Cause::Field("token", "has a line break or another control character"));
    }
    Ok(AuthInfo {
        username: present(user.username.clone()),
        token: token.map(Into::into),
        impersonate: present(user.impersonate.clone()),
        impersonate_uid: present(user.impersonate_uid.clone()),
        exec: None,
        ..user.clone()
    })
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
