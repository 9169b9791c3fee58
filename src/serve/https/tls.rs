//! The server's side of TLS.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{sync::Mutex, time::Instant};
use tokio_rustls::TlsAcceptor;
use tower::BoxError;
use tracing::warn;

use crate::api::key_pair::{self, Flaw};

/// How long a certificate is served before a new connection has its source read again.
const MAX_AGE: Duration = Duration::from_secs(10);

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The port is taken, or not ours to take.
    #[error("cannot serve the kubelet API on {0}: {1}; choose another --kubelet-port")]
    Bind(SocketAddr, io::Error),
    /// The flag, its file, and what is wrong with it.
    #[error("{0} {1:?} {2}")]
    File(&'static str, PathBuf, String),
    /// The TLS library failed.
    #[error("cannot set up TLS for the kubelet API: {0}")]
    Tls(BoxError),
}

/// Where the serving certificate comes from.
pub enum Certificate {
    /// A PEM chain and its key.
    Files((PathBuf, PathBuf)),
    /// For this address, until there is one that all replicas share.
    SelfSigned(IpAddr),
}

pub struct Acceptor {
    source: Certificate,
    current: Mutex<(Instant, TlsAcceptor)>,
}

impl Acceptor {
    /// Neither API server need be up.
    pub async fn new(source: Certificate) -> Result<Self, Error> {
        let pair = match &source {
            Certificate::Files(files) => read(files).await?,
            Certificate::SelfSigned(address) => {
                parse(&key_pair::self_signed(*address).map_err(|error| Error::Tls(error.into()))?)?
            }
        };
        Ok(Self { source, current: Mutex::new((Instant::now(), presenting(pair)?)) })
    }

    /// What takes the next connection. `shared` gives the replicas' certificate and key, if those have changed.
    pub(super) async fn current(&self, shared: impl Future<Output = Option<(String, String)>>) -> TlsAcceptor {
        let (read_at, acceptor) = &mut *self.current.lock().await;
        let newer = match &self.source {
            Certificate::Files(files) if read_at.elapsed() > MAX_AGE => {
                *read_at = Instant::now();
                Some(read(files).await)
            }
            Certificate::SelfSigned(_) => shared.await.as_ref().map(parse),
            Certificate::Files(_) => None,
        };
        match newer.map(|pair| presenting(pair?)) {
            Some(Ok(newer)) => *acceptor = newer,
            Some(Err(error)) => warn!("keeping the previous serving certificate: {error}"),
            None => {}
        }
        acceptor.clone()
    }
}

async fn read((certificate, key): &(PathBuf, PathBuf)) -> Result<CertifiedKey, Error> {
    let bad_certificate = |problem| Error::File("--kubelet-cert", certificate.clone(), problem);
    let bad_key = |problem| Error::File("--kubelet-key", key.clone(), problem);
    let unreadable = |error| format!("cannot be read: {error}");
    let certificate = tokio::fs::read(certificate).await.map_err(unreadable).map_err(bad_certificate)?;
    let key = tokio::fs::read(key).await.map_err(unreadable).map_err(bad_key)?;
    key_pair::parse(&certificate, &key).map_err(|flaw| match flaw {
        Flaw::Certificate => bad_certificate(flaw.describe().to_owned()),
        Flaw::Key | Flaw::Mismatch => bad_key(flaw.describe().to_owned()),
    })
}

fn parse((certificate, key): &(String, String)) -> Result<CertifiedKey, Error> {
    key_pair::parse(certificate.as_bytes(), key.as_bytes()).map_err(|flaw| Error::Tls(flaw.describe().into()))
}

fn presenting(pair: CertifiedKey) -> Result<TlsAcceptor, Error> {
    let provider = key_pair::provider();
    let verifier = KeyHolder(provider.signature_verification_algorithms);
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Tls(error.into()))?
        .with_client_cert_verifier(Arc::new(verifier))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// Checks only that a client holds its certificate's key. Who signed the certificate is checked for each
/// request, as a kubelet does: the authority may change under an open connection, and a stranger gets a 401.
#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
