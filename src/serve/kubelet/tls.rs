//! The server's side of TLS.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{net::TcpStream, sync::Mutex, time::Instant};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tracing::warn;

use super::{Error, Options};
use crate::api::key_pair::{self, Flaw};

/// How long a certificate from files is served before a new connection has them read again.
const MAX_AGE: Duration = Duration::from_secs(10);

pub(super) struct Acceptor {
    files: Option<(PathBuf, PathBuf)>,
    current: Mutex<(Instant, TlsAcceptor)>,
}

impl Acceptor {
    pub(super) async fn new(options: &Options) -> Result<Self, Error> {
        if options.cert.is_some() != options.key.is_some() {
            return Err(Error::HalfAPair);
        }
        let files = options.cert.clone().zip(options.key.clone());
        let pair = match &files {
            Some(files) => read(files).await?,
            None => self_signed(options)?,
        };
        Ok(Self { files, current: Mutex::new((Instant::now(), presenting(pair)?)) })
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let acceptor = self.refreshed().await;
        acceptor.accept(socket).await
    }

    async fn refreshed(&self) -> TlsAcceptor {
        let (read_at, acceptor) = &mut *self.current.lock().await;
        if let Some(files) = self.files.as_ref().filter(|_| read_at.elapsed() > MAX_AGE) {
            *read_at = Instant::now();
            match read(files).await.and_then(presenting) {
                Ok(newer) => *acceptor = newer,
                Err(error) => warn!("keeping the previous serving certificate: {error}"),
            }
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

fn self_signed(options: &Options) -> Result<CertifiedKey, Error> {
    let pair = rcgen::generate_simple_self_signed([options.advertise.to_string()])
        .map_err(|error| Error::Tls(error.into()))?;
    key_pair::parse(pair.cert.pem().as_bytes(), pair.signing_key.serialize_pem().as_bytes())
        .map_err(|flaw| Error::Tls(flaw.describe().into()))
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
