//! Chooses the files and the context, and loads everything that the context names.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::ExposeSecret;

use super::{
    Cause, Error, Side, Source,
    files::{Files, present},
    parse,
};

const ACCOUNT_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// One context of a kubeconfig, with the files that it names read in.
#[derive(Clone)]
pub(crate) struct Profile {
    side: Side,
    origin: String,
    files: Files,
    /// Holds its authority as data, never as a path.
    pub(super) cluster: Cluster,
    pub(super) user: AuthInfo,
    pub(super) credentials: Credentials,
    pub(super) namespace: String,
}

/// What proves the user's identity. The certificate and key are PEM.
#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub(super) token: Option<String>,
    pub(super) certificate: Option<Vec<u8>>,
    pub(super) key: Option<Vec<u8>>,
}

struct Context {
    cluster: Cluster,
    user: AuthInfo,
    namespace: Option<String>,
}

impl Profile {
    /// Reads `source`. Blocks.
    pub(crate) fn load(source: &Source) -> Result<Self, Error> {
        let mut files = Files::default();
        let own_account = if source.path.is_none() && source.context.is_none() { in_cluster(&mut files) } else { None };
        let (origin, context) = match own_account {
            Some(context) => (format!("of this pod ({ACCOUNT_DIRECTORY})"), Ok(context)),
            None => {
                let paths = source.path.clone().map_or_else(default_paths, |path| vec![path]);
                let origin = paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(":");
                (origin, select(merge(source.side, &paths, &mut files)?, source.context.clone()))
            }
        };
        let loaded = context.and_then(|mut context| {
            let credentials = read_named_files(&mut context, &mut files)?;
            Ok((context, credentials))
        });
        match loaded {
            Ok((Context { cluster, user, namespace }, credentials)) => {
                let namespace = present(namespace).unwrap_or_else(|| "default".to_owned());
                Ok(Self { side: source.side, origin, files, cluster, user, credentials, namespace })
            }
            Err(cause) => Err(Error { side: source.side, origin, cause }),
        }
    }

    /// Whether any file now differs from what was loaded. Blocks.
    pub(crate) fn changed(&self) -> bool {
        self.files.changed()
    }

    pub(super) fn error(&self, cause: Cause) -> Error {
        Error { side: self.side, origin: self.origin.clone(), cause }
    }
}

/// kube's `Config::incluster` fails without the `namespace` file, which a projected volume may leave out.
fn in_cluster(files: &mut Files) -> Option<Context> {
    let host = present(env::var("KUBERNETES_SERVICE_HOST").ok())?;
    let port = present(env::var("KUBERNETES_SERVICE_PORT").ok())?;
    let file = |name| format!("{ACCOUNT_DIRECTORY}/{name}");
    if !Path::new(&file("token")).exists() {
        return None;
    }
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let namespace = files.read(Path::new(&file("namespace"))).ok();
    Some(Context {
        cluster: Cluster {
            server: Some(format!("https://{host}:{port}")),
            certificate_authority: Some(file("ca.crt")),
            ..Cluster::default()
        },
        user: AuthInfo { token_file: Some(file("token")), ..AuthInfo::default() },
        namespace: namespace.map(|name| String::from_utf8_lossy(&name).trim().to_owned()),
    })
}

pub(crate) fn default_paths() -> Vec<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<_> = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() { vec![env::home_dir().unwrap_or_else(|| "~".into()).join(".kube/config")] } else { paths }
}

/// The first file to set a value wins. Files of a list may be missing, but not all of them.
pub(super) fn merge(side: Side, paths: &[PathBuf], files: &mut Files) -> Result<Kubeconfig, Error> {
    let any_exists = paths.iter().any(|path| path.exists());
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
        match files.kubeconfig(path) {
            Err(Cause::Read(error)) if any_exists && error.kind() == io::ErrorKind::NotFound => Ok(merged),
            next => next.and_then(|next| merged.merge(next).map_err(parse::syntax)),
        }
        .map_err(|cause| Error { side, origin: path.display().to_string(), cause })
    })
}

fn select(config: Kubeconfig, wanted: Option<String>) -> Result<Context, Cause> {
    if config.contexts.is_empty() {
        return Err(Cause::Empty);
    }
    let known = || config.contexts.iter().map(|named| format!("{:?}", named.name)).collect::<Vec<_>>().join(", ");
    let name = present(wanted).or(config.current_context).ok_or_else(|| Cause::NoContext(known()))?;
    let context = config.contexts.iter().find(|named| named.name == name);
    let context = context.ok_or_else(|| Cause::UnknownContext { name, known: known() })?;
    let context = context.context.clone().unwrap_or_default();

    let cluster = config.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster.ok_or(Cause::Dangling { kind: "cluster", name: context.cluster })?.cluster;
    let user = match present(context.user) {
        Some(name) => {
            let user = config.auth_infos.into_iter().find(|named| named.name == name);
            user.ok_or(Cause::Dangling { kind: "user", name })?.auth_info
        }
        None => None,
    };
    Ok(Context { cluster: cluster.unwrap_or_default(), user: user.unwrap_or_default(), namespace: context.namespace })
}

fn read_named_files(Context { cluster, user, .. }: &mut Context, files: &mut Files) -> Result<Credentials, Cause> {
    let mut load = |field, data: Option<&str>, path: Option<String>| match (data.filter(|data| !data.is_empty()), path)
    {
        (Some(data), _) => STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .map(Some)
            .map_err(|_| Cause::Field(field, "data is not base64")),
        (None, Some(path)) => match files.read(Path::new(&path)) {
            Ok(content) => Ok(Some(encoding_rs::UTF_8.decode(&content).0.into_owned().into_bytes())),
            Err(error) => Err(Cause::NamedFile { field, path: path.into(), error }),
        },
        (None, None) => Ok(None),
    };
    let authority_file = cluster.certificate_authority.take();
    let authority = load("certificate-authority", cluster.certificate_authority_data.as_deref(), authority_file)?;
    cluster.certificate_authority_data = authority.map(|pem| STANDARD.encode(pem));
    let certificate =
        load("client-certificate", user.client_certificate_data.as_deref(), user.client_certificate.take())?;
    let key_file = user.client_key.take();
    let key = load("client-key", user.client_key_data.as_ref().map(ExposeSecret::expose_secret), key_file)?;

    let inline_token = present(user.token.take().map(|token| token.expose_secret().trim().to_owned()));
    // The file wins, since only it can be fresh.
    let from_file = load("tokenFile", None, user.token_file.take()).and_then(|content| {
        let token = content.map(|content| String::from_utf8_lossy(&content).trim().to_owned());
        if token.as_deref() == Some("") { Err(Cause::Field("tokenFile", "is empty")) } else { Ok(token) }
    });
    let token = match (from_file, inline_token) {
        (Err(_) | Ok(None), Some(token)) => Some(token),
        (from_file, _) => from_file?,
    };
    let token = match user.auth_provider.take() {
        Some(provider) if token.is_none() => Some(
            present(provider.config.get("id-token").cloned())
                .ok_or(Cause::Field("auth-provider", "has no id-token, and only exec plugins can fetch one"))?,
        ),
        _ => token,
    };
    Ok(Credentials { token, certificate, key })
}
