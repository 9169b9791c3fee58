//! Kubeconfigs in the one form that back ends hand out: JSON, one context, certificates inline.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::*;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

/// A kubeconfig file and its content.
#[derive(Clone)]
pub struct Kubeconfig {
    path: PathBuf,
    content: Arc<Value>,
}

impl Kubeconfig {
    /// Reads a file such as `kubectl config view --raw --minify -o json` prints.
    pub fn read(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        let content = serde_json::from_slice(&bytes).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self { path, content: Arc::new(content) }
    }

    /// Writes a changed copy next to this file.
    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut content = Value::clone(&self.content);
        edit(&mut content);
        let path = self.path.with_extension(format!("{}.kubeconfig", crate::objects::unique("edited")));
        std::fs::write(&path, content.to_string()).expect("the lab's directory is writable");
        Self { path, content: Arc::new(content) }
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The API server's `HOST:PORT`.
    pub fn address(&self) -> &str {
        let server = self.content["clusters"][0]["cluster"]["server"].as_str().expect("a server");
        server.trim_start_matches("https://")
    }

    /// The CA that signed the server's certificate, in PEM.
    pub fn ca(&self) -> Vec<u8> {
        self.decode("/clusters/0/cluster/certificate-authority-data")
    }

    /// The client certificate and its key, in PEM.
    pub fn identity(&self) -> (Vec<u8>, Vec<u8>) {
        (self.decode("/users/0/user/client-certificate-data"), self.decode("/users/0/user/client-key-data"))
    }

    pub(crate) fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&self.ca()).flatten());
        roots
    }

    /// The user's token, if it has one in the place of a certificate.
    pub fn token(&self) -> Option<&str> {
        self.content["users"][0]["user"]["token"].as_str()
    }

    /// TLS settings that verify the server and present any client certificate.
    pub fn tls(&self) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let builder = builder.expect("TLS versions").with_root_certificates(self.roots());
        if self.token().is_some() {
            return builder.with_no_client_auth();
        }
        let (certificate, key) = self.identity();
        let chain = CertificateDer::pem_slice_iter(&certificate).flatten().collect();
        builder
            .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&key).expect("a key in PEM"))
            .expect("a pair")
    }

    fn decode(&self, pointer: &str) -> Vec<u8> {
        let text = self.content.pointer(pointer).and_then(Value::as_str);
        BASE64_STANDARD.decode(text.unwrap_or_else(|| panic!("the kubeconfig lacks {pointer}"))).expect("base64")
    }
}

/// The cryptography for the harness's clients and servers.
#[allow(deprecated, reason = "for its lack of post-quantum key exchange, which no API server requires")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
